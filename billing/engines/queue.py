"""What a tenant does with queued calls. Nothing here holds or moves a credit."""

import time
from datetime import timedelta
from typing import Any

import msgspec
from django.conf import settings
from django.db import IntegrityError, connection, transaction
from django.db.models import OuterRef, QuerySet, Subquery, Sum, Value
from django.db.models.functions import Greatest
from django.utils import timezone

from billing import ids, leases
from billing.book import Caller, Reason, Refused, limits
from billing.book.refusals import reused_key
from billing.catalog import Catalog
from billing.engines import attempts, inputs
from billing.models import Engine, Task, TaskAttempt, Venue
from billing.money import ZERO
from billing.text import clean
from tenants.models import Scope, Tenant

MAX_WAIT = timedelta(days=30)
MAX_WAITING_BYTES = 2**30  # for one tenant, which needs no credits to fill them
LEAST_BYTES = 1024  # what a smaller input counts as
RECOUNT_SECONDS = 5

_in_order = msgspec.json.Encoder(decimal_format="number", order="sorted").encode
_waiting_bytes: dict[int, tuple[float, int]] = {}  # by tenant: when they were last counted, and how many now


def enqueue(
    known: Catalog,
    tenant_id: int,
    engine_name: str,
    input: dict[str, Any],
    caller: Caller,
    idempotency_key: str,
) -> Task:
    """The new call or, for a repeat, the first one as it now stands."""
    if len(body := inputs.encode(input)) > settings.MAX_TASK_BYTES:
        raise Refused(
            Reason.REQUEST_TOO_LARGE,
            f"The input is over {settings.MAX_TASK_BYTES:,} bytes. Send less, or call through the gateway.",
        )
    task = Task(
        id=ids.keyed_id("task", tenant_id, idempotency_key),
        tenant_id=tenant_id,
        fingerprint=ids.fingerprint(_in_order([engine_name, input, caller.user, caller.tags])),
        key_id=caller.key_id,
        actor=caller.actor,
        user=clean(caller.user),
        tags={clean(name): clean(value) for name, value in caller.tags.items()},
        input=body.decode(),
        input_bytes=len(body),
    )
    try:
        _add(task, engine_name, known)
    except Refused, IntegrityError:
        # A repeat is answered even if the engine or the limits have changed since the first.
        if (first := Task.objects.filter(pk=task.pk).first()) is None:
            raise
        if first.fingerprint != task.fingerprint:
            raise reused_key() from None
        return first
    return task


@transaction.atomic
def cancel(task: Task) -> None:
    """An attempt in flight is left to finish, since cutting it off would pay the floor for nothing."""
    row = Task.objects.filter(pk=task.pk)
    state = row.select_for_update(no_key=True).values_list("state", flat=True).get()
    if state == Task.State.RUNNING:
        row.update(cancel_requested=True)
    elif state == Task.State.QUEUED:
        # Its input goes at once, or queueing and canceling could fill the disk.
        ended = {"state": Task.State.CANCELED, "ended_at": leases.now(), "due_at": None, "offered_to": None}
        row.update(**ended, cancel_requested=True, input=None)
    elif state != Task.State.CANCELED:
        raise Refused(Reason.CONFLICT, f"This call has already {state}, so there is nothing to cancel.")


def tasks_of(tenant: Tenant, state: str = "", engine: str = "") -> QuerySet[Task]:
    """Without their contents, and each with the `credits` that its attempts were charged."""
    charged = (
        TaskAttempt.objects.filter(task=OuterRef("pk"))
        .values("task")
        .annotate(sum=Sum("credits", default=ZERO))
    )
    tasks = Task.objects.filter(tenant=tenant).select_related("engine").defer("input", "output")
    tasks = tasks.filter(state=state) if state else tasks
    tasks = tasks.filter(engine__name=clean(engine)) if engine else tasks
    return tasks.annotate(credits=Subquery(charged.values("sum").order_by()))


def engines_for(known: Catalog, tenant_id: int, key_id: str = "") -> list[Engine]:
    """Those that this tenant, or this key of it, may queue calls on."""
    caller, allowed = Caller(key_id=key_id, scope=Scope.QUEUE), []
    for engine in Engine.objects.filter(retired_at=None):
        if target := known.pricing.upstreams.get(engine.upstream):
            models = [target.model_names.get(engine.model, engine.model)]
            try:
                limits.check_access(known, timezone.now(), tenant_id, caller, target.name, models)
            except Refused:
                continue
            allowed.append(engine)
    return allowed


def replies_of(task: Task) -> dict[str, str | None]:
    """The reply that ended it, as JSON, under the name that it has."""
    refused = task.state == Task.State.FAILED and task.error == attempts.PROVIDER_ERROR
    return {
        "output": task.output if task.state == Task.State.SUCCEEDED else None,
        "error_body": task.output if refused else None,
    }


def why_it_waits(task: Task) -> dict[str, str] | None:
    if task.state != Task.State.QUEUED:
        return None
    if task.engine.paused:
        code, message = "engine_paused", "Its engine is paused. It runs when the operator resumes that."
    elif task.waiting_for:
        code, message = task.waiting_for, task.waiting_message
    elif task.offered_to == Venue.RUNNER:
        code, message = "runner", "It is left to the operator's own machines for a while, where it is free."
    elif task.attempts:
        code, message = "retry", f"{task.message} It will be tried again."
    else:
        code, message = "worker", "It waits for its turn."
    return {"code": code, "message": message}


def _add(task: Task, engine_name: str, known: Catalog) -> None:
    # Both statements are written out, since building them would be half the work of a request.
    find = "SELECT *, clock_timestamp() AS now FROM billing_engine WHERE name = %s AND retired_at IS NULL"
    engine = next(iter(Engine.objects.raw(find, [clean(engine_name)])), None)
    if engine is None:
        names = ", ".join(engine.name for engine in engines_for(known, task.tenant_id, task.key_id)[:20])
        step = f"Use one of: {names}." if names else "Ask the operator for one."
        raise Refused(Reason.INVALID_REQUEST, f"There is no engine {clean(engine_name)}. {step}")
    call, now = inputs.call_for(task, engine, known), vars(engine)["now"]
    models = [demand.model for demand in call.plan.demands]
    limits.check_access(known, now, task.tenant_id, call.caller, engine.upstream, models)
    inputs.reservation(call, known)
    _make_room(task)
    # Only the provider knows what an id stands for.
    task.offered_to = Venue.RUNNER if engine.runner_wait_seconds and not call.plan.refs else Venue.CLOUD
    task.engine, task.created_at, task.due_at, task.give_up_at = engine, now, now, now + MAX_WAIT
    row = inputs.encode({field.attname: getattr(task, field.attname) for field in Task._meta.fields})
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO billing_task SELECT * FROM json_populate_record(NULL::billing_task, %s)",
            [row.decode()],
        )


def _make_room(task: Task) -> None:
    counted_at, total = _waiting_bytes.get(task.tenant_id, (float("-inf"), 0))
    if time.monotonic() - counted_at > RECOUNT_SECONDS:
        waiting = Task.objects.filter(
            engine__in=list(Engine.objects.values_list("pk", flat=True)),
            offered_to__in=Venue.values,
            tenant_id=task.tenant_id,
            due_at__isnull=False,
        )
        total = waiting.aggregate(sum=Sum(Greatest("input_bytes", Value(LEAST_BYTES)), default=0))["sum"]
        counted_at = time.monotonic()
    size = max(task.input_bytes, LEAST_BYTES)
    full = total + size > MAX_WAITING_BYTES
    _waiting_bytes[task.tenant_id] = counted_at, total if full else total + size
    if full:
        raise Refused(
            Reason.RATE_LIMITED,
            f"This tenant's waiting calls hold {MAX_WAITING_BYTES:,} bytes of input, which is the limit. "
            "Let some run, or cancel some.",
            retry_after_seconds=RECOUNT_SECONDS,
        )
