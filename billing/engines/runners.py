"""Runners: the operator's own machines. One gets a single go at a call, and is booked at $0."""

import random
from collections.abc import Sequence
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from msgspec.structs import replace

from billing import book, leases
from billing.book import Answer, EndAttempt, Reason, Refused
from billing.catalog import Catalog
from billing.engines import attempts, claims, inputs
from billing.engines.attempts import Attempt
from billing.engines.claims import Claim
from billing.models import AuditEvent, Engine, Runner, Task, TaskAttempt
from billing.money import plain, round_usd
from billing.services import keys
from billing.services.editing import invalid, locked
from billing.text import clean
from providers import endings
from providers.outcomes import Cost, Outcome, Status, total_usd
from tenants.models import ApiKey, Scope, Tenant

EVERY_TENANT = "*"
TRIES = 10  # on one engine in one request, while the calls that come up are refused


@transaction.atomic
def create_runner(
    *, actor: str, tenants: Sequence[str], engines: Sequence[str], **fields: Any
) -> tuple[ApiKey, str]:
    key, secret = keys.create_key(None, actor=actor, by_operator=True, scopes=[Scope.RUNNER.value], **fields)
    _grant(key, actor, tenants, engines)
    return key, secret


@transaction.atomic
def update_runner(
    key: ApiKey,
    *,
    actor: str,
    tenants: Sequence[str] | None = None,
    engines: Sequence[str] | None = None,
    **fields: Any,
) -> ApiKey:
    key = keys.update_key(locked(key), actor=actor, by_operator=True, **fields)
    _grant(key, actor, tenants, engines)
    return key


def runner_keys() -> QuerySet[ApiKey]:
    live = ApiKey.objects.filter(tenant=None, scopes=[Scope.RUNNER.value], revoked_at=None)
    return live.select_related("runner").prefetch_related("runner__tenants", "runner__engines")


def described(key: ApiKey) -> dict[str, Any]:
    """A runner's key, with what it may see."""
    shown = {name: getattr(key, name) for name in ("id", "name", "hint", "created_at", "expires_at")}
    if (runner := getattr(key, "runner", None)) is None:
        return shown | {"tenants": [], "engines": [], "seen_at": None}
    return shown | {
        "tenants": [EVERY_TENANT] if runner.all_tenants else [tenant.slug for tenant in runner.tenants.all()],
        "engines": [engine.name for engine in runner.engines.all() if not engine.retired_at],
        "seen_at": runner.seen_at,
    }


def claim(key: ApiKey) -> Attempt | None:
    """The next call that this runner may see, if one is waiting."""
    runner = Runner.objects.filter(pk=key.pk).first()
    engines = list(runner.engines.filter(retired_at=None)) if runner else []
    if not runner or not engines:
        raise Refused(
            Reason.SCOPE_NOT_ALLOWED, "This key lists no engine. Give it tenants and engines, under Runners."
        )
    only = None if runner.all_tenants else list(runner.tenants.values_list("pk", flat=True))
    claimer, found = leases.Claimer(runner.after_tenant_id), None
    for engine in random.sample(engines, len(engines)):
        if not engine.paused and (found := _claim_on(engine, key, claimer, only)):
            break
    Runner.objects.filter(pk=key.pk).update(seen_at=timezone.now(), after_tenant_id=claimer.after_tenant_id)
    return found


def keep_alive(key: ApiKey, task_id: str, token: str) -> None:
    """Renew a lease, though never past the engine's timeout."""
    task, attempt = _leased(key, task_id, token)
    now, timeout = leases.now(), task.engine.timeout_seconds
    if task.cancel_requested:
        book.apply_one(failure(task, attempts.RUNNER_FAILED, "It was canceled."))
    elif now > leases.after(attempt.started_at, timeout):
        book.apply_one(
            failure(task, attempts.RUNNER_FAILED, f"Its runner took over the engine's {timeout:g} s.")
        )
    elif leases.renew(Task.objects.filter(pk=task.pk), [token], leases.after(now, claims.LEASE_SECONDS)):
        Runner.objects.filter(pk=key.pk).update(seen_at=now)
        return
    raise _not_yours()


def complete(key: ApiKey, task_id: str, token: str, output: bytes, known: Catalog) -> None:
    """Take a reply in the provider's format. Its usage is booked, with what the provider would have billed."""
    task, attempt = _leased(key, task_id, token)
    task.engine.model = attempt.model
    call = inputs.call_for(task, task.engine, known)
    reader = call.plan.reader(200, inputs.HEADERS)
    reader.feed(output)
    reader.finish()
    if (reading := reader.reading).error:
        message = f"Its runner answered with an error ({clean(reading.error)})."
        book.apply_one(failure(task, attempts.RUNNER_FAILED, message))
        raise Refused(Reason.INVALID_REQUEST, "This output is an error, so the call goes to the cloud.")

    # A runner's ids and dollars are not the provider's, and nor are its model's prices.
    in_the_cloud = replace(reading, model="", service_tier="", reported_usd=None, created=[])
    quote = call.reservation(known).quote
    outcome = endings.outcome_of(Status.SUCCEEDED, in_the_cloud, quote, call.prices, call.target)
    saved = {"saved_usd": plain(round_usd(total_usd(outcome.cost.items)))} if outcome.cost else {}
    outcome = replace(outcome, cost=Cost(items=[]), model=reading.model, provider_request_id="")
    outcome.usage_source = "caller" if outcome.usage else "absent"
    ending = attempts.ending(task, outcome, "", Answer(output=output.decode()), None)
    ending.extra, ending.actor = saved, f"key:{key.pk}"
    if book.apply_one(ending).status != Status.SUCCEEDED:
        raise _not_yours()


def give_back(key: ApiKey, task_id: str, token: str, why: str) -> None:
    task, _ = _leased(key, task_id, token)
    book.apply_one(failure(task, attempts.RUNNER_FAILED, f"Its runner gave it back. {why}".strip()))


def failure(task: Task, error: str, message: str) -> EndAttempt:
    """The cloud takes over at once, even if this was the engine's only attempt."""
    status = Status.UNRESOLVED if error == attempts.LEASE_LAPSED else Status.PROVIDER_ERROR
    outcome = Outcome(status=status, cost=Cost(items=[]), detail=message)
    return attempts.ending(task, outcome, error, Answer(message=message), retry_seconds=0)


def _claim_on(engine: Engine, key: ApiKey, claimer: leases.Claimer, only: list[int] | None) -> Attempt | None:
    refused: list[int] = []
    for _ in range(TRIES):
        one = Claim(engine, runner_id=key.pk)
        one.take(claimer, 1, only=only, but=refused)
        if one.attempts or not one.taken:
            return next(iter(one.attempts), None)
        refused += one.refused_bytes
    return None


def _leased(key: ApiKey, task_id: str, token: str) -> tuple[Task, TaskAttempt]:
    """The book checks the token again, in the transaction that ends the attempt."""
    mine = TaskAttempt.objects.filter(
        task_id=task_id, runner_id=key.pk, ended_at=None, task__lease_token=token
    )
    if (attempt := mine.select_related("task__engine").defer("task__input", "task__output").first()) is None:
        raise _not_yours()
    return attempt.task, attempt


def _not_yours() -> Refused:
    return Refused(
        Reason.CONFLICT, "This lease has ended, so the call is no longer this runner's. Claim another."
    )


def _grant(key: ApiKey, actor: str, tenants: Sequence[str] | None, engines: Sequence[str] | None) -> None:
    runner, _ = Runner.objects.get_or_create(key=key)
    if tenants is not None:
        runner.all_tenants = list(tenants) == [EVERY_TENANT]
        runner.tenants.set(
            [] if runner.all_tenants else _named("tenants", Tenant.objects.all(), "slug", tenants)
        )
        runner.save(update_fields=["all_tenants"])
    if engines is not None:
        runner.engines.set(_named("engines", Engine.objects.filter(retired_at=None), "name", engines))
    if given := {name: names for name, names in (("tenants", tenants), ("engines", engines)) if names}:
        AuditEvent.record(actor, "runner.grant", key.pk, **given)


def _named(field: str, rows: QuerySet[Any], column: str, names: Sequence[str]) -> list[Any]:
    found = {getattr(row, column): row for row in rows.filter(**{f"{column}__in": map(clean, names)})}
    if not names:
        raise invalid(field, "List at least one: a runner sees only what its key lists.")
    if unknown := [clean(name) for name in names if name not in found]:
        raise invalid(field, f"There is no {field.removesuffix('s')} {unknown[0]}. Check the list.")
    return list(found.values())
