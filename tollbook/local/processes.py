"""Child processes that are restarted when they die, stopped in order and never left behind."""

import contextlib
import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from types import FrameType

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 10  # between restarts of a child that keeps dying
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def end_with(parent_pid: int, signal_number: int = signal.SIGKILL) -> None:
    """Have Linux signal this process when the thread that started it ends, even by SIGKILL."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal_number)
    if os.getppid() != parent_pid:
        os._exit(1)


class Stop:
    """Counts the requests to stop. The first lets work finish; the second does not wait."""

    def __init__(self) -> None:
        self.requests = 0
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._count)

    def _count(self, number: int, frame: FrameType | None) -> None:
        self.requests += 1

    def until_asked(self) -> Iterator[None]:
        while not self.requests:
            yield
            time.sleep(POLL_SECONDS)


class Child:
    """A `tollbook` verb, in a session of its own so that Ctrl-C reaches only its supervisor."""

    def __init__(self, *arguments: str, grace_seconds: float = 5) -> None:
        self.arguments = arguments
        self.grace_seconds = grace_seconds
        self.process: subprocess.Popen[bytes] | None = None
        self.deaths = 0
        self._started_at = self._restart_at = self._pause_seconds = 0.0

    def keep_running(self) -> None:
        now = time.monotonic()
        if self.process and self.process.poll() is not None:
            log.error("`tollbook %s` ended with status %s. Restarting it.", self, self.process.returncode)
            self.kill()
            self.deaths += 1
            steady = now - self._started_at > LONGEST_PAUSE_SECONDS
            self._pause_seconds = 0 if steady else min(self._pause_seconds * 2 + 0.1, LONGEST_PAUSE_SECONDS)
            self._restart_at = now + self._pause_seconds
        if not self.process and now >= self._restart_at:
            self._started_at = now
            self.process = self._start()

    def kill(self) -> None:
        """End it and whatever it started."""
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def _start(self) -> subprocess.Popen[bytes]:
        # The child runs this copy of the code, whatever the current folder holds.
        paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "tollbook", *self.arguments],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=partial(end_with, os.getpid()),
        )

    def __str__(self) -> str:
        return " ".join(self.arguments)


def stop_together(children: Iterable[Child], stop: Stop) -> None:
    running = [(child, child.process) for child in children if child.process]
    asked_at = time.monotonic()
    for _, process in running:
        process.terminate()
    for child, process in running:
        while process.poll() is None and stop.requests < 2:
            if time.monotonic() - asked_at > child.grace_seconds:
                log.warning("`tollbook %s` did not stop in %g s. Killing it.", child, child.grace_seconds)
                break
            time.sleep(POLL_SECONDS / 4)
        child.kill()
