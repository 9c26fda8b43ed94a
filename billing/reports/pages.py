"""The rows behind a total, a page at a time."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from billing.ledger import store as ledger
from billing.ledger.rows import Row
from billing.reports import fold
from billing.reports.filters import Filters
from billing.reports.sums import Whereabouts, whereabouts
from providers.outcomes import Unpriced
from tenants.models import Tenant

LAST_SEQ = 2**63 - 1
NEARBY_ROWS = 2000  # a common value fills its page from these, with no need to ask where else it is
BATCH_ROWS = 500


class Page(Struct):
    rows: list[Row]
    next_before: int | None  # pass it as `before` for the older rows, if there are any


def ledger_page(tenant: Tenant, filters: Filters, before: int | None = None, limit: int = 50) -> Page:
    """Newest first. Rows that are booked meanwhile never shift a later page."""
    last = LAST_SEQ if before is None else max(0, min(before, LAST_SEQ) - 1)
    matches = f"seq <= {last:d} AND {_condition(tenant.pk, filters)}"

    def newest(where: str) -> list[Row]:
        return ledger.select(tenant.pk, f"{matches} AND {where}", newest_first=True, limit=limit + 1)

    if filters.q or filters.unpriced or filters == Filters(time_zone=filters.time_zone):
        rows = newest("true")  # an index of the ledger finds these
    else:
        nearby = (
            f"seq > (SELECT max(seq) FROM {ledger.table(tenant.pk)} WHERE seq <= {last:d}) - {NEARBY_ROWS}"
        )
        rows = newest(nearby)
        if len(rows) <= limit:
            place = _place(tenant.pk, filters)
            rows = []
            for span in reversed(place.ranges):
                if len(rows) <= limit and span[0] <= last:
                    rows += newest(Whereabouts([span], []).condition())
            if place.seqs:
                rows += newest(Whereabouts([], place.seqs).condition())
            rows.sort(key=lambda row: -row.seq)
    return Page(rows[:limit], rows[limit - 1].seq if len(rows) > limit else None)


def ledger_batches[T](tenant: Tenant, filters: Filters, work: Callable[[list[Row]], T]) -> Iterator[T]:
    """Some work's result for each batch of the matching rows that are booked by now, oldest first."""
    place = _place(tenant.pk, filters)
    ends = [*place.seqs[:1], *place.seqs[-1:], *(seq for span in place.ranges for seq in span)]
    within = f"seq BETWEEN {min(ends, default=1)} AND {max(ends, default=0)}"
    return ledger.stream(tenant.pk, f"{within} AND {_condition(tenant.pk, filters)}", BATCH_ROWS, work)


def _place(tenant_id: int, filters: Filters) -> Whereabouts:
    return whereabouts(tenant_id, filters).get(tenant_id, Whereabouts([], []))


def _condition(tenant_id: int, filters: Filters) -> str:
    conditions = [fold.condition(filters)]
    if filters.q:
        conditions.append(fold.search(filters.q))
    # A row that another stands in for is no longer unpriced, so the list matches the count that opened it.
    if filters.unpriced == (Unpriced.SETTLEMENT_PENDING,):
        conditions.append(
            f"seq IN (SELECT submit_seq FROM billing_reservation WHERE tenant_id = {tenant_id:d})"
        )
    elif filters.unpriced:
        conditions.append(
            f"""kind <> 'refund' AND NOT EXISTS (
                SELECT FROM {ledger.table(tenant_id)} later
                WHERE later.req_id = entry.req_id AND later.supersedes = entry.seq OFFSET 0
            )"""
        )
    return fold.every(conditions)
