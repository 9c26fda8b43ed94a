"""Sums a tenant's rows by the UTC month in which they were booked, for statements and the close.

A worker keeps the sums near the ledger, and a reader adds the rest. The same rows give the same sums however
they are batched, so nobody takes a lock: whoever has come further wins.
"""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from hashlib import sha256
from typing import Any

import msgspec
from dateutil.relativedelta import relativedelta
from django.db import connection
from django.db.models import F, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce, Now
from django.forms import model_to_dict
from msgspec import Struct

from billing.book import Reason, Refused, clock, sealing
from billing.ledger import store as ledger
from billing.ledger.rows import Basis, Kind, Row
from billing.models import Account, BookedMonth
from billing.money import ZERO, plain
from billing.reports.rows import timestamp

NO_ROWS_DIGEST = "0" * 64
ROWS_AT_ONCE = 5000
MAX_ROWS_BEHIND = 2000
MAX_TIME_BEHIND = timedelta(minutes=1)
TENANTS_A_TICK = 200

# What a summed row needs.
COLUMNS = (
    *("seq", "kind", "req_id", "supersedes", "ts", "started_at", "reference", "exempt", "model"),
    *("cost_usd", "unpriced_reason", "basis", "hold", "amount", "balance_after", "extra"),
)
CHARGE, FLOOR = "charge", "floor"  # the kinds of line for calls and settlements; other rows keep their own


class Line(Struct, gc=False):
    """Rows that are alike."""

    kind: str
    model: str
    source: str  # of a top-up
    reference: str  # of a top-up, adjustment, expiry or reversal
    concerns: str  # the earlier month, if any, of the charge that it corrects or refunds
    exempt: bool
    last_booked_at: datetime
    rows: int = 0
    unpriced_rows: int = 0  # and not corrected within the month
    amount: Decimal = ZERO
    cost_usd: Decimal = ZERO
    paid_usd: Decimal = ZERO

    @property
    def of_requests(self) -> bool:
        return self.kind in (CHARGE, FLOOR, Kind.CORRECTION, Kind.REFUND)


lines_of = msgspec.json.Decoder(list[Line]).decode


def parse(text: str) -> date:
    if not (found := re.fullmatch(r"(2[0-9]{3})-(0[1-9]|1[0-2])", text)):
        raise Refused(Reason.INVALID_REQUEST, "Write the month as 2027-01.")
    return date(int(found[1]), int(found[2]), 1)


def current() -> date:
    return clock.now().astimezone(UTC).date().replace(day=1)


def shifted(month: date, by: int) -> date:
    return month + relativedelta(months=by)


def start_of(month: date) -> datetime:
    return datetime.combine(month, time(), UTC)


def make_ready(month: date, tenant_id: int | None = None) -> bool:
    """Sum all that a month has, for one tenant or all. Returns whether it is over, and so will never change."""
    this_month = current()
    if month > this_month:
        raise Refused(Reason.NOT_FOUND, f"That month has not begun. Ask for {this_month:%Y-%m} or earlier.")
    sealing.seal(start_of(min(shifted(month, 1), this_month)), tenant_id)
    behind = _behind().filter(Q(month=None) | Q(month__lte=month))
    _catch_up(behind if tenant_id is None else behind.filter(pk=tenant_id))
    return month < this_month


def latest(month: date = date.max) -> QuerySet[BookedMonth]:
    """Each tenant's sums of this month or, where it booked nothing, of the last in which it did."""
    return BookedMonth.objects.filter(month__lte=month).order_by("tenant_id", "-month").distinct("tenant_id")


def advanced(tenant_id: int, sums: BookedMonth | None, last_seq: int) -> list[BookedMonth]:
    """Carry a tenant's sums on to a later row. Returns their month and any that follow it."""
    summer = Summer(tenant_id, sums)
    for first in range(summer.sums.last_seq + 1, last_seq + 1, ROWS_AT_ONCE):
        stretch = f"seq BETWEEN {first} AND {min(last_seq, first + ROWS_AT_ONCE - 1)}"
        summer.take(ledger.select(tenant_id, stretch, limit=ROWS_AT_ONCE, columns=COLUMNS))
    return summer.finish()


def tick() -> None:
    stale = Q(summed_at=None) | Q(summed_at__lt=Now() - MAX_TIME_BEHIND)
    due = _behind().filter(stale | Q(behind__gt=MAX_ROWS_BEHIND))
    _catch_up(due.order_by("-behind")[:TENANTS_A_TICK])


def _behind() -> QuerySet[Any]:
    newest = BookedMonth.objects.filter(tenant_id=OuterRef("pk")).order_by("-month")
    return Account.objects.annotate(
        behind=F("seq") - Coalesce(Subquery(newest.values("last_seq")[:1]), 0),
        **{name: Subquery(newest.values(name)[:1]) for name in ("month", "summed_at")},
    ).filter(behind__gt=0)


def _catch_up(accounts: QuerySet[Any]) -> None:
    reach = dict(accounts.values_list("pk", "seq"))
    known = {sums.tenant_id: sums for sums in latest().filter(tenant_id__in=reach)}
    for tenant_id, last in reach.items():
        _save(advanced(tenant_id, known.get(tenant_id), last))


def _save(months: list[BookedMonth]) -> None:
    names = [
        str(field.column)
        for field in BookedMonth._meta.concrete_fields
        if field.editable and not field.primary_key
    ]
    with connection.cursor() as cursor:
        # All of a tenant's months commit together, so that one which has a successor is complete.
        cursor.execute(
            f"""
            INSERT INTO billing_bookedmonth AS kept ({", ".join(names)}, summed_at)
            VALUES {", ".join([f"({'%s, ' * len(names)}now())"] * len(months))}
            ON CONFLICT (tenant_id, month) DO UPDATE
            SET {", ".join(f"{name} = excluded.{name}" for name in [*names, "summed_at"])}
            WHERE kept.last_seq < excluded.last_seq
            """,
            [getattr(sums, name) for sums in months for name in names],
        )


class Summer:
    """Takes a tenant's rows in order, from where some earlier sums stop."""

    def __init__(self, tenant_id: int, earlier: BookedMonth | None = None) -> None:
        self.tenant_id, self._finished = tenant_id, list[BookedMonth]()
        self.sums = earlier or BookedMonth(
            month=date.min, last_seq=0, closing_balance=ZERO, lines="[]", pending_hold=ZERO, exempt=False
        )
        self._ends_at = start_of(shifted(self.sums.month, 1))
        self._pending = set(self.sums.pending_seqs or ())
        self._lines = {
            (one.kind, one.model, one.source, one.reference, one.concerns, one.exempt, one.amount > 0): one
            for one in lines_of(self.sums.lines)
        }

    def take(self, rows: list[Row]) -> None:
        revised = [row.req_id for row in rows if row.kind in (Kind.CORRECTION, Kind.REFUND)]
        of_revised = Q(req_id__in=revised, kind__in=[Kind.CALL, Kind.SETTLEMENT])
        charges = {row.req_id: row for row in ledger.rows(self.tenant_id, of_revised)} if revised else {}
        for row in rows:
            if row.ts >= self._ends_at:
                self._begin_month(row)
            sums, kind = self.sums, row.kind
            sums.last_seq, sums.closing_balance = row.seq, row.balance_after
            sums.digest = sha256(
                f"{sums.digest},{row.seq},{timestamp(row.ts)},{kind!s},{row.req_id},{row.model},"
                f"{plain(row.amount)},{plain(row.balance_after)}".encode()
            ).hexdigest()
            if kind is Kind.CALL or kind is Kind.SETTLEMENT:
                self._charge(row)
            elif kind is Kind.SUBMIT:
                self._pending.add(row.seq)
                sums.pending_hold += row.hold or ZERO
            elif kind is Kind.CORRECTION or kind is Kind.REFUND:
                self._revise(row, charges.get(row.req_id, row))
            else:
                source = row.extra.get("source", "")
                line = self._add(row, (kind.value, "", source, row.reference, "", False, row.amount > 0))
                line.paid_usd += Decimal(row.extra.get("paid_usd", 0))

    def finish(self) -> list[BookedMonth]:
        """The months that were touched, oldest first."""
        self.sums.lines = msgspec.json.encode(list(self._lines.values())).decode()
        self.sums.pending_seqs = sorted(self._pending)
        return [*self._finished, self.sums] if self.sums.last_seq else []

    def _begin_month(self, row: Row) -> None:
        self._finished, before = self.finish(), self.sums
        self.sums = BookedMonth(
            tenant_id=self.tenant_id,
            month=row.ts.astimezone(UTC).date().replace(day=1),
            first_seq=row.seq,
            opening_balance=before.closing_balance,
            digest=NO_ROWS_DIGEST,
            pending_hold=before.pending_hold,
            exempt=before.exempt,
        )
        self._ends_at, self._lines = start_of(shifted(self.sums.month, 1)), {}

    def _charge(self, row: Row) -> None:
        self._add(row, _key_of_charge(row))
        self.sums.exempt = row.exempt
        if row.supersedes in self._pending:
            self._pending.remove(row.supersedes)
            self.sums.pending_hold -= row.hold or ZERO

    def _revise(self, row: Row, charge: Row) -> None:
        concerns = timestamp(charge.ts)[:7] if charge.seq < self.sums.first_seq else ""
        self._add(row, (row.kind.value, row.model, "", "", concerns, row.exempt, row.amount > 0))
        corrected = row.kind is Kind.CORRECTION and not concerns and charge.unpriced_reason
        if corrected and (line := self._lines.get(_key_of_charge(charge))):
            line.unpriced_rows -= 1

    def _add(self, row: Row, key: tuple[str, str, str, str, str, bool, bool]) -> Line:
        """The key's last part keeps rows that give credits apart from rows that take them."""
        if (line := self._lines.get(key)) is None:
            line = self._lines[key] = Line(*key[:-1], row.ts)
        line.rows += 1
        line.amount += row.amount
        line.last_booked_at = row.ts
        if row.cost_usd:
            line.cost_usd += row.cost_usd
        elif row.unpriced_reason:
            line.unpriced_rows += 1
        return line


def _key_of_charge(row: Row) -> tuple[str, str, str, str, str, bool, bool]:
    return FLOOR if row.basis is Basis.FLOOR else CHARGE, row.model, "", "", "", row.exempt, False


class MonthsAgree:
    """A check for `tollbook verify`."""

    columns = COLUMNS

    def __init__(self, account: Account) -> None:
        self.kept = {sums.month: sums for sums in BookedMonth.objects.filter(tenant_id=account.tenant_id)}
        self.last_seq = max((sums.last_seq for sums in self.kept.values()), default=0)
        self.summer = Summer(account.tenant_id)

    def see(self, rows: list[Row]) -> Iterator[str]:
        self.summer.take([row for row in rows if row.seq <= self.last_seq])
        yield from ()

    def finish(self) -> Iterator[str]:
        fresh = {sums.month: sums for sums in self.summer.finish()}
        for month in sorted({*self.kept, *fresh}):
            if _comparable(self.kept.get(month)) != _comparable(fresh.get(month)):
                yield f"the statement of {month:%Y-%m} differs from its rows"


def _comparable(sums: BookedMonth | None) -> dict[str, Any] | None:
    return model_to_dict(sums, exclude=["id"]) | {"lines": lines_of(sums.lines)} if sums else None
