"""Lots that lapse and allowances that renew.

Both are booked before anything else touches a due account, so there is never a moment when expired
credits can be reserved, nor a gap between one allowance and the next.
"""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta
from django.db.models import Sum

from billing.book.lots import lot_terms, shares_of
from billing.book.state import Account, Books
from billing.ledger.rows import Kind, Row
from billing.models import Allowance, Lot, Reservation
from billing.money import ZERO, plain
from tenants.models import Tenant

PERIODS = {"day": relativedelta(days=1), "week": relativedelta(days=7), "month": relativedelta(months=1)}
LONGEST_DAYS = {"day": 1, "week": 7, "month": 31}
INSTANT = timedelta(microseconds=1)


def tend(account: Account, books: Books) -> None:
    if account.due_at is None or account.due_at > books.now:
        return
    allowances = list(
        Allowance.objects.filter(tenant_id=account.tenant_id, ended_at=None).select_related("tenant")
    )
    # Periods that were missed altogether are still granted, and lapse, one by one.
    while due := [a for a in allowances if a.granted_until is None or a.granted_until <= books.now]:
        _renew(min(due, key=lambda allowance: allowance.granted_until or books.now), account, books)
    for lot, unheld in _expired(account, books, books.now):
        _lapse(account, books, lot, unheld)

    expiries = [lot.expires_at for lot in books.lots(account) if lot.expires_at]
    renewals = [allowance.granted_until for allowance in allowances if allowance.granted_until]
    account.due_at = min((moment for moment in expiries + renewals if moment > books.now), default=None)
    account.lapsing_before = max((moment for moment in expiries if moment <= books.now), default=None)
    books.changes.accounts[account.tenant_id] = account


def period_end(allowance: Allowance, moment: datetime) -> datetime:
    """The first start of a period after a moment. An anchor on the 31st falls on a shorter month's last day."""
    anchor = allowance.anchor.astimezone(ZoneInfo(allowance.tenant.time_zone))
    days = (moment - anchor).days
    periods = days // LONGEST_DAYS[allowance.period] - 1 - max(0, -days) // 300  # safely too few
    while (end := (anchor + periods * PERIODS[allowance.period]).astimezone(UTC)) <= moment:
        periods += 1
    return end


def _renew(allowance: Allowance, account: Account, books: Books) -> None:
    start = allowance.granted_until or books.now
    # If the tenant's time zone has changed, its calendar may start this same period again a little later.
    slack = timedelta(days=LONGEST_DAYS[allowance.period] / 2 if allowance.granted_until else 0)
    end = allowance.granted_until = period_end(allowance, start + slack)
    allowance.save(update_fields=["granted_until"])
    if allowance.tenant.state == Tenant.State.CLOSED:
        return
    room = allowance.rollover_cap
    for lot, unheld in _expired(account, books, start):
        if lot.allowance_id == allowance.pk and lot.expires_at == start:
            rolled = min(room, unheld)
            room -= rolled
            _lapse(account, books, lot, unheld - rolled, rolled, end)
    terms = lot_terms(Lot.Source.ALLOWANCE, allowance.paid_usd, allowance.priority, end)
    row = Row(
        kind=Kind.TOP_UP,
        req_id=f"allowance_{allowance.pk}_{end:%Y%m%dT%H%M%S}",
        ts=books.now,
        started_at=books.now,
        actor="system",
        amount=allowance.credits,
        extra=terms | {"allowance": allowance.pk},
    )
    books.post(account, row)


def _expired(account: Account, books: Books, by: datetime) -> list[tuple[Lot, Decimal]]:
    """Each lot that has expired, with those of its credits that no hold from before then would draw."""
    lots = books.lots(account)
    expired = [lot for lot in lots if lot.expires_at and lot.expires_at <= by]
    covered = ZERO
    for expiry in sorted({lot.expires_at for lot in expired if lot.expires_at}) if account.held else ():
        holds = Reservation.objects.filter(tenant_id=account.tenant_id, started_at__lt=expiry)
        held = holds.aggregate(sum=Sum("hold"))["sum"] or ZERO
        for lot, credits in shares_of(held - covered, expiry - INSTANT, lots):
            if lot:
                lot.remaining -= credits  # only on this copy
        covered = held
    return [(lot, lot.remaining) for lot in expired if lot.remaining]


def _lapse(
    account: Account,
    books: Books,
    lot: Lot,
    credits: Decimal,
    rolled: Decimal = ZERO,
    until: datetime | None = None,
) -> None:
    row = Row(
        kind=Kind.EXPIRY,
        req_id=f"expiry_{account.tenant_id}_{account.seq + 1}",
        ts=books.now,
        started_at=books.now,
        actor="system",
        reference=lot.reference,
        amount=-credits,
        extra={"lot": lot.seq},
    )
    if rolled and until:
        row.detail = f"{plain(rolled)} credits roll over into the next period."
        row.extra |= {"rolled_over": plain(rolled), "rolled_until": until.isoformat()}
    books.post(account, row)
