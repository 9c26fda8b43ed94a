"""The operator's figures: what tenants were charged, against what providers charged us."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec
from django.db.models import Sum
from psycopg.sql import quote

from billing.catalog import DEFAULT_RATE
from billing.models import Lot
from billing.money import USD, ZERO, plain
from billing.reports.filters import Filters
from billing.reports.rows import Figures
from billing.reports.sums import Question, sums
from billing.reports.totals import only
from providers.outcomes import Unpriced
from tenants.models import Tenant

LIST_PRICE_USD = 1 / DEFAULT_RATE
VALUATION = (
    "A tenant's credits are valued at the average price of its paid top-ups, or at "
    f"${plain(LIST_PRICE_USD)} each if it has none. Margin leaves out the operator's own spend."
)
MEASURES = only("requests", "credits", "cost_usd", "exempt_credits", "exempt_cost_usd", *map(str, Unpriced))


class Margin(Figures):
    key: str  # a date or a slug
    label: str
    requests: int
    credits: Decimal  # these three are of outside tenants only
    revenue_usd: Decimal
    cost_usd: Decimal | None  # None if there are requests and none is priced
    margin_usd: Decimal | None
    margin_percent: Decimal | None  # of revenue
    unpriced_rows: int
    exempt_cost_usd: Decimal

    @classmethod
    def of(cls, key: str, label: str, parts: Iterable[tuple[Decimal, Mapping[str, Any]]]) -> Margin:
        """Each part is some sums, with what a credit of theirs is worth."""
        requests = unpriced = 0
        credits = revenue = cost = exempt_cost = ZERO
        for usd_per_credit, amounts in parts:
            charged = amounts["credits"] - amounts["exempt_credits"]
            requests += amounts["requests"]
            unpriced += sum([amounts[reason] for reason in _REASONS])
            credits, revenue = credits + charged, revenue + charged * usd_per_credit
            cost, exempt_cost = cost + amounts["cost_usd"], exempt_cost + amounts["exempt_cost_usd"]
        revenue, cost = revenue.quantize(USD), cost - exempt_cost
        return cls.on(key, label, requests, credits, revenue, cost, unpriced, exempt_cost)

    @classmethod
    def on(
        cls,
        key: str,
        label: str,
        requests: int,
        credits: Decimal,
        revenue: Decimal,
        cost: Decimal,
        unpriced: int,
        exempt_cost: Decimal,
    ) -> Margin:
        if requests and requests == unpriced and not cost:
            return cls(key, label, requests, credits, revenue, None, None, None, unpriced, exempt_cost)
        percent = (100 * (revenue - cost) / revenue).quantize(Decimal("0.1")) if revenue > 0 else None
        return cls(
            key, label, requests, credits, revenue, cost, revenue - cost, percent, unpriced, exempt_cost
        )


_REASONS = [reason.value for reason in Unpriced]


class Margins(Figures):
    total: Margin
    by_day: list[Margin]
    valuation: str = VALUATION


def margins(filters: Filters) -> Margins:
    prices = credit_prices()
    price_of_tenant = f"({quote(msgspec.json.encode(prices).decode())}::jsonb ->> tenant_id::text)"
    days = defaultdict(list)
    for (day, price), amounts in sums(Question(None, filters, ["day", price_of_tenant], MEASURES)).items():
        days[day].append((Decimal(price or LIST_PRICE_USD), amounts))
    return Margins(
        total=Margin.of("", "Total", chain(*days.values())),
        by_day=[Margin.of(day, day, days[day]) for day in sorted(days)],
    )


def tenant_margins(filters: Filters) -> list[Margin]:
    """Those charged most come first."""
    prices, found = credit_prices(), sums(Question(None, filters, ["tenant_id"], MEASURES))
    tenants = [
        Margin.of(slug, name, [(prices[pk], found[pk,])])
        for pk, slug, name in Tenant.objects.values_list("id", "slug", "name")
        if (pk,) in found
    ]
    return sorted(tenants, key=lambda margin: -margin.credits)


def credit_prices() -> dict[int, Decimal]:
    """What a credit is worth in dollars, by tenant."""
    paid = Lot.objects.filter(paid_usd__gt=0, rolled_from=None, reversed_at=None)
    lots = paid.values_list("tenant_id").annotate(Sum("paid_usd"), Sum("credits"))
    prices = {tenant_id: (usd / credits).quantize(USD * USD) for tenant_id, usd, credits in lots}
    return defaultdict(lambda: LIST_PRICE_USD, prices)
