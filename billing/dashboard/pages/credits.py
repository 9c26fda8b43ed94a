"""The credits that a tenant has, and those that open work holds."""

from django.core.paginator import Paginator
from django.db.models import Case, Count, F, Q, Sum, When
from django.http import HttpResponse
from django.shortcuts import render

from billing import book, reports
from billing.dashboard.access import TenantRequest, tenant_page
from billing.dashboard.lines import key_names
from tenants.models import Tenant


@tenant_page
def credits(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    book.tend(tenant.pk)
    unspent = Q(remaining__gt=0)
    # First in the order in which charges will draw them, then the spent ones, newest first.
    lots = tenant.lots.order_by(
        *(
            Case(When(unspent, then=F(name))).asc(nulls_last=True)
            for name in ("priority", "expires_at", "seq")
        ),
        "-seq",
    )
    context = {
        "balance": reports.balance(tenant),
        "page": Paginator(lots, 50).get_page(request.GET.get("page")),
        "expiring": tenant.lots.filter(unspent, expires_at__isnull=False).order_by("expires_at").first(),
        "allowances": tenant.allowances.filter(ended_at=None),
    }
    return render(request, "dashboard/credits.html", context)


@tenant_page
def holds(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    jobs, calls = Q(submit_seq__isnull=False), Q(submit_seq=None)
    page = Paginator(tenant.reservations.order_by("started_at", "pk"), 50).get_page(request.GET.get("page"))
    names = key_names(hold.key_id for hold in page)
    context = {
        "page": page,
        "holds": [(hold, names.get(hold.key_id, "")) for hold in page],
        "open": tenant.reservations.aggregate(
            held=Sum("hold", default=0),
            jobs=Count("pk", filter=jobs),
            held_by_jobs=Sum("hold", filter=jobs, default=0),
            calls=Count("pk", filter=calls),
            held_by_calls=Sum("hold", filter=calls, default=0),
        ),
    }
    return render(request, "dashboard/holds.html", context)
