"""The throwaway installation: `tollbook up`, on a PostgreSQL and a broker that the drill can take away."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import psutil
import psycopg
from django.core.management import CommandError

from billing.book.spool import Spool
from tollbook import server
from tollbook.drill.link import Link
from tollbook.drill.patches import WITHOUT_VARIABLE
from tollbook.local.postgres import Cluster
from tollbook.local.processes import end_with

GATEWAY_WORKERS = 2
# No other variable is kept: any might name a real database, broker, provider, proxy or mail server.
KEPT_VARIABLES = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "TMPDIR")
OPEN_WORK = {
    "holds": "SELECT count(*) FROM billing_reservation",
    "pending jobs": "SELECT count(*) FROM billing_job WHERE due_at IS NOT NULL",
    "queued calls": "SELECT count(*) FROM billing_task WHERE ended_at IS NULL",
    "parked operations": "SELECT count(*) FROM billing_parkedoperation",
}


def forget_environment() -> None:
    for name in os.environ.keys() - KEPT_VARIABLES:
        del os.environ[name]


async def until[T](condition: Callable[[], T | None]) -> T:
    while not (value := condition()):
        await asyncio.sleep(0.02)
    return value


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


class Site:
    def __init__(self, folder: Path, *, without: str, redis: bool) -> None:
        self.folder, self.data, self.log = folder, folder / "data", folder / "tollbook.log"
        self.cluster = Cluster(folder / "postgres")
        self.port = server.free_address("127.0.0.1", 0)[1]
        self.url = server.local_url("127.0.0.1", self.port)
        self._redis_port = server.free_address("127.0.0.1", 0)[1] if redis else None
        paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        self._variables = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "DJANGO_SETTINGS_MODULE": "tollbook.drill.settings",
            "TOLLBOOK_DATA_DIR": str(self.data),
            "TOLLBOOK_LOG_LEVEL": "debug",
            "CELERY_BROKER_URL": f"redis://127.0.0.1:{self._redis_port}" if redis else "",
            WITHOUT_VARIABLE: without,
        }

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as self._running:
            self.cluster.create()
            self._running.push_async_callback(asyncio.to_thread, self.cluster.stop)
            await self.start_database()
            self.link = await self._running.enter_async_context(
                Link(self.folder / "link", self.cluster.folder)
            )
            self._variables["DATABASE_URL"] = self.link.url
            if self._redis_port:
                self._start_redis()
            self._up = self._start(_command("up", "--port", self.port, "--workers", GATEWAY_WORKERS))
            while not await asyncio.to_thread(server.is_ready, self.url):
                if self._up.poll() is not None:
                    raise CommandError(f"The drill's installation did not start:\n{self.log.read_text()}")
                await asyncio.sleep(0.1)
            self._running = self._running.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._running.aclose()

    async def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        run = partial(subprocess.run, env=self._variables, capture_output=True, text=True)
        return await asyncio.to_thread(run, _command(*arguments))

    async def part(self, verb: str) -> psutil.Process:
        """The child of `up` whose command has these words, once there is one."""

        def find() -> psutil.Process | None:
            for child in psutil.Process(self._up.pid).children():
                with suppress(psutil.NoSuchProcess):
                    if f"tollbook {verb}" in " ".join(child.cmdline()):
                        return child
            return None

        return await until(find)

    async def gateways(self) -> list[psutil.Process]:
        """The processes that take calls, once they all do."""
        while True:
            with suppress(psutil.NoSuchProcess):
                children = (await self.part("serve")).children(recursive=True)
                if len(found := [child for child in children if child.num_threads() > 2]) == GATEWAY_WORKERS:
                    return found
            await asyncio.sleep(0.1)

    def kill_database(self) -> None:
        postmaster = psutil.Process(self.cluster.pid)
        postmaster.suspend()  # or it could start a child that is not on the list
        kill(family(postmaster))

    async def start_database(self) -> None:
        await asyncio.to_thread(self.cluster.start)

    @asynccontextmanager
    async def broker_lost(self) -> AsyncIterator[None]:
        """With every message that it held."""
        if self._redis_port:
            self._redis.kill()
            yield
            self._start_redis()
            return
        folder = self.data / "broker"
        while not folder.is_file():  # a file in its place keeps anyone from making it again
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(FileExistsError):
                folder.touch(exist_ok=False)
        yield
        folder.unlink()

    def open_work(self) -> dict[str, int]:
        with psycopg.connect(self.cluster.url) as database, closing(Spool(self.data / "spool")) as spool:
            # In this order, work that moves from the spool to the database is not missed.
            counts = {"entries in the spool": len(spool)}
            counts |= {name: database.execute(query).fetchall()[0][0] for name, query in OPEN_WORK.items()}
        return {name: count for name, count in counts.items() if count}

    def answered_tasks(self) -> dict[str, float]:
        """The marks of the queued calls that have an output, and when they ended."""
        query = "SELECT tags->>'mark', ended_at FROM billing_task WHERE state = 'succeeded' AND output IS NOT NULL"
        with psycopg.connect(self.cluster.url) as database:
            return {mark: ended_at.timestamp() for mark, ended_at in database.execute(query)}

    def _start_redis(self) -> None:
        self._redis = self._start(
            ["redis-server", "--bind", "127.0.0.1", "--port", self._redis_port, "--save", ""]
        )

    def _start(self, command: list[Any]) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=partial(end_with, os.getpid()),
            )
        self._running.callback(_end, process)
        return process


def _command(*arguments: object) -> list[str]:
    return [sys.executable, "-P", "-m", "tollbook", *map(str, arguments)]


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        kill(family(psutil.Process(process.pid)))
        process.wait()
