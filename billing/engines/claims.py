"""Claims calls that are due. A lease, its attempt and its reservation commit together or not at all."""

import logging
import time
from collections import Counter
from collections.abc import Collection
from datetime import datetime

import msgspec
from django.db import Error as DatabaseError
from django.db import connection, transaction
from msgspec.structs import replace

from billing import catalog, leases, tallies
from billing.book import Reason, Refused, Reservation, Reserve, parking
from billing.book.refusals import meter_unavailable
from billing.calls import Call
from billing.engines import attempts, inputs
from billing.engines.attempts import Attempt
from billing.models import Engine, Tally, Task, Venue
from billing.money import ZERO

LEASE_SECONDS = 12  # so long after a worker or a runner is killed, its calls are taken back
SETTLE_SECONDS = 60  # after its timeout, before the reaper settles an attempt
MAX_BYTES = 2**24  # of input in one claim
MAX_RECHECK_SECONDS = 10

# Waiting will not lift these.
FINAL = {
    *(
        Reason.INVALID_KEY,
        Reason.KEY_EXPIRED,
        Reason.INVALID_REQUEST,
        Reason.NOT_FOUND,
        Reason.INTERNAL_ERROR,
    ),
    *(Reason.SCOPE_NOT_ALLOWED, Reason.UPSTREAM_NOT_ALLOWED, Reason.MODEL_NOT_ALLOWED),
}
# These lift as soon as another call ends.
BRIEF = {Reason.CREDITS_HELD, Reason.TOO_MANY_IN_FLIGHT, Reason.ACCOUNT_BUSY, Reason.STALE_QUOTE}

_SAVED = [
    *("state", "offered_to", "due_at", "lease_token", "waiting_for", "waiting_message", "attempts", "req_id"),
    *("venue", "deadline_at", "give_up_at", "ended_at", "error", "message", "http_status"),
]

logger = logging.getLogger(__name__)


class Claim:
    """One transaction on one engine's calls, by a worker's process or by a runner."""

    def __init__(self, engine: Engine, *, process_id: str = "", runner_id: str = "") -> None:
        self.engine, self._process_id, self._runner_id = engine, process_id, runner_id
        self._venue = Venue.RUNNER if runner_id else Venue.CLOUD
        self.attempts: list[Attempt] = []  # if `take` raises, these may or may not have been committed
        self.refused_bytes = Counter[int]()  # by tenant, of the calls that were left waiting
        self.taken = 0

    def take(
        self,
        claimer: leases.Claimer,
        limit: int,
        *,
        only: Collection[int] | None = None,
        but: Collection[int] = (),
    ) -> None:
        self._known, self._began, self._now = catalog.fresh(), time.monotonic(), leases.now()
        waiting = Task.objects.filter(engine=self.engine, offered_to=self._venue)
        until = leases.after(self._now, LEASE_SECONDS)
        with transaction.atomic():
            _, keys = claimer.claim(waiting, limit, until, self._now, only=only, but=but)
            if keys:
                self._start(keys)
        self.taken = len(keys)

    def _start(self, keys: list[str]) -> None:
        found = Task.objects.defer("input", "output").in_bulk(keys)
        tasks = sorted((found[key] for key in keys), key=lambda task: task.created_at)
        quoted = []
        for task in self._read(tasks):
            try:
                quoted += self._quote(task)
            except Refused as refusal:
                self._refuse(task, refusal)
        # Accounts stay locked from here to the commit.
        results = parking.apply_around_locks([reserve for *_, reserve in quoted]) if quoted else []
        for (task, call, _), result in zip(quoted, results, strict=True):
            if isinstance(result, Reservation):
                self._begin(task, call)
            else:
                self._refuse(task, result if isinstance(result, Refused) else meter_unavailable())
        self._save(tasks)

    def _read(self, tasks: list[Task]) -> list[Task]:
        """Give inputs to as many as one claim has room for, and hand back the rest."""
        read, size = list[Task](), 0
        for task in tasks:
            if size < MAX_BYTES:
                read.append(task)
                size += task.input_bytes
            else:
                task.due_at, task.lease_token = self._now, ""
        texts = dict(Task.objects.filter(pk__in=[task.pk for task in read]).values_list("pk", "input"))
        for task in read:
            task.input = texts[task.pk]
        return read

    def _quote(self, task: Task) -> list[tuple[Task, Call, Reserve]]:
        if self.engine.retired_at:
            self._fail(task, "engine_retired", "Its engine was retired. Queue it again on another.")
            return []
        if task.give_up_at < self._now:
            self._fail(task, task.error or attempts.EXPIRED, task.message or attempts.WAITED_TOO_LONG)
            return []
        try:
            call = inputs.call_for(task, self.engine, self._known, self._venue)
            seconds = self.engine.timeout_seconds + SETTLE_SECONDS
            reserve = inputs.reservation(
                call, self._known, process_id=self._process_id, deadline_seconds=seconds
            )
        except Refused, DatabaseError:
            raise
        except Exception:
            # Or this one input would undo every claim that it is in.
            logger.exception("The queued call %s could not be planned.", task.pk)
            raise Refused(
                Reason.INTERNAL_ERROR, "Tollbook failed on this input. Tell the operator."
            ) from None
        if self._runner_id:
            reserve.quote = replace(reserve.quote, hold_usd=ZERO, estimate_usd=ZERO, unpriced_model=None)
        return [(task, call, reserve)]

    def _begin(self, task: Task, call: Call) -> None:
        task.state, task.offered_to, task.waiting_for, task.waiting_message = Task.State.RUNNING, None, "", ""
        task.attempts, task.req_id, task.venue, task.input = task.attempts + 1, call.req_id, self._venue, None
        if task.deadline_at is None and self._venue == Venue.CLOUD:
            task.deadline_at = leases.after(self._now, self.engine.deadline_seconds)
            task.give_up_at = leases.after(task.deadline_at, -attempts.least_seconds(self.engine))
        left = (task.deadline_at - self._now).total_seconds() if task.deadline_at else float("inf")
        self.attempts.append(Attempt(task, self.engine, call, self._began + left))

    def _refuse(self, task: Task, refusal: Refused) -> None:
        code = refusal.reason.value
        if code != task.waiting_for and refusal.reason not in BRIEF:
            unpriced = refusal.reason is Reason.MODEL_UNPRICED
            model = (
                unpriced
                and f"{self._known.pricing.upstreams[self.engine.upstream].provider}/{self.engine.model}"
            )
            tallies.count(Tally.Kind.REFUSAL, code, model or "", task.tenant_id)
        if refusal.reason in FINAL:
            self._fail(task, code, refusal.message)
            return
        task.waiting_for, task.waiting_message, task.lease_token = code, refusal.message, ""
        task.due_at = self._now if refusal.reason in BRIEF else _recheck_at(task, self._now)
        self.refused_bytes[task.tenant_id] += task.input_bytes

    def _fail(self, task: Task, error: str, message: str) -> None:
        task.state, task.ended_at = Task.State.FAILED, self._now
        task.due_at, task.offered_to, task.lease_token = None, None, ""
        task.http_status = task.http_status if error == task.error else None
        task.error, task.message = error, message

    def _save(self, tasks: list[Task]) -> None:
        rows = [{name: getattr(task, name) for name in ("id", *_SAVED)} for task in tasks]
        begun = [attempt.task.pk for attempt in self.attempts]
        with connection.cursor() as cursor:
            cursor.execute(
                f"""
                WITH saved AS (
                    UPDATE billing_task task SET {", ".join(f"{name} = new.{name}" for name in _SAVED)}
                    FROM json_populate_recordset(NULL::billing_task, %s) new WHERE task.id = new.id
                    RETURNING task.id, task.req_id, task.engine_id, task.attempts, task.venue
                )
                INSERT INTO billing_taskattempt
                    (task_id, req_id, engine_id, number, venue, model, runner_id, started_at, status, error)
                SELECT *, %s, %s, %s, '', '' FROM saved WHERE id = ANY (%s)
                """,
                [msgspec.json.encode(rows).decode(), self.engine.model, self._runner_id, self._now, begun],
            )


def _recheck_at(task: Task, now: datetime) -> datetime:
    """The longer it has waited, the less often it asks."""
    return leases.after(now, min((now - task.created_at).total_seconds() / 10, MAX_RECHECK_SECONDS))
