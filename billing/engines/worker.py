"""Runs queued calls in the `work` worker: one event loop, on a thread of its own, for any number of them.

It asks the database what is due, so it needs no message from the broker, and takes none of the worker's threads.
"""

import asyncio
import logging
import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from django.conf import settings
from django.db import Error as DatabaseError

from billing import leases
from billing.book.writer import Writer
from billing.engines import claims, health, sweeps
from billing.engines.attempts import Attempt
from billing.engines.claims import Claim
from billing.models import Engine, Task
from billing.threads import in_thread
from providers.client import Client

SURVEY_SECONDS = 0.2  # how soon a new call is noticed
ROUND_SECONDS = 0.02  # slots that come free within this are filled together
PAUSE_IN_ROUNDS = 4  # a round costs about the same for one call as for many, so let a trickle gather
SWEEP_SECONDS = 1.0
RENEW_SECONDS = 2.0
# After a start or an outage, living workers get this long to renew their leases and to replay their spools.
GRACE_SECONDS = 5.0
SPOOLED_RENEWALS = 30  # a lease is kept for so many more while its ending waits to be booked
MAX_CLAIM = 50
# A tenant that was refused is passed over for this long, and for longer the more input was read in vain.
REST_SECONDS, REST_BYTES_A_SECOND = 1.0, 2**21

logger = logging.getLogger(__name__)


class Worker:
    def __init__(self) -> None:
        self._stopping = False
        self._thread = threading.Thread(target=self._keep_running, name="queued calls", daemon=True)
        self._running: dict[asyncio.Task[None], Task] = {}
        self._spooled: dict[Task, int] = {}
        self._claimers = defaultdict[int, leases.Claimer](leases.Claimer)
        self._claimed_at: dict[int, float] = {}  # by engine
        self._resting = defaultdict[int, dict[int, float]](dict)  # by engine and tenant: until when
        self._failing, self._swept_at = False, time.monotonic()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Claim no more. Calls in flight finish and settle."""
        self._stopping = True

    def join(self) -> None:
        self.stop()
        if self._thread.is_alive():
            self._thread.join()

    def _keep_running(self) -> None:
        while not self._stopping:
            try:
                asyncio.run(self._run())
            except Exception:
                logger.exception("Queued calls cannot be run. Trying again.")
                time.sleep(GRACE_SECONDS)

    async def _run(self) -> None:
        self._freed, self._calm_at = asyncio.Event(), time.monotonic() + GRACE_SECONDS
        async with Writer() as self._writer, Client() as self._client:
            chores = [
                asyncio.create_task(self._repeat(self._renew, RENEW_SECONDS)),
                asyncio.create_task(self._repeat(self._sweep, SWEEP_SECONDS)),
            ]
            while not self._stopping:
                if not await self._try(self._round):
                    await asyncio.sleep(SURVEY_SECONDS)
            await asyncio.gather(*self._running)
            for chore in chores:
                chore.cancel()

    async def _round(self) -> None:
        self._freed.clear()
        began = time.monotonic()
        engines, taken = await in_thread(_survey), 0
        due = [engine for engine, seconds in engines if seconds <= 0]
        for engine in sorted(due, key=lambda engine: self._claimed_at.get(engine.pk, 0)):
            taken += await self._claim(engine)
        pause = min(max(ROUND_SECONDS, PAUSE_IN_ROUNDS * (time.monotonic() - began)), SURVEY_SECONDS)
        if not taken:
            with suppress(TimeoutError):
                async with asyncio.timeout(min([SURVEY_SECONDS, *(s for _, s in engines if s > 0)])):
                    await self._freed.wait()
        if taken < MAX_CLAIM and due:
            await asyncio.sleep(pause)

    async def _claim(self, engine: Engine) -> int:
        free, now = settings.TASK_SLOTS - len(self._running), time.monotonic()
        if free <= 0 or self._stopping:
            return 0
        resting = self._resting[engine.pk] = {t: at for t, at in self._resting[engine.pk].items() if at > now}
        # A tenant gets a slot only while it has fewer than are free, so its long calls leave room for others.
        held = Counter(task.tenant_id for task in self._running.values())
        but = [*resting, *(tenant_id for tenant_id, slots in held.items() if slots >= free)]
        most = max([slots for slots in held.values() if slots < free], default=0)
        limit = min(math.ceil((free - most) / 2), MAX_CLAIM)

        claim = Claim(engine, process_id=self._writer.process_id)
        try:
            await in_thread(partial(claim.take, self._claimers[engine.pk], limit, but=but))
        except DatabaseError:
            # The commit is in doubt, so nothing is sent. Where it did go through, this frees the holds.
            await asyncio.gather(*(self._writer.record(attempt.withdrawal()) for attempt in claim.attempts))
            raise
        for attempt in claim.attempts:
            self._running[running := asyncio.create_task(self._attempt(attempt))] = attempt.task
            running.add_done_callback(self._free)
        for tenant_id, size in claim.refused_bytes.items():
            resting[tenant_id] = now + REST_SECONDS + size / REST_BYTES_A_SECOND
        if claim.taken:
            self._claimed_at[engine.pk] = now
        return claim.taken

    async def _attempt(self, attempt: Attempt) -> None:
        try:
            try:
                await attempt.send(self._client)
            finally:
                ending = attempt.ending()
                row = await self._writer.record(ending)
            if row is None:
                self._spooled[attempt.task] = SPOOLED_RENEWALS
            elif ending.error in health.UNANSWERED:
                await self._try(partial(in_thread, health.pause_if_failing, attempt.engine.pk))
        except Exception:
            logger.exception("An attempt at a queued call failed.", extra={"req_id": attempt.call.req_id})

    def _free(self, running: asyncio.Task[None]) -> None:
        tenant_id = self._running.pop(running).tenant_id
        for resting in self._resting.values():
            resting.pop(tenant_id, None)
        self._freed.set()

    async def _renew(self) -> None:
        if held := [*self._running.values(), *self._spooled]:
            await in_thread(_renew, held)
            self._spooled = {task: left - 1 for task, left in self._spooled.items() if left}

    async def _sweep(self) -> None:
        await in_thread(sweeps.move_on)
        # Read first, so that a stall is either noticed below or comes too late to make a lease look lapsed.
        now = await in_thread(leases.now)
        if time.monotonic() - self._swept_at > GRACE_SECONDS:  # this process or the database stood still
            self._calm_at = time.monotonic() + GRACE_SECONDS
        self._swept_at = time.monotonic()
        if self._swept_at >= self._calm_at:
            await in_thread(sweeps.take_back, now)

    async def _repeat(self, step: Callable[[], Awaitable[None]], seconds: float) -> None:
        while True:
            await self._try(step)
            await asyncio.sleep(seconds)

    async def _try(self, step: Callable[[], Awaitable[None]]) -> bool:
        try:
            await step()
        except Exception as error:
            if not self._failing:
                trace = None if isinstance(error, DatabaseError) else error
                logger.error("Queued calls are held up: %s", str(error).partition("\n")[0], exc_info=trace)
            self._failing, self._calm_at = True, time.monotonic() + GRACE_SECONDS
            return False
        self._failing = self._failing and time.monotonic() < self._calm_at
        return True


def _survey() -> list[tuple[Engine, float]]:
    """The engines that have calls waiting for the cloud, each with the seconds until the first is due."""
    engines = Engine.objects.raw(
        """
        SELECT engine.*, extract(epoch FROM due_at - clock_timestamp())::float8 AS due_seconds
        FROM billing_engine engine, LATERAL (
            SELECT due_at FROM billing_task WHERE engine_id = engine.id AND offered_to = 'cloud' AND state = 'queued'
            ORDER BY due_at LIMIT 1
        ) first WHERE paused_at IS NULL
        """
    )
    return [(engine, vars(engine)["due_seconds"]) for engine in engines]


def _renew(held: list[Task]) -> None:
    rows = Task.objects.filter(pk__in=[task.pk for task in held])
    leases.renew(rows, {task.lease_token for task in held}, leases.after(leases.now(), claims.LEASE_SECONDS))
