"""How code on an event loop uses the book, and what it does when the database fails.

Permission fails closed, except for the exempt tenant. A fact is never dropped: it goes to the spool.
"""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable
from typing import Any, Self

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connections
from msgspec.structs import replace

from billing import catalog, tallies
from billing.book import parking, reaper
from billing.book.batches import Batcher
from billing.book.offline import OfflineBooks
from billing.book.operations import Admit, Operation, Reserve, Restore, Settle, Submit
from billing.book.refusals import Reason, Refused, meter_unavailable
from billing.book.spool import Spool
from billing.book.state import Reservation
from billing.book.store import CommitInDoubt
from billing.ids import new_id
from billing.threads import in_thread
from providers.outcomes import Outcome, Status

MAX_BATCH = 256
PATIENCE_SECONDS = 5.0  # for a locked account, or for a database that has stopped answering
TICK_SECONDS = 0.5

logger = logging.getLogger(__name__)


class Writer:
    """One for each process: `async with Writer() as writer`."""

    async def __aenter__(self) -> Self:
        self.process_id = new_id(f"{socket.gethostname()[:30]}:{os.getpid()}")[:-14]
        self._spool = Spool(settings.DATA_DIR / "spool")
        self._offline = OfflineBooks()
        self._to_database = Batcher(self._commit, MAX_BATCH)
        self._to_database.on_unclaimed = self._void_if_held
        self._to_spool = Batcher(self._add_to_spool, MAX_BATCH)
        self._skip_locked_until = 0.0
        self._voiding: set[asyncio.Task[Any]] = set()
        self._spooled = 0
        # Apart, so that a long replay or a broken spool cannot make a living process look dead.
        chores = (
            self._watch(),
            _repeat(self._beat, reaper.BEAT_SECONDS, "The database cannot be reached"),
            _repeat(self._tidy, TICK_SECONDS, "The spool cannot be replayed yet"),
        )
        self._chores = [asyncio.create_task(chore) for chore in chores]
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*self._voiding)
        for chore in self._chores:
            chore.cancel()
        await self._to_database.close(self._tidy_up)
        await self._to_spool.close(self._spool.close)

    async def ask(self, op: Reserve | Admit) -> Any:
        """Get permission for a request to leave, or raise `Refused`."""
        result = await self._apply(op)
        if not isinstance(result, Exception):
            return result
        if isinstance(result, Refused) and result.reason not in (
            Reason.METER_UNAVAILABLE,
            Reason.ACCOUNT_BUSY,
        ):
            raise result
        # A try that hangs may yet reach the database, perhaps after this request has been settled.
        if isinstance(op, Reserve):
            op.withdrawn, op = True, replace(op, withdrawn=False)
        try:
            return await self._ask_offline(op)
        except Refused:
            if isinstance(result, CommitInDoubt) and isinstance(op, Reserve):
                await self._keep_in_spool([_never_dispatched(op)])
            raise

    async def record(self, *facts: Operation) -> Any:
        """Make facts durable, in order. Returns the last one's result, or None if it is waiting to be booked."""
        result = None
        for position, fact in enumerate(facts):
            # The end of a reservation that is still in the spool must not overtake it, even if that is full.
            if isinstance(fact, Settle | Submit) and (held := self._offline.release(fact.req_id)):
                await self._keep_in_spool([_restoring(held), *facts[position:]])
                return None
            result = await self._apply(fact)
            if parking.must_wait(result):
                await self._keep_in_spool(list(facts[position:]))
                return None
        return None if isinstance(result, Refused) else result

    async def _apply(self, op: Operation) -> Any:
        result = await self._to_database.submit(op.tenant_id, op)
        if parking.is_busy(result):
            give_up_at = time.monotonic() + PATIENCE_SECONDS
            while parking.is_busy(result) and time.monotonic() < give_up_at:
                await asyncio.sleep(0.02)
                result = await self._to_database.submit(op.tenant_id, op)
        return result

    def _commit(self, operations: list[Operation]) -> list[Any]:
        results = self._try(operations)
        # A connection that died while idle, or a wait for a lock, shows only now. Nothing was written.
        again = [
            n for n, r in enumerate(results) if isinstance(r, DatabaseError) and type(r) is not CommitInDoubt
        ]
        if again:
            for position, result in zip(again, self._try([operations[n] for n in again]), strict=True):
                results[position] = result
        return results

    def _try(self, operations: list[Operation]) -> list[Any]:
        # While one account stays locked, go round it instead of making every tenant wait.
        skipping = time.monotonic() < self._skip_locked_until
        results = parking.apply_apart(operations, 0 if skipping else parking.SHORT_WAIT_MS)
        if parking.timed_out(results[0]):
            self._skip_locked_until = time.monotonic() + PATIENCE_SECONDS
        return results

    async def _ask_offline(self, op: Reserve | Admit) -> Any:
        result = self._offline.run(op)
        if isinstance(result, Reservation) and await self._to_spool.submit(
            op.tenant_id, [_restoring(result)]
        ):
            self._offline.release(op.req_id)
            raise meter_unavailable()
        return result

    async def _keep_in_spool(self, facts: list[Operation]) -> None:
        while error := await self._to_spool.submit(facts[0].tenant_id, facts):
            # With the disk full too, memory is all there is: hold the reply back until either has room.
            logger.error("The spool cannot be written: %s", error, extra={"req_id": facts[0].req_id})
            await asyncio.sleep(1)
            while facts and not parking.must_wait(await self._apply(facts[0])):
                facts = facts[1:]
            if not facts:
                return

    def _add_to_spool(self, groups: list[list[Operation]]) -> list[None]:
        self._spool.add([fact for facts in groups for fact in facts])
        return [None] * len(groups)

    def _void_if_held(self, op: Operation, result: Any) -> None:
        """A reservation whose caller was cancelled while it waited was never dispatched."""
        if isinstance(result, Reservation | CommitInDoubt) and isinstance(op, Reserve):
            task = asyncio.create_task(self.record(_never_dispatched(op)))
            self._voiding.add(task)
            task.add_done_callback(self._voiding.discard)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if self._to_database.stuck_seconds > PATIENCE_SECONDS:
                silent = "The database has stopped answering."
                self._to_database.give_up(running=CommitInDoubt(silent), waiting=DatabaseError(silent))

    def _beat(self) -> None:
        reaper.beat(self.process_id, spooled=self._spooled)
        catalog.fresh()  # so that an outage finds this process with a recent one

    def _tidy(self) -> None:
        self._spooled = len(self._spool)
        if self._spooled and (replayed := self._spool.replay()):
            logger.info("Booked %d entries from the spool.", replayed)
        tallies.flush()

    def _tidy_up(self) -> None:
        try:
            self._tidy()
        except DatabaseError:
            logger.warning("%d entries stay in the spool until the next start.", len(self._spool))
        connections.close_all()


async def _repeat(chore: Callable[[], None], seconds: float, complaint: str) -> None:
    failing = False
    while True:
        try:
            await in_thread(chore)
            failing = False
        except Exception as error:
            if not failing:
                logger.warning("%s: %s", complaint, str(error).partition("\n")[0])
            failing = True
        await asyncio.sleep(TICK_SECONDS if failing else seconds)


def _restoring(reservation: Reservation) -> Restore:
    return Restore(tenant_id=reservation.tenant_id, req_id=reservation.req_id, reservation=reservation)


def _never_dispatched(op: Operation) -> Settle:
    outcome = Outcome(status=Status.NEVER_DISPATCHED, detail="The reservation was not confirmed in time.")
    return Settle(tenant_id=op.tenant_id, req_id=op.req_id, outcome=outcome)
