"""What the operator should look at: one answer for the status call and the admin's home page."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from decimal import Decimal
from operator import itemgetter
from typing import Any

from django.db.models import F, Max, Q, Sum
from django.utils import timezone

from billing.book import Reason, reaper
from billing.models import Account, Engine, Heartbeat, ParkedOperation, Tally
from billing.money import ZERO
from billing.reports.filters import NO_PRICE, Filters
from billing.reports.rows import Figures
from billing.reports.standing import BURN_DAYS, daily, days_left, recent_charges
from billing.reports.sums import Question, sums
from billing.reports.totals import only
from providers.models import PriceOverride
from providers.outcomes import Status, Unpriced
from tenants.models import Tenant

RECENT_DAYS = 7
NEAR_ZERO_DAYS = 3
MAX_LISTED = 100

Listing = list[dict[str, Any]]


class Attention(Figures):
    unpriced_models: Listing  # provider, model, reason, rows, refusals
    stranded_holds: Listing  # tenant, req_id, hold, started_at, deadline
    tenants_near_zero: Listing  # tenant, name, available, days_left
    paused_engines: Listing  # engine, since, reason
    parked_operations: int
    spooled_operations: int
    pending_settlement_rows: int
    # The rest are of the last `recent_days`.
    refusals: Listing  # reason, count, last_at
    floors: Listing  # upstream, reason, rows, credits
    unknown_usage: Listing  # field, model, count, last_at
    upstream_faults: Listing  # fault, upstream, count, last_at
    abandoned_jobs: int
    recent_days: int = RECENT_DAYS


def attention() -> Attention:
    now, recent = timezone.now(), Filters.last_days(RECENT_DAYS)
    every_reason = tuple(Unpriced)
    unpriced = _unpriced_rows()
    floors, abandoned = _floors(Filters(since=recent.since, unpriced=every_reason))
    living = Heartbeat.objects.filter(seen_at__gt=now - reaper.SILENCE)
    return Attention(
        unpriced_models=_unpriced_models(unpriced, now),
        stranded_holds=_stranded_holds(now),
        tenants_near_zero=_tenants_near_zero(),
        paused_engines=[
            {"engine": engine.name, "since": engine.paused_at, "reason": engine.pause_reason}
            for engine in Engine.objects.exclude(paused_at=None)
        ],
        parked_operations=ParkedOperation.objects.count(),
        spooled_operations=_spooled(dict(living.filter(spooled__gt=0).values_list("process_id", "spooled"))),
        pending_settlement_rows=sum(
            rows for key, rows in unpriced.items() if key[0] == Unpriced.SETTLEMENT_PENDING
        ),
        refusals=_tallies(Tally.Kind.REFUSAL, now, reason="name"),
        floors=floors,
        unknown_usage=_tallies(Tally.Kind.UNKNOWN_USAGE, now, field="name", model="subject"),
        upstream_faults=_tallies(Tally.Kind.UPSTREAM_FAULT, now, fault="name", upstream="subject"),
        abandoned_jobs=abandoned,
    )


def unpriced_models(now: datetime) -> Listing:
    return _unpriced_models(_unpriced_rows(), now)


def _unpriced_rows() -> dict[tuple[Any, ...], int]:
    by = ["unpriced_reason", "provider", "model"]
    found = sums(Question(None, Filters(unpriced=tuple(Unpriced)), by, only("requests")))
    return {key: amounts["requests"] for key, amounts in found.items()}


def _tallies(kind: str, now: datetime, where: Q | None = None, **names: str) -> Listing:
    tallies = Tally.objects.filter(where or Q(), kind=kind, day__gt=now.date() - timedelta(days=RECENT_DAYS))
    counted = tallies.values_list(*names.values()).annotate(n=Sum("count"), at=Max("last_at")).order_by("-n")
    return [dict(zip([*names, "count", "last_at"], tally, strict=True)) for tally in counted[:MAX_LISTED]]


def _unpriced_models(rows: dict[tuple[Any, ...], int], now: datetime) -> Listing:
    """Rows stay here until they are corrected, and refusals until the model is given a price."""
    models = {
        key: {"provider": key[1], "model": key[2], "reason": key[0], "rows": count, "refusals": 0}
        for key, count in rows.items()
        if key[0] in NO_PRICE
    }
    refusals = _tallies(
        Tally.Kind.REFUSAL, now, Q(name=Reason.MODEL_UNPRICED.value) & ~Q(subject=""), model="subject"
    )
    refused = {tuple(tally["model"].split("/", 1)): tally for tally in refusals if "/" in tally["model"]}
    overrides = PriceOverride.objects.filter(model__in=[model for _, model in refused])
    for provider, model, created_at in overrides.values_list("provider", "model", "created_at"):
        for key in [key for key in refused if key[1] == model and provider in ("", key[0])]:
            if created_at > refused[key]["last_at"]:
                del refused[key]
    for (provider, model), tally in refused.items():
        reason = Unpriced.MODEL_UNKNOWN.value
        blank = {"provider": provider, "model": model, "reason": reason, "rows": 0}
        models.setdefault((reason, provider, model), blank)["refusals"] = tally["count"]
    return sorted(models.values(), key=lambda model: -model["rows"] - model["refusals"])[:MAX_LISTED]


def _floors(filters: Filters) -> tuple[Listing, int]:
    """The floors that still stand, and how many of them are abandoned jobs."""
    rows, credits, abandoned = Counter[tuple[str, str]](), defaultdict[tuple[str, str], Decimal](Decimal), 0
    question = Question(
        None, filters, ["upstream", "unpriced_reason", "status"], only("floors", "floor_credits")
    )
    for (upstream, reason, status), amounts in sums(question).items():
        rows[upstream, reason] += amounts["floors"]
        credits[upstream, reason] += amounts["floor_credits"]
        abandoned += amounts["floors"] if status == Status.ABANDONED else 0
    floors = [
        {"upstream": key[0], "reason": key[1], "rows": count, "credits": credits[key]}
        for key, count in rows.most_common(MAX_LISTED)
    ]
    return floors, abandoned


def _stranded_holds(now: datetime) -> Listing:
    """Holds that wait for the reaper. One that stays here means that no worker is running."""
    holds = reaper.stranded(now).order_by("started_at")
    names = ("tenant", "req_id", "hold", "started_at", "deadline")
    return [
        dict(zip(names, hold, strict=True))
        for hold in holds.values_list("tenant__slug", *names[1:])[:MAX_LISTED]
    ]


def _spooled(by_process: dict[str, int]) -> int:
    # The processes of one host share a spool, and each reports the whole of it.
    by_host = {
        process_id.partition(":")[0]: n for process_id, n in sorted(by_process.items(), key=itemgetter(1))
    }
    return sum(by_host.values())


def _tenants_near_zero() -> Listing:
    """Outside tenants that spent in the last week and, at that pace, have under three days left."""
    charges = recent_charges(None, Filters.last_days(BURN_DAYS))
    accounts = Account.objects.filter(tenant__operator_exempt=False, tenant__state=Tenant.State.ACTIVE)
    near = []
    for tenant_id, slug, name, available in accounts.values_list(
        "tenant_id", "tenant__slug", "tenant__name", F("balance") - F("held")
    ):
        charged = charges.get(tenant_id)
        if available >= max(NEAR_ZERO_DAYS * charged.credits if charged else ZERO, ZERO):
            continue  # as for most: even the whole week's charges in one day would leave it enough
        days = days_left(available, daily(*charged)) if charged else None
        if available < 0 or (days is not None and days < NEAR_ZERO_DAYS):
            near.append({"tenant": slug, "name": name, "available": available, "days_left": days or ZERO})
    return sorted(near, key=lambda tenant: (tenant["days_left"], tenant["available"]))[:MAX_LISTED]
