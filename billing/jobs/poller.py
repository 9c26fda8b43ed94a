"""Polls the jobs that are due. A tick starts it, and it runs for as long as more are about to be."""

import asyncio
import logging
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress

from django.db import Error as DatabaseError

from billing import leases
from billing.jobs import store
from billing.jobs.control import Run
from billing.jobs.looking import Look
from billing.jobs.shifts import LOOKAHEAD_SECONDS, Claim, Shift
from billing.threads import in_thread
from providers.client import Client

SURVEY_SECONDS = 0.25  # how soon work that was not foreseen is noticed
ROUND_SECONDS = 0.02  # polls that end within this are written together
MAX_CLAIMED = 400
MAX_DOWNLOADS = 2  # of batch results, for each upstream; they take no poll's place
STOP_SECONDS = 3  # for polls under way when the worker stops

logger = logging.getLogger(__name__)


def tick(run: Run, lookahead_seconds: float = LOOKAHEAD_SECONDS) -> None:
    """When nothing is due, this costs one look at an index for each upstream."""
    if not run.stopping and (upstream_ids := _due(lookahead_seconds)):
        asyncio.run(_poll(run, upstream_ids, lookahead_seconds))


def _due(lookahead_seconds: float) -> list[int]:
    now = leases.now()
    return store.due_upstreams(leases.after(now, lookahead_seconds), now)


async def _poll(run: Run, upstream_ids: list[int], lookahead_seconds: float) -> None:
    crews: dict[int, asyncio.Task[None]] = {}
    async with Client() as client:
        while upstream_ids or crews:
            for upstream_id in {*upstream_ids} - {*crews}:
                crew = Crew(Shift(upstream_id, run.counts), client, run, lookahead_seconds)
                crews[upstream_id] = asyncio.create_task(crew.work())
            await asyncio.wait(crews.values(), timeout=SURVEY_SECONDS)
            crews = {upstream_id: task for upstream_id, task in crews.items() if not task.done()}
            upstream_ids = []
            if crews and not run.stopping:
                with suppress(DatabaseError):
                    upstream_ids = await in_thread(_due, lookahead_seconds)


class Crew:
    """The network's side of a shift: so many polls at once, fed from claims that are made ahead."""

    def __init__(self, shift: Shift, client: Client, run: Run, lookahead_seconds: float) -> None:
        self._shift, self._client, self._run, self._lookahead_seconds = shift, client, run, lookahead_seconds
        self._queue: deque[Claim] = deque()
        self._done: list[Claim] = []
        self._lanes = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._downloads = asyncio.Semaphore(MAX_DOWNLOADS)
        self._progress = asyncio.Event()

    async def work(self) -> None:
        try:
            await self._work()
        except Exception as error:
            # Nothing is lost: the leases run out, and the jobs are due again.
            trace = None if isinstance(error, DatabaseError) else error
            logger.error("Polling stopped short: %s", str(error).partition("\n")[0], exc_info=trace)

    async def _work(self) -> None:
        if not await in_thread(self._shift.begin):
            return
        try:
            while not self._run.stopping and await self._round():
                pass
            self._hand_back()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=STOP_SECONDS)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._hand_back()
            try:
                if self._done:
                    await in_thread(self._shift.round, self._done, 0)
            finally:
                await in_thread(self._shift.end)

    async def _round(self) -> bool:
        """Returns whether there is more to do."""
        shift, done, self._done = self._shift, self._done, []
        self._progress.clear()
        # Claim only as far ahead as the provider is fast: a long queue would keep other tenants waiting.
        wanted = min(shift.max_concurrent + 3 * len(done), MAX_CLAIMED) - len(self._queue) - self._lanes
        claims = await in_thread(shift.round, done, wanted)
        if claims is None:
            return False
        self._queue += claims
        for _ in range(min(len(self._queue), shift.max_concurrent - self._lanes)):
            self._lanes += 1
            self._start(self._lane())
        if not (self._tasks or self._done) and shift.idle_seconds > self._lookahead_seconds:
            return False
        if shift.idle_seconds > 0 or self._lanes >= shift.max_concurrent:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(shift.idle_seconds or SURVEY_SECONDS, SURVEY_SECONDS)):
                    await self._progress.wait()
        if self._tasks or shift.idle_seconds <= 0:
            await asyncio.sleep(ROUND_SECONDS)
        return True

    async def _lane(self) -> None:
        try:
            while self._queue and self._lanes <= self._shift.max_concurrent:
                claim = self._queue.popleft()
                look = Look(self._client, claim.job)
                try:
                    await look.poll()
                    if look.unfinished and claim.job.slow:
                        self._start(self._download(claim, look))
                        continue
                    claim.sighting = await look.follow()
                except BaseException:
                    self._finish(claim)
                    raise
                self._finish(claim)
        finally:
            self._lanes -= 1

    async def _download(self, claim: Claim, look: Look) -> None:
        try:
            async with self._downloads:
                claim.sighting = await look.follow()
        finally:
            self._finish(claim)

    def _finish(self, claim: Claim) -> None:
        self._done.append(claim)
        if claim.sighting and claim.sighting.observation.fault:
            self._hand_back()  # the upstream is about to be paused
        self._progress.set()

    def _hand_back(self) -> None:
        self._done += self._queue
        self._queue.clear()

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
