"""Group commit: whatever queues up during one commit goes into the next."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

# Much of a commit's cost is fixed. So after a busy one, the next waits a little for as many items again.
BUSY_ITEMS = 8
EXPECTED_SHARE = 0.9
MAX_GATHER_SECONDS = 0.015


class Batcher[T]:
    """Runs `commit` on its own thread, over batches that take turns between tenants."""

    def __init__(self, commit: Callable[[list[T]], list[Any]], max_size: int) -> None:
        self._commit, self._max_size = commit, max_size
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "book")
        self._waiting: dict[int, deque[tuple[T, asyncio.Future[Any]]]] = {}
        self._running: list[tuple[T, asyncio.Future[Any]]] = []
        self._started_at = 0.0
        self._task: asyncio.Task[None] | None = None
        self._missing, self._gathered = 0, asyncio.Event()
        self.on_unclaimed: Callable[[T, Any], None] = lambda item, result: None

    def submit(self, tenant_id: int, item: T) -> asyncio.Future[Any]:
        result = self._loop.create_future()
        self._waiting.setdefault(tenant_id, deque()).append((item, result))
        self._missing -= 1
        if self._missing == 0:
            self._gathered.set()
        if self._task is None:
            self._task = self._loop.create_task(self._run())
        return result

    @property
    def stuck_seconds(self) -> float:
        return self._loop.time() - self._started_at if self._running else 0

    def give_up(self, *, running: Any, waiting: Any) -> None:
        """Answer all who wait. What is running may still be committed."""
        for entries in (self._running, *self._waiting.values()):
            for _, result in entries:
                if not result.done():
                    result.set_result(running if entries is self._running else waiting)
        self._waiting.clear()

    async def close(self, last: Callable[[], None]) -> None:
        if self._task:
            await self._task
        await self._loop.run_in_executor(self._thread, last)
        self._thread.shutdown()

    async def _run(self) -> None:
        while self._waiting:
            self._running, self._started_at = self._take(), self._loop.time()
            items = [item for item, _ in self._running]
            try:
                answers = await self._loop.run_in_executor(self._thread, self._commit, items)
            except Exception as error:
                answers = [error] * len(items)
            for (item, result), answer in zip(self._running, answers, strict=True):
                if result.cancelled():
                    self.on_unclaimed(item, answer)
                elif not result.done():
                    result.set_result(answer)
            self._running = []
            await self._gather(len(items))
        self._task = None

    async def _gather(self, answered: int) -> None:
        waiting = sum(map(len, self._waiting.values()))
        expected = min(int((answered + waiting) * EXPECTED_SHARE), self._max_size)
        if expected >= BUSY_ITEMS and expected > waiting:
            self._missing = expected - waiting
            self._gathered.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(MAX_GATHER_SECONDS):
                    await self._gathered.wait()

    def _take(self) -> list[tuple[T, asyncio.Future[Any]]]:
        batch: list[tuple[T, asyncio.Future[Any]]] = []
        share = max(1, self._max_size // len(self._waiting))
        for tenant_id in list(self._waiting)[: self._max_size]:
            entries = self._waiting.pop(tenant_id)
            batch += [entries.popleft() for _ in range(min(share, len(entries)))]
            if entries:
                self._waiting[tenant_id] = entries  # at the back of the line
        return batch
