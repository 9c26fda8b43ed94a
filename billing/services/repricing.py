"""Correcting the requests that were charged an estimate because their model had no price."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
from django.utils import timezone

from billing import book, catalog, reports
from billing.ledger.rows import Row
from billing.models import AuditEvent
from billing.reports.filters import NO_PRICE
from providers.outcomes import Cost, Outcome, Status, Unpriced
from providers.prices import PriceHistory, PriceList
from providers.usage import Demand, Reading, Usage
from tenants.models import Tenant

MAX_CORRECTED = 5000
ROWS_AT_ONCE = 200
COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


class Repriced(NamedTuple):
    corrected: int
    left: int


def reprice(provider: str, model: str, *, actor: str) -> Repriced:
    """Book each request at today's price and the rate that it captured. The book corrects one only once."""
    filters = reports.Filters(provider=provider, model=model, unpriced=NO_PRICE)
    unpriced = reports.usage(None, filters, "tenant")
    tenants = Tenant.objects.filter(slug__in=[group.key[0] for group in unpriced.groups])
    every = (op for tenant in tenants for op in _corrections(tenant, filters, actor))
    corrections, corrected = islice(every, MAX_CORRECTED), 0
    while batch := list(islice(corrections, ROWS_AT_ONCE)):
        corrected += sum(isinstance(result, Row) for result in book.apply(batch))
    if corrected:
        AuditEvent.record(actor, "price.correct", f"{provider}/{model}", requests=corrected)
    return Repriced(corrected, unpriced.total.requests - corrected)


def _corrections(tenant: Tenant, filters: reports.Filters, actor: str) -> Iterator[book.Settle]:
    history, before = catalog.fresh().pricing.prices, None
    while True:
        page = reports.ledger_page(tenant, filters, before, ROWS_AT_ONCE)
        for row in page.rows:
            if outcome := _priced(row, history):
                yield book.Settle(tenant_id=tenant.pk, req_id=row.req_id, outcome=outcome, actor=actor)
        if not (before := page.next_before):
            return


def _priced(row: Row, history: PriceHistory) -> Outcome | None:
    """None unless the row holds all that its price depends on. A batch's row has only its lines' sum."""
    if row.usage_source in ("absent", "seen") or "batch" in row.endpoint or not row.price_stamp:
        return None
    usage = msgspec.convert({name: getattr(row, name) for name in COUNTS} | row.extra, Usage)

    def cost(prices: PriceList) -> Cost | Unpriced:
        reading = Reading(model=row.model, service_tier=row.service_tier, usage=[usage])
        return prices.cost(row.provider, reading, Demand(model=row.requested_model or row.model))

    # If the old prices cover what the row recorded, what they lacked is not in it: say, a part on another model.
    then, now = cost(history.at(row.price_stamp)), cost(history.current(timezone.now()))
    if isinstance(then, Cost) or not isinstance(now, Cost):
        return None
    return Outcome(
        status=Status(row.status), cost=now, usage=usage, usage_source=row.usage_source, detail=row.detail
    )
