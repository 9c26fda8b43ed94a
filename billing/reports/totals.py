"""Usage: what requests took and cost, in groups."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import accumulate
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from billing.money import CREDIT, USD, ZERO
from billing.reports import fold
from billing.reports.filters import NO_PRICE, Filters
from billing.reports.rows import figures_json
from billing.reports.sums import Question, Sums, sums
from providers.outcomes import Unpriced
from providers.prices import CATEGORIES, category
from tenants.models import ApiKey, Tenant

GROUPINGS = (
    "model",
    "provider",
    "upstream",
    "tenant",
    "key",
    "user",
    "tag",
    "day",
    "status",
    "kind",
    "venue",
)
PERCENTILES = (50, 90, 99)
ESTIMATES, REFUNDS = "estimates", "refunds"

_WHY_UNPRICED = {
    (Unpriced.SETTLEMENT_PENDING,): ("is pending settlement", "are pending settlement"),
    NO_PRICE: ("has no price", "have no price"),
    (Unpriced.OUTCOME_UNKNOWN,): ("has no known outcome", "have no known outcome"),
    (Unpriced.SETTLEMENT_TERMINAL,): ("is a job that ended with no cost", "are jobs that ended with no cost"),
}


class Totals(Struct, kw_only=True):
    requests: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cache_saved_usd: Decimal
    cache_saved_credits: Decimal
    runner_saved_usd: Decimal  # what providers would have billed for the work that runners did
    cost_usd: Decimal | None  # of the priced rows, if there is one
    credits: Decimal  # after refunds
    refunded_credits: Decimal
    unpriced_rows: int
    pending_settlement_rows: int  # unpriced until their jobs end
    no_price_rows: int  # unpriced until someone gives a price
    unpriced_by_reason: dict[str, int]
    floors: int
    floor_credits: Decimal
    exempt_cost_usd: Decimal  # the part of the cost that is the operator's own spend
    exempt_credits: Decimal
    percentiles_usd: dict[int, Decimal | None] = {}  # of one request's cost, where they were asked for

    @classmethod
    def of(cls, parts: Iterable[Mapping[str, Any]]) -> Totals:
        amounts: dict[str, Any] = {
            name: ZERO if name.endswith(("usd", "credits")) else 0 for name in fold.MEASURES
        }
        for part in parts:
            for name, amount in part.items():
                amounts[name] += amount
        reasons = {reason.value: amounts.pop(reason) for reason in Unpriced}
        if amounts["requests"] == sum(reasons.values()):
            amounts["cost_usd"] = None
        return cls(
            **amounts,
            unpriced_rows=sum(reasons.values()),
            pending_settlement_rows=reasons[Unpriced.SETTLEMENT_PENDING],
            no_price_rows=sum(reasons[reason] for reason in NO_PRICE),
            unpriced_by_reason={reason: count for reason, count in reasons.items() if count},
        )

    def notes(self) -> list[str]:
        """What the cost leaves out, and why."""
        if not (unpriced := self.unpriced_rows):
            return []
        notes = [
            f"{unpriced:,} unpriced {'request is' if unpriced == 1 else 'requests are'} left out of the cost."
        ]
        for reasons, (one, many) in _WHY_UNPRICED.items():
            if count := sum(self.unpriced_by_reason.get(reason, 0) for reason in reasons):
                notes.append(f"{count:,} of those {one if count == 1 else many}.")
        return notes

    def json(self, sees_cost: bool) -> dict[str, Any]:
        figures = asdict(self)
        figures |= {f"p{rank}_usd": cost for rank, cost in figures.pop("percentiles_usd").items()}
        return figures_json(figures, sees_cost)


class Group(Struct):
    key: tuple[str, ...]  # as a filter spells it
    label: str  # as a person would name its first part
    totals: Totals


class Usage(Struct):
    by: tuple[str, ...]
    groups: list[Group]
    total: Totals  # counts a request once, even if it has several tags
    omitted: int = 0  # groups past the limit, which the total still counts

    def json(self, sees_cost: bool) -> dict[str, Any]:
        results = [
            dict(zip(self.by, group.key, strict=True)) | {"label": group.label} | group.totals.json(sees_cost)
            for group in self.groups
        ]
        return {"results": results, "total": self.total.json(sees_cost), "next": None}


class Purchase(Struct):
    category: str
    cost_usd: Decimal | None  # estimates and refunds are no part of the provider's cost
    credits: Decimal

    def json(self, sees_cost: bool) -> dict[str, Any]:
        return figures_json(self, sees_cost)


def usage(
    tenant: Tenant | None,
    filters: Filters,
    by: str | Sequence[str] = "model",
    *,
    limit: int | None = None,
    percentiles: bool = False,
) -> Usage:
    """One tenant's usage, or everyone's. A limit keeps the values of the first grouping that were charged most."""
    by = (by,) if isinstance(by, str) else tuple(by)
    if not set(by) <= set(GROUPINGS):
        raise ValueError(f"Group by one of: {', '.join(GROUPINGS)}.")
    tenant_id = tenant and tenant.pk
    keys = ["tenant_id" if name == "tenant" else name for name in by]
    among, omitted = _leaders(tenant_id, filters, keys[0], limit) if by and limit else ([], 0)
    found = sums(Question(tenant_id, filters, keys, among=among))
    whole = sums(Question(tenant_id, filters, ())) if omitted or "tag" in by else found
    totals, total = {key: Totals.of([amounts]) for key, amounts in found.items()}, Totals.of(whole.values())
    if percentiles:
        costs = _costs(tenant_id, filters, keys)
        for key, group in totals.items():
            group.percentiles_usd = _nearest_ranks(costs[key])
        every = _costs(tenant_id, filters, []) if "tag" in by else costs
        total.percentiles_usd = _nearest_ranks(sum(every.values(), Counter()))

    groups = _named(by, totals) if by else []
    if "day" in by:
        groups.sort(key=lambda group: (group.key[by.index("day")], -group.totals.credits, group.key))
    else:
        groups.sort(key=lambda group: (-group.totals.credits, -group.totals.requests, group.key))
    return Usage(by, groups, total, omitted)


def purchases(tenant: Tenant | None, filters: Filters) -> list[Purchase]:
    """What the money bought. The credits add up to those of `usage`."""
    tenant_id = tenant and tenant.pk
    lines = {name: Purchase(name, ZERO, ZERO) for name in (*CATEGORIES, ESTIMATES)}
    for (unit,), amounts in sums(Question(tenant_id, filters, ["unit"], fold.ITEM_MEASURES)).items():
        line = lines[ESTIMATES if unit == fold.FLOOR_UNIT else category(unit)]
        line.cost_usd += amounts["cost_usd"]
        line.credits += amounts["credits"]
    bought = [
        Purchase(name, line.cost_usd.quantize(USD) if line.cost_usd else None, line.credits.quantize(CREDIT))
        for name, line in lines.items()
        if line.cost_usd or line.credits
    ]
    total = usage(tenant, filters, ()).total
    if bought:
        # Each charge was rounded up once, not item by item. The largest line takes the difference.
        charged = total.credits + total.refunded_credits
        max(bought, key=lambda line: line.credits).credits += charged - sum(line.credits for line in bought)
    return [*bought, Purchase(REFUNDS, None, -total.refunded_credits)] if total.refunded_credits else bought


def only(*names: str) -> dict[str, str]:
    """Fewer measures are quicker to add up."""
    return {name: fold.MEASURES[name] for name in names}


def _leaders(tenant_id: int | None, filters: Filters, key: str, limit: int) -> tuple[list[str], int]:
    ranked: Sums = sums(Question(tenant_id, filters, [key], only("credits", "requests")))
    if len(ranked) <= limit:
        return [], 0
    order = sorted(ranked, key=lambda group: (-ranked[group]["credits"], -ranked[group]["requests"], group))
    return [str(value) for (value,) in order[:limit]], len(order) - limit


def _named(by: tuple[str, ...], totals: dict[tuple[Any, ...], Totals]) -> list[Group]:
    slugs, labels = {}, {}
    if "tenant" in by:
        for tenant_id, slug, name in Tenant.objects.order_by().values_list("id", "slug", "name"):
            slugs[tenant_id], labels["tenant", slug] = slug, name
    if by[0] == "key":
        keys = ApiKey.objects.filter(id__in={key[0] for key in totals})
        labels |= {("key", key_id): name for key_id, name in keys.values_list("id", "name")}
    groups = []
    for parts, figures in totals.items():
        key = tuple(slugs[part] if name == "tenant" else part for name, part in zip(by, parts, strict=True))
        groups.append(Group(key, labels.get((by[0], key[0]), key[0]), figures))
    return groups


def _costs(
    tenant_id: int | None, filters: Filters, keys: list[str]
) -> dict[tuple[Any, ...], Counter[Decimal]]:
    """For each group, how many requests had each cost."""
    costs: dict[tuple[Any, ...], Counter[Decimal]] = defaultdict(Counter)
    for key, amounts in sums(Question(tenant_id, filters, [*keys, "cost_usd"], only("requests"))).items():
        if key[-1] is not None:
            costs[key[:-1]][key[-1]] = amounts["requests"]
    return costs


def _nearest_ranks(counts: Counter[Decimal]) -> dict[int, Decimal | None]:
    costs, priced = sorted(counts), counts.total()
    ranks = list(zip(costs, accumulate(counts[cost] for cost in costs), strict=True))
    return {p: next((cost for cost, rank in ranks if 100 * rank >= p * priced), None) for p in PERCENTILES}
