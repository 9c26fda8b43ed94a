"""Where a tenant stands: its balance, how long that will last, and its budgets."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from decimal import ROUND_DOWN, Decimal
from functools import cache
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import Sum
from django.utils import timezone

from billing import book, periods
from billing.ledger import store as ledger
from billing.models import Budget, Reservation
from billing.money import CREDIT, ZERO
from billing.reports import fold
from billing.reports.filters import Filters, midnight
from billing.reports.rows import Figures
from billing.reports.sums import Question, sums
from billing.reports.totals import only, usage
from tenants.models import Tenant

BURN_DAYS = 7


class Balance(Figures):
    balance: Decimal
    held: Decimal
    available: Decimal
    unpriced_rows: int
    pending_settlement_rows: int


class Runway(Figures):
    credits_per_day: Decimal
    days_left: Decimal | None  # None when nothing is being spent
    cut_by_expiry: bool = False  # some credits will expire before they are spent


class BudgetStatus(Figures):
    credits: Decimal
    spent: Decimal
    held: Decimal
    remaining: Decimal  # never below 0
    period_start: datetime
    resets_at: datetime
    unpriced_rows: int
    pending_settlement_rows: int


class Charged(NamedTuple):
    credits: Decimal
    since: datetime  # the start of the first day with a charge


def balance(tenant: Tenant) -> Balance:
    """All five figures are as of one committed row."""
    due, credits, held, *counts = _account(tenant.pk)
    if due:
        book.tend(tenant.pk)
        _, credits, held, *counts = _account(tenant.pk)
    return Balance(credits, held, credits - held, *counts)


def runway(tenant: Tenant, available: Decimal) -> Runway:
    """At the pace of the last seven days, or of the days since spending began if those are fewer."""
    charged = recent_charges(tenant.pk, Filters.last_days(BURN_DAYS, tenant.time_zone)).get(tenant.pk)
    pace = daily(*charged) if charged else ZERO
    at_pace = days_left(available, pace)
    if at_pace and (sooner := min(_days_by_expiry(tenant, available, pace), default=at_pace)) < at_pace:
        return Runway(pace, sooner, cut_by_expiry=True)
    return Runway(pace, at_pace)


def _days_by_expiry(tenant: Tenant, available: Decimal, credits_per_day: Decimal) -> Iterator[Decimal]:
    """After each expiry only the credits that outlive it are left, unless an allowance replaces the rest."""
    if tenant.allowances.filter(ended_at=None).exists():
        return
    now, outliving = timezone.now(), available
    lots = tenant.lots.filter(remaining__gt=0, expires_at__gt=now).order_by("expires_at")
    for expiry, remaining in lots.values_list("expires_at", "remaining"):
        outliving = max(outliving - remaining, ZERO)
        until = Decimal(((expiry or now) - now) // timedelta(minutes=1)) / (24 * 60)
        yield (until + outliving / credits_per_day).quantize(Decimal("0.1"), ROUND_DOWN)


def recent_charges(tenant_id: int | None, filters: Filters) -> dict[int, Charged]:
    found = sums(Question(tenant_id, filters, ["tenant_id"], only("credits"), dated=True))
    start_of = cache(lambda day: midnight(date.fromisoformat(day), filters.time_zone))
    return {
        tenant: Charged(Decimal(part["credits"]), start_of(part["first_day"]))
        for (tenant,), part in found.items()
    }


def daily(credits: Decimal, since: datetime) -> Decimal:
    # Less than a day counts as one, or a first call would look like a flood.
    minutes = max(timezone.now() - since, timedelta(days=1)) // timedelta(minutes=1)
    return (credits * 24 * 60 / minutes).quantize(CREDIT)


def days_left(available: Decimal, credits_per_day: Decimal) -> Decimal | None:
    if credits_per_day <= 0:
        return None
    return (max(available, ZERO) / credits_per_day).quantize(Decimal("0.1"), ROUND_DOWN)


def budget_status(budget: Budget) -> BudgetStatus:
    tenant = budget.tenant
    start, end = periods.bounds(budget.period, tenant.time_zone, timezone.now())
    scope = {name: value for name, value in (("key_id", budget.key_id), ("user", budget.user)) if value}
    holds = Reservation.objects.filter(tenant=tenant, started_at__gte=start, **scope)
    held = holds.aggregate(sum=Sum("hold"))["sum"] or ZERO
    filters = Filters(since=start, time_zone=tenant.time_zone, key=budget.key_id or "", user=budget.user)
    used = usage(tenant, filters, ()).total
    remaining = max(budget.credits - used.credits - held, ZERO)
    return BudgetStatus(
        budget.credits,
        used.credits,
        held,
        remaining,
        start,
        end,
        used.unpriced_rows,
        used.pending_settlement_rows,
    )


def _account(tenant_id: int) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(
            """
            SELECT due_at <= now(), balance, held, coalesce(unpriced_rows, 0), coalesce(pending_settlement_rows, 0),
                coalesce(mark.seq, 0), account.seq
            FROM billing_account account LEFT JOIN billing_rollupmark mark USING (tenant_id) WHERE tenant_id = %s
            """,
            [tenant_id],
        )
        due, credits, held, unpriced, pending, rolled_seq, seq = cursor.fetchone()
        if rolled_seq < seq:
            # Asking whether there is anything to count takes far less planning than counting it.
            rows = f"seq BETWEEN {rolled_seq + 1} AND {seq} AND {fold.UNUSUAL}"
            cursor.execute(f"SELECT FROM {ledger.table(tenant_id)} WHERE {rows} ORDER BY seq LIMIT 1")
            if cursor.rowcount:
                cursor.execute(fold.unpriced_counts([(tenant_id, rolled_seq + 1, seq)]))
                for _, more_unpriced, more_pending in cursor.fetchall():
                    unpriced, pending = unpriced + more_unpriced, pending + more_pending
    return [due, credits, held, unpriced, pending]
