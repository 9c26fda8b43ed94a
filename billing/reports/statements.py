"""A tenant's month, by the UTC time at which rows were booked. Once the month is over, it never changes."""

from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from django.db.models import Q
from msgspec import Struct

from billing.ledger import store as ledger
from billing.ledger.rows import Kind
from billing.models import BookedMonth
from billing.money import ZERO
from billing.reports import exports, months
from billing.reports.months import CHARGE, FLOOR, Line
from billing.reports.rows import figures_json, jsonable
from tenants.models import Tenant

JOBS_LISTED = 100
# Each kind of line, in the order of a statement, with the name of its total.
SECTIONS: dict[str, str] = {
    Kind.TOP_UP: "added",
    CHARGE: "charges",
    FLOOR: "floors",
    Kind.CORRECTION: "corrections",
    Kind.REFUND: "refunds",
    Kind.ADJUSTMENT: "adjustments",
    Kind.EXPIRY: "expiries",
    Kind.REVERSAL: "reversals",
}


class PendingJob(Struct):
    req_id: str
    job_id: str
    model: str
    started_at: datetime
    hold: Decimal


class Summary(Struct, kw_only=True):
    month: str
    final: bool
    opening_balance: Decimal
    closing_balance: Decimal
    rows: int = 0
    first_seq: int | None = None
    last_seq: int | None = None
    digest: str = months.NO_ROWS_DIGEST


class Statement(Summary, kw_only=True):
    tenant: str
    since: datetime
    until: datetime  # the first moment that is left out
    totals: dict[str, Decimal]  # they add up to the closing balance less the opening one, as the lines do
    lines: list[Line]
    pending_settlement_rows: int  # jobs that had not ended when the month did
    pending_hold: Decimal
    pending_jobs: list[PendingJob]  # the oldest of them

    def json(self, sees_cost: bool) -> dict[str, Any]:
        return jsonable(self) | {"lines": [_line_json(line, sees_cost) for line in self.lines]}

    def table(self, format: str, sees_cost: bool) -> Iterator[bytes]:
        """The lines between the two balances, and then what was pending."""
        blank = dict.fromkeys(figures_json(Line("", "", "", "", "", False, self.since), sees_cost))
        shared = {"tenant": self.tenant, "month": self.month, **blank, "balance": None, "held": None}
        closing = {"balance": self.closing_balance, "rows": self.rows, "reference": self.digest}
        records = [
            {"kind": "opening_balance", "balance": self.opening_balance},
            *(_line_json(line, sees_cost) for line in self.lines),
            {"kind": "closing_balance" if self.final else "balance_so_far", **closing},
            {"kind": "pending", "rows": self.pending_settlement_rows, "held": self.pending_hold},
        ]
        return exports.table((shared | record for record in records), format)


def statement(tenant: Tenant, month: date) -> Statement:
    final = months.make_ready(month, tenant.pk)
    sums = months.latest(month).filter(tenant=tenant).first()
    order = list(SECTIONS)
    lines = sorted(
        months.lines_of(sums.lines) if sums and sums.month == month else [],
        key=lambda line: (order.index(line.kind), line.concerns, line.model, line.last_booked_at),
    )
    totals = dict.fromkeys(SECTIONS.values(), ZERO)
    for line in lines:
        totals[SECTIONS[line.kind]] += line.amount
    pending = sums.pending_seqs if sums else []
    return Statement(
        **_summary(month, final, sums),
        tenant=tenant.slug,
        since=months.start_of(month),
        until=months.start_of(months.shifted(month, 1)),
        totals=totals,
        lines=lines,
        pending_settlement_rows=len(pending),
        pending_hold=sums.pending_hold if sums else ZERO,
        pending_jobs=[
            PendingJob(row.req_id, row.job_id, row.model, row.started_at, row.hold or ZERO)
            for row in ledger.rows(tenant.pk, Q(seq__in=pending[:JOBS_LISTED]))
        ],
    )


def summaries(tenant: Tenant) -> list[Summary]:
    """Every month since the tenant began, newest first."""
    months.make_ready(this_month := months.current(), tenant.pk)
    booked = {sums.month: sums for sums in tenant.booked_months.defer("lines", "pending_seqs")}
    month = min([*booked, this_month, tenant.created_at.astimezone(UTC).date().replace(day=1)])
    found, sums = [], None
    while month <= this_month:
        sums = booked.get(month, sums)
        found.append(Summary(**_summary(month, month < this_month, sums)))
        month = months.shifted(month, 1)
    return found[::-1]


def rows(
    tenant: Tenant,
    summary: Summary,
    format: str,
    sees_cost: bool,
    progress: Callable[[int], object] = lambda rows: None,
) -> Iterator[bytes]:
    """Exactly the rows that a statement sums, and that its digest covers."""
    return exports.stretch(tenant, summary.first_seq or 0, summary.last_seq or 0, format, sees_cost, progress)


def _summary(month: date, final: bool, sums: BookedMonth | None) -> dict[str, Any]:
    """`sums` are of this month or, if it has no row, of the last that has."""
    balance = sums.closing_balance if sums else ZERO
    known = {
        "month": f"{month:%Y-%m}",
        "final": final,
        "opening_balance": balance,
        "closing_balance": balance,
    }
    if sums and sums.month == month:
        known |= {
            name: getattr(sums, name) for name in ("opening_balance", "first_seq", "last_seq", "digest")
        }
        known["rows"] = sums.last_seq - sums.first_seq + 1
    return known


def _line_json(line: Line, sees_cost: bool) -> dict[str, Any]:
    shown = figures_json(line, sees_cost)
    if sees_cost and line.kind in (CHARGE, FLOOR) and line.unpriced_rows == line.rows:
        shown["cost_usd"] = None
    return shown
