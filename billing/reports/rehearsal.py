"""What a rate would have charged, before anyone has to pay it."""

from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from functools import cache, partial
from typing import Any

from django.utils import timezone

from billing.catalog import Rates
from billing.models import Account, Rate
from billing.money import CREDIT, ZERO
from billing.reports.filters import Filters
from billing.reports.margins import MEASURES, VALUATION, Margin, credit_prices
from billing.reports.rows import Figures
from billing.reports.standing import daily, days_left, recent_charges
from billing.reports.sums import Question, sums

REPLAYED_DAYS = 30
_PROPOSED = Decimal(-1)  # no real rate is negative, so this tells where the proposed one would win
_CHARGES = ("credits", "exempt_credits")

Amounts = dict[str, Any]
Parts = list[tuple[Decimal, Amounts]]


class Replay(Figures):
    tenant: str
    name: str
    old_credits: Decimal  # as charged
    new_credits: Decimal
    cost_usd: Decimal | None
    old_margin_usd: Decimal | None
    new_margin_usd: Decimal | None
    available: Decimal | None = None
    old_days_left: Decimal | None = None
    new_days_left: Decimal | None = None
    runs_out_sooner: bool = False


class Rehearsal(Figures):
    since: datetime | None
    tenants: list[Replay]  # those whose charges would rise most come first
    total: Replay
    valuation: str = VALUATION


def rehearse(proposed: Rate) -> Rehearsal:
    """Replay the last 30 days with an unsaved rate. Requests that a more specific rate covers stay as they were."""
    filters = Filters.last_days(REPLAYED_DAYS)
    at = timezone.now()
    if isinstance(proposed.effective_at, datetime):
        at = max(at, proposed.effective_at)
    scope = {"tenant_id": proposed.tenant_id, "provider": proposed.provider, "model": proposed.model}
    stand_in = Rate(pk=2**63, credits_per_usd=_PROPOSED, effective_at=at, **scope)
    every = [*Rate.objects.all(), stand_in]
    rates, prices = Rates(every), credit_prices()

    with_own_rates = {rate.tenant_id for rate in every}
    in_force = cache(partial(rates.in_force, at=at))

    old: dict[int, Amounts] = {}
    rises: dict[int, Amounts] = defaultdict(lambda: dict.fromkeys(_CHARGES, ZERO))
    # Telling requests apart by provider or model multiplies the work, so do it only if some rate does.
    by = [
        "tenant_id",
        "provider" if any(rate.provider for rate in every) else "''::text",
        "requested_model" if any(rate.model for rate in every) else "''::text",
        "credits_per_usd",
    ]
    for (tenant_id, provider, model, rate), amounts in sums(
        Question(proposed.tenant_id, filters, by, MEASURES)
    ).items():
        if in_force(tenant_id if tenant_id in with_own_rates else 0, provider, model) == _PROPOSED:
            for name in filter(amounts.get, _CHARGES):
                charged = amounts[name]
                rises[tenant_id][name] += (charged * proposed.credits_per_usd / rate).quantize(
                    CREDIT
                ) - charged
        if (so_far := old.setdefault(tenant_id, amounts)) is not amounts:
            for name in filter(amounts.get, amounts):
                so_far[name] += amounts[name]
    before = {pk: (prices[pk], amounts) for pk, amounts in old.items()}
    after = {
        pk: (prices[pk], amounts | {name: amounts[name] + rise for name, rise in rises[pk].items()})
        for pk, amounts in old.items()
    }

    charges, replays = recent_charges(proposed.tenant_id, filters), []
    accounts = Account.objects.order_by("tenant__slug")
    for tenant_id, slug, name, exempt, balance, held in accounts.values_list(
        "tenant_id", "tenant__slug", "tenant__name", "tenant__operator_exempt", "balance", "held"
    ):
        if tenant_id not in old:
            continue
        replay = _replay(slug, name, [before[tenant_id]], [after[tenant_id]])
        replay.available = balance - held
        if not exempt and tenant_id in charges:
            since = charges[tenant_id].since
            replay.old_days_left = days_left(replay.available, daily(replay.old_credits, since))
            replay.new_days_left = days_left(replay.available, daily(replay.new_credits, since))
            replay.runs_out_sooner = replay.available > 0 and replay.new_credits > replay.old_credits
        replays.append(replay)
    replays.sort(key=lambda replay: replay.old_credits - replay.new_credits)
    return Rehearsal(filters.since, replays, _replay("", "Total", [*before.values()], [*after.values()]))


def _replay(slug: str, name: str, old: Parts, new: Parts) -> Replay:
    before, after = Margin.of(slug, name, old), Margin.of(slug, name, new)
    old_credits, new_credits = (sum((amounts["credits"] for _, amounts in side), ZERO) for side in (old, new))
    return Replay(slug, name, old_credits, new_credits, before.cost_usd, before.margin_usd, after.margin_usd)
