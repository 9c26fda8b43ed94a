"""Corrections that a price or a file justifies. A request has only one, so none is made from a guess."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from enum import StrEnum

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from billing import book
from billing.book.charges import correcting_amount, cost_of
from billing.ledger.rows import Row
from billing.money import to_credits
from billing.reports.filters import NO_PRICE, Filters
from billing.reports.reconciliation.ours import Ours, Unsettled
from providers.outcomes import Cost, Item, Outcome, Status, total_usd
from providers.prices import PriceHistory, PriceList
from providers.prices.fields import REPORTED_COST
from providers.prices.pricelist import REPORTED
from providers.usage import Demand, Reading, Usage


class Ground(StrEnum):
    PRICE = "price"
    REQUEST_LINE = "request_line"
    DAY_TOTAL = "day_total"


# The tenant reads these on the correction.
_DETAILS = {
    Ground.PRICE: "Priced from its recorded usage, now that it has a price.",
    Ground.REQUEST_LINE: "Corrected to what the provider billed for this request.",
    Ground.DAY_TOTAL: "Lowered to what the provider's total for the day leaves for this request.",
}


class Repair(Struct):
    tenant_id: int
    req_id: str
    model: str
    started_at: datetime
    ground: Ground
    cost_usd: Decimal
    floor_credits: Decimal
    credits: Decimal
    amount: Decimal
    operation: bytes  # for the book, as JSON


def priceable(
    upstream: str, provider: str, model: str, history: PriceHistory, current: PriceList
) -> Iterator[Repair]:
    """Every unpriced row that has a price now. An empty name does not filter."""
    for unsettled in Ours(Filters(provider=provider, model=model, unpriced=NO_PRICE), upstream).in_doubt():
        if cost := cost_now(unsettled.row, history, current):
            yield repair(unsettled, Ground.PRICE, cost)


def repair(unsettled: Unsettled, ground: Ground, cost: Cost) -> Repair:
    tenant_id, row, refunded = unsettled
    assert row.credits_per_usd, "a floor has the rate that its reservation captured"
    outcome = Outcome(status=Status(row.status), cost=cost, detail=_DETAILS[ground])
    operation = (
        book.EndJob(tenant_id=tenant_id, req_id=row.req_id, outcome=outcome, job_id=row.job_id)
        if row.job_id
        else book.Settle(tenant_id=tenant_id, req_id=row.req_id, outcome=outcome)
    )
    operation.extra = row.extra
    credits = to_credits(total_usd(cost.items), row.credits_per_usd)
    amount = correcting_amount(row.credits, credits, refunded)
    request = (tenant_id, row.req_id, row.model, row.started_at)
    return Repair(
        *request, ground, cost_of(cost.items), row.credits, credits, amount, msgspec.json.encode(operation)
    )


def billed_cost(usd: Decimal) -> Cost:
    return Cost(items=[Item(REPORTED_COST, Decimal(1), usd)], pricing_snapshot=REPORTED)


def lacks_only_a_price(row: Row) -> bool:
    return row.unpriced_reason in NO_PRICE and row.usage_source in ("provider", "request", "caller")


def cost_now(row: Row, history: PriceHistory, current: PriceList) -> Cost | None:
    """The row's usage at the prices that it captured, and at today's where it had none."""
    # A batch's row has only the sum of its lines, and each line is priced by its own model and length.
    if not lacks_only_a_price(row) or "billed_lines" in row.extra or row.price_stamp is None:
        return None
    usage = Usage(
        input_tokens=row.input_tokens,
        output_tokens=row.output_tokens,
        cache_read_tokens=row.cache_read_tokens,
        cache_write_tokens=row.cache_write_tokens,
        reasoning_tokens=row.reasoning_tokens,
        units={unit: Decimal(quantity) for unit, quantity in row.extra.get("units", {}).items()},
        modifiers=row.extra.get("modifiers", {}),
    )
    reading = Reading(model=row.model, service_tier=row.service_tier, usage=[usage])
    asked = (row.provider, reading, Demand(model=row.requested_model or row.model))
    cost = current.cost(*asked)
    if not isinstance(cost, Cost):
        return None
    captured = history.at(row.price_stamp)
    if isinstance(captured.cost(*asked), Cost):
        return None  # what lacked a price is not on the row, such as a part that ran on another model

    tariff = captured.tariff(row.provider, row.model, row.requested_model)
    if tariff := tariff or captured.tariff(row.provider, row.requested_model):
        quoted = tariff.bill(usage, row.service_tier.lower(), usage.modifiers).items
        had = {item.unit: item.unit_usd for item in quoted}
        cost.items = [replace(item, unit_usd=had.get(item.unit, item.unit_usd)) for item in cost.items]
    return cost
