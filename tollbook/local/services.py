"""The processes of an installation."""

import contextlib
import os
import time
from collections.abc import Iterator

from django.conf import settings
from django.core.management import CommandError

from tollbook.local.files import try_lock
from tollbook.local.processes import Child

QUEUES = ("ticks", "work")


def gateway(host: str, port: int, workers: int) -> Child:
    options = ["--host", host, "--port", str(port), "--workers", str(workers), "--role", "all"]
    return Child("serve", *options, grace_seconds=settings.DRAIN_SECONDS + 5)


def workers() -> list[Child]:
    # A queued call that is cut off pays its floor, so it gets as long to end as any other call.
    return [
        Child("worker", "--queue", "ticks", grace_seconds=30),
        Child("worker", "--queue", "work", grace_seconds=settings.DRAIN_SECONDS),
    ]


def background() -> list[Child]:
    return [Child("beat"), *workers()]


@contextlib.contextmanager
def sole_supervisor() -> Iterator[None]:
    """Keep any other `up` out of the data folder."""
    settings.DATA_DIR.mkdir(parents=True, exist_ok=True, mode=0o700)
    with open(settings.DATA_DIR / "up.lock", "a+") as lock:
        deadline = time.monotonic() + 1  # one that was just killed may not have gone yet
        while not try_lock(lock.fileno()):
            if time.monotonic() > deadline:
                lock.seek(0)
                raise CommandError(
                    f"Tollbook is already running on {settings.DATA_DIR}, as process {lock.read()}. "
                    "Stop that one first, or set TOLLBOOK_DATA_DIR to another folder."
                )
            time.sleep(0.05)
        lock.truncate(0)
        print(os.getpid(), end="", file=lock, flush=True)
        yield
