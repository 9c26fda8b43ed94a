"""A private PostgreSQL cluster, reached only through a socket in a folder that others cannot enter.

    postgres/        locked by the server's processes for as long as any of them lives; holds the socket
    postgres/data/   the cluster
    postgres.users   locked, shared, by everyone who needs the server; the last to leave stops it
    postgres.log

Locks decide who runs, never process ids, which are reused after a crash or a reboot.
"""

import contextlib
import fcntl
import os
import pwd
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from django.core.management import CommandError
from psycopg import pq

from tollbook.local.files import try_lock
from tollbook.local.processes import end_with

OLDEST_VERSION = 15
START_SECONDS = 300  # recovery after a crash replays up to max_wal_size
LONGEST_SOCKET_FOLDER_BYTES = 88  # a socket's path has about 104, and its name takes 14
ROOTS_STAND_IN = "postgres"  # the server refuses to run as root

# Given on the command line, so an upgrade retunes an existing cluster and no file can switch durability off.
SETTINGS = {
    "listen_addresses": "",
    "port": 5432,
    "unix_socket_permissions": "0700",
    "fsync": "on",
    "synchronous_commit": "on",
    "full_page_writes": "on",
    "shared_buffers": "256MB",
    "max_wal_size": "2GB",
    "autovacuum_naptime": "5s",  # open reservations churn on every call
    "max_connections": 200,
    "max_locks_per_transaction": 1024,  # a backup locks every tenant's ledger at once
    "dynamic_shared_memory_type": "sysv",  # systemd may remove POSIX segments at logout
    "max_parallel_workers_per_gather": 0,  # a report must not take the gateway's cores
    "jit": "off",
    "timezone": "UTC",
    "log_timezone": "UTC",
    "log_checkpoints": "off",
    "log_min_error_statement": "panic",  # statements and details can hold a queued call's prompt
    "log_error_verbosity": "terse",
}


def program(name: str, version: str = "") -> Path:
    """One of PostgreSQL's programs: of this major version if it is installed, else the newest."""
    # Distributions keep them off PATH, in a folder for each version.
    patterns = ["usr/lib/postgresql/{}/bin", "usr/pgsql-{}/bin", "opt/homebrew/opt/postgresql@{}/bin"]
    for major in ([version] if version else []) + [str(n) for n in range(30, OLDEST_VERSION - 1, -1)]:
        for pattern in patterns:
            if (path := Path("/", pattern.format(major), name)).exists():
                return path
    if found := shutil.which(name):
        return Path(found)
    raise CommandError(
        f"PostgreSQL's `{name}` was not found. Install PostgreSQL {OLDEST_VERSION} or newer "
        "(on Debian or Ubuntu: apt install postgresql), or put its programs on PATH."
    )


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = folder / "data"
        self.log = folder.with_suffix(".log")
        self._server: subprocess.Popen[bytes] | None = None
        self._users: int | None = None

    @cached_property
    def url(self) -> str:
        host = str(self.folder)
        if not self._fits_a_socket():
            host = f"/proc/{os.getpid()}/fd/{self._open_folder()}"  # stays open, and serves children too
        return f"postgresql://tollbook@{quote(host, safe='')}:{SETTINGS['port']}/postgres"

    def exists(self) -> bool:
        return self.data.exists()

    def answers(self) -> bool:
        return pq.PGconn.ping(f"{self.url}?connect_timeout=5".encode()) == pq.Ping.OK

    def running(self) -> bool:
        with self._claim() as folder:
            return folder is None

    def create(self) -> None:
        """Make the cluster, unless it is there. One that was left half made is made again."""
        while not self.exists():
            with self._claim() as folder:
                if folder is not None and not self.exists():
                    self._initdb(folder)
                    return
            time.sleep(0.05)

    def start(self, *, outlive: bool = False) -> None:
        """Return once the server answers, starting it if nobody has.

        Unless it may `outlive` it, a server that is started here stops when the calling thread ends.
        """
        self._join()
        deadline = time.monotonic() + START_SECONDS
        launched = False
        while not self.answers():
            with self._claim() as folder:
                if (folder is not None and launched) or time.monotonic() > deadline:
                    raise self._failure("PostgreSQL did not start")
                if folder is not None:
                    self._launch(folder, outlive)
                    launched = True
            time.sleep(0.02)

    def stop(self) -> None:
        asked = False
        while self.running():
            if not asked:
                with contextlib.suppress(FileNotFoundError, ProcessLookupError, ValueError):
                    os.kill(self.pid, signal.SIGINT)  # roll back, disconnect, checkpoint
                    asked = True
            time.sleep(0.02)
        self._reap()
        self._leave()

    @property
    def pid(self) -> int:
        return int((self.data / "postmaster.pid").read_text().partition("\n")[0])

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Have the server for a while, whether or not `up` or another command is running it."""
        try:
            self.start(outlive=True)
            yield
        finally:
            if self._users is not None and try_lock(self._users):
                self.stop()
            self._leave()

    def _join(self) -> None:
        if self._users is None:
            self._users = os.open(self.folder.with_suffix(".users"), os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._users, fcntl.LOCK_SH)

    def _leave(self) -> None:
        if self._users is not None:
            os.close(self._users)
            self._users = None

    def _open_folder(self) -> int:
        self.folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.folder.mkdir(exist_ok=True, mode=0o700)
        return os.open(self.folder, os.O_RDONLY)

    @contextlib.contextmanager
    def _claim(self) -> Iterator[int | None]:
        """The locked folder, for a child to inherit; None while a process of the server lives."""
        folder = self._open_folder()
        try:
            yield folder if try_lock(folder) else None
        finally:
            os.close(folder)

    def _fits_a_socket(self) -> bool:
        path = os.fsencode(self.folder)
        if len(path) <= LONGEST_SOCKET_FOLDER_BYTES and not set(path) & set(b',"$`\\'):
            return True
        if sys.platform != "linux":
            raise CommandError(
                f"{self.folder} cannot hold a socket. Choose a short, plain TOLLBOOK_DATA_DIR."
            )
        return False

    def _servers_path(self, folder: int) -> str:
        # An open folder is reached without passing through its parents, so they can stay closed to the
        # server's user, and its path is short.
        direct = self._fits_a_socket() and not (os.geteuid() == 0 and sys.platform == "linux")
        return str(self.folder) if direct else f"/proc/self/fd/{folder}"

    def _initdb(self, folder: int) -> None:
        draft = self.folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        options = ["--username=tollbook", "--auth=trust", "--encoding=UTF8", "--locale=C", "--data-checksums"]
        command = [program("initdb"), *options, "-D", f"{self._servers_path(folder)}/{draft.name}"]
        if self._spawn(command, folder, outlive=False).wait():
            raise self._failure("PostgreSQL could not make its cluster")
        draft.rename(self.data)
        os.fsync(folder)

    def _launch(self, folder: int, outlive: bool) -> None:
        self._reap()
        for stale in (self.data / "postmaster.pid", *self.folder.glob(".s.PGSQL.*")):
            stale.unlink(missing_ok=True)
        path = self._servers_path(folder)
        settings = {**SETTINGS, "unix_socket_directories": f'"{path}"'}
        server = program("postgres", (self.data / "PG_VERSION").read_text().strip())
        options = [f"--{name}={value}" for name, value in settings.items()]
        self._server = self._spawn([server, "-D", f"{path}/{self.data.name}", *options], folder, outlive)

    def _spawn(self, command: list[Any], folder: int, outlive: bool) -> subprocess.Popen[bytes]:
        user: dict[str, Any] = {}
        if os.geteuid() == 0:
            try:
                account = pwd.getpwnam(ROOTS_STAND_IN)
            except KeyError:
                raise CommandError(
                    f"PostgreSQL cannot run as root and there is no `{ROOTS_STAND_IN}` user. "
                    "Add that user, or run Tollbook as an ordinary one."
                ) from None
            os.fchown(folder, account.pw_uid, account.pw_gid)
            user = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        os.fchmod(folder, 0o700)  # this mode is all that keeps others from the socket
        with open(self.log, "ab", opener=partial(os.open, mode=0o600)) as log:
            return subprocess.Popen(
                command,
                cwd="/",
                env={"PATH": os.defpath, "LC_ALL": "C"},  # no provider keys, and no PG* variables
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[folder],
                start_new_session=True,
                preexec_fn=None if outlive else partial(end_with, os.getpid(), signal.SIGINT),
                **user,
            )

    def _reap(self) -> None:
        if self._server:
            self._server.wait()
            self._server = None

    def _failure(self, what: str) -> CommandError:
        last_lines = self.log.read_text(errors="replace").strip().splitlines()[-6:]
        return CommandError("\n  ".join([f"{what}. The end of {self.log} says:", *last_lines]))
