"""Engines. Each pins a model, since its timeout and its output limit were fitted to that model."""

import math
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from billing import alerts, leases
from billing.engines import inputs
from billing.models import AuditEvent, Engine
from billing.services.editing import assign, edit, invalid, locked, save_unique
from providers.models import Upstream

FITTED = ("max_output_tokens", "timeout_seconds")
EDITABLE = (
    *("name", "upstream", "model", "endpoint", *FITTED),
    *("attempts", "backoff_seconds", "deadline_seconds", "runner_wait_seconds", "pause_after"),
)


@transaction.atomic
def create_engine(*, actor: str, **fields: Any) -> Engine:
    engine = Engine()
    assign(engine, fields, EDITABLE)
    _check(engine)
    save_unique(engine, "name")
    AuditEvent.record(actor, "engine.create", engine.name, **fields)
    return engine


@transaction.atomic
def update_engine(engine: Engine, *, actor: str, **fields: Any) -> Engine:
    """Calls that are waiting run on the engine as it is when they are claimed."""
    engine = locked(engine)
    changes = edit(engine, fields, EDITABLE)
    if "name" in changes:
        raise invalid("name", "An engine keeps its name. Add another engine, and retire this one.")
    if "model" in changes and (missing := [name for name in FITTED if name not in fields]):
        again = f"This was fitted to {changes['model']['from']}. Give it again for {engine.model}."
        raise ValidationError(dict.fromkeys(missing, again))
    if changes:
        _check(engine)
        engine.save()
        AuditEvent.record(actor, "engine.update", engine.name, **changes)
    return engine


@transaction.atomic
def pause_engine(engine: Engine, *, actor: str, reason: str = "") -> Engine:
    """Its calls wait, and those in flight finish. With a reason it is pausing itself, and says so."""
    engine = locked(engine)
    if not engine.paused and not engine.retired_at:
        engine.paused_at, engine.pause_reason = leases.now(), reason
        engine.save()
        AuditEvent.record(actor, "engine.pause", engine.name, **({"reason": reason} if reason else {}))
        if reason:
            alerts.fire(alerts.Event.ENGINE_PAUSED, engine.name, engine=engine.name, reason=reason)
    return engine


@transaction.atomic
def resume_engine(engine: Engine, *, actor: str) -> Engine:
    engine = locked(engine)
    if engine.paused:
        _lift_pause(engine)
        AuditEvent.record(actor, "engine.resume", engine.name)
    return engine


@transaction.atomic
def retire_engine(engine: Engine, *, actor: str) -> Engine:
    """It takes no more calls. Those in flight finish, and workers fail those that wait."""
    engine = locked(engine)
    if not engine.retired_at:
        engine.retired_at, engine.runner_wait_seconds = leases.now(), 0
        _lift_pause(engine)
        AuditEvent.record(actor, "engine.retire", engine.name)
    return engine


def arithmetic(engine: Engine) -> str:
    """How long a call can take."""
    return (
        f"{engine.attempts} attempt{'s' * (engine.attempts > 1)} × {engine.timeout_seconds:.10g} s + "
        f"{_backoff_seconds(engine):.10g} s of back-off = {_longest_seconds(engine):.10g} s"
    )


def _lift_pause(engine: Engine) -> None:
    engine.paused_at, engine.pause_reason, engine.resumed_at = None, "", leases.now()
    engine.save()
    alerts.clear(alerts.Event.ENGINE_PAUSED, engine.name)


def _check(engine: Engine) -> None:
    for name in EDITABLE:
        if name.endswith("_seconds") and math.isnan(getattr(engine, name)):
            raise invalid(name, "Give a number of seconds.")
    upstream = Upstream.objects.filter(name=engine.upstream, retired_at=None).first()
    if upstream is None:
        raise invalid("upstream", "There is no such upstream. Add it first, or give the name of another.")
    served = inputs.endpoints_of(upstream.provider)
    if not served:
        raise invalid(
            "upstream", f"Calls to {upstream.provider} cannot be queued. Call it through the gateway."
        )
    if engine.endpoint and engine.endpoint not in served:
        raise invalid(
            "endpoint", f"{upstream.provider} does not serve this. Use one of: {', '.join(served)}."
        )

    if _longest_seconds(engine) > engine.deadline_seconds:
        raise invalid(
            "deadline_seconds",
            f"{arithmetic(engine)}, which exceeds the deadline of {engine.deadline_seconds:.10g} s. "
            "Raise the deadline, or lower the attempts or the timeout.",
        )


def _backoff_seconds(engine: Engine) -> float:
    return sum(engine.backoff_after(attempt) for attempt in range(1, engine.attempts))


def _longest_seconds(engine: Engine) -> float:
    return round(engine.attempts * engine.timeout_seconds + _backoff_seconds(engine), 6)
