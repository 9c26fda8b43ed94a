"""What can I spend, where did it go, and is anything stuck?"""

import time
from datetime import datetime, timedelta
from decimal import Decimal

from django.db.models import Case, Count, F, Min, Q, Sum, When
from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone

from billing import periods, reports
from billing.dashboard.access import TenantRequest, tenant_page
from billing.dashboard.lines import activity_url, lines, spend_chart
from billing.dashboard.pages.budgets import Gauge, gauge
from billing.models import Account, Period, Reservation
from tenants.models import Tenant

PERIODS_DAYS = ("7", "30", "90")
LOW_DAYS = 7
RECENT_ROWS = 8
LISTED = 3
SECONDS_FRESH = 30  # ages move on even when the books do not


@tenant_page
def overview(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    seq, held = Account.objects.values_list("seq", "held").get(tenant=tenant)
    version = f"{seq}-{held}-{int(time.time() // SECONDS_FRESH)}"
    if request.htmx and request.GET.get("seen") == version:
        return HttpResponse(status=204)

    days = days if (days := request.GET.get("days", "")) in PERIODS_DAYS else "30"
    filters = reports.Filters.last_days(int(days), tenant.time_zone)
    query = {"since": str(filters.days()[0])}
    balance = reports.balance(tenant)
    runway = reports.runway(tenant, balance.available)
    renewal = _renewal_in_time(tenant, runway)
    report = reports.usage(tenant, filters, ("day", "model"))
    jobs = Reservation.objects.filter(tenant=tenant, submit_seq__isnull=False)
    context = {
        "version": version,
        "days": days,
        "periods": PERIODS_DAYS,
        "period_url": activity_url(tenant, **query),
        "balance": balance,
        "runway": runway,
        "renewal": renewal,
        "standing": _standing(tenant, balance, None if renewal else runway.days_left, is_new=not seq),
        "total": report.total,
        "chart": spend_chart(tenant, filters, report, query),
        "purchases": reports.purchases(tenant, filters),
        "pending": jobs.aggregate(count=Count("pk"), held=Sum("hold"), oldest=Min("started_at")),
        "jobs": jobs.order_by("started_at")[:LISTED],
        "budgets": _fullest_budgets(tenant),
        "lines": lines(
            request.access, reports.ledger_page(tenant, reports.Filters(), limit=RECENT_ROWS).rows
        ),
    }
    return render(
        request, "dashboard/overview/body.html" if request.htmx else "dashboard/overview/page.html", context
    )


def _renewal_in_time(tenant: Tenant, runway: reports.Runway) -> datetime | None:
    """When the next allowance comes, if the credits will last until then."""
    renewal = tenant.allowances.filter(ended_at=None).aggregate(next=Min("granted_until"))["next"]
    if renewal and runway.days_left and (renewal - timezone.now()) / timedelta(days=1) <= runway.days_left:
        return renewal
    return None


def _standing(tenant: Tenant, balance: reports.Balance, days_left: Decimal | None, *, is_new: bool) -> str:
    """The most pressing reason why calls are refused, or soon will be."""
    if tenant.state != Tenant.State.ACTIVE:
        return tenant.state
    if tenant.expires_at and tenant.expires_at <= timezone.now():
        return "expired"
    if tenant.operator_exempt:
        return "exempt"
    if balance.balance <= 0:
        return "unfunded" if is_new else "empty"
    if balance.available <= 0:
        return "all_held"
    return "low" if days_left is not None and days_left < LOW_DAYS else ""


def _fullest_budgets(tenant: Tenant) -> list[Gauge]:
    """A tenant may have one for each of thousands of users, so the book's running counts choose among them."""
    counted = Q()
    for period in Period:
        counted |= Q(
            period=period, use__counted_from=periods.bounds(period, tenant.time_zone, timezone.now())[0]
        )
    share = Case(
        When(credits=0, then=Decimal(1)),
        When(counted, then=(F("use__spent") + F("use__held")) / F("credits")),
        default=Decimal(0),
    )
    fullest = (
        tenant.budgets.filter(key__revoked_at=None).select_related("key").order_by(share.desc(), "user", "id")
    )
    return [gauge(budget) for budget in fullest[:LISTED]]
