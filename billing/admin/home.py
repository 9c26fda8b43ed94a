"""What did we earn, from whom, and does anything need us?"""

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import render

from billing import reports
from billing.admin import attention, first_run
from billing.admin.cells import own_slugs, url
from billing.admin.site import OperatorRequest
from billing.dashboard import formats
from billing.dashboard.charts import Chart, Column
from billing.dashboard.pages.overview import PERIODS_DAYS
from billing.money import ZERO

COST, MARGIN = "Provider cost", "Margin"
TENANTS_A_PAGE = 10
UNPRICED_SHOWN = 3


def _period(request: OperatorRequest) -> tuple[str, reports.Filters]:
    days = days if (days := request.GET.get("days", "")) in PERIODS_DAYS else "30"
    return days, reports.Filters.last_days(int(days))


def home(request: OperatorRequest) -> HttpResponse:
    days, filters = _period(request)
    margins, found = reports.margins(filters), reports.attention()
    steps = [] if margins.total.requests else first_run.steps()
    context = {
        "days": days,
        "periods": PERIODS_DAYS,
        "rows_url": url("admin:usage", since=filters.days()[0]),
        "steps": steps,
        "next_step": next((step for step in steps if not step.done), None),
        "margins": margins,
        "total": margins.total,
        "chart": _chart(filters, margins.by_day),
        "concerns": attention.concerns(found),
        "unpriced": attention.unpriced(found.unpriced_models[:UNPRICED_SHOWN]),
        "more_unpriced": len(found.unpriced_models[UNPRICED_SHOWN:]),
    }
    return render(request, "admin/home.html", context)


def by_tenant(request: OperatorRequest) -> HttpResponse:
    """A page of its own, whose table the home page fetches and turns in place."""
    days, filters = _period(request)
    tenants, own = reports.tenant_margins(filters), own_slugs()
    if by_margin := request.GET.get("order") == "margin":
        tenants.sort(key=lambda tenant: (tenant.key in own, tenant.margin_usd or ZERO))
    page = Paginator(tenants, TENANTS_A_PAGE).get_page(request.GET.get("page"))
    query = {"days": days, "order": "margin" if by_margin else ""}
    context = {
        "days": days,
        "own": own,
        "by_margin": by_margin,
        "page": page,
        "position": f"{page.start_index():,}–{page.end_index():,} of {len(tenants):,}",
        "previous_url": page.has_previous() and url("admin:margins", **query, page=page.number - 1),
        "next_url": page.has_next() and url("admin:margins", **query, page=page.number + 1),
    }
    return render(request, "admin/margins.html", context)


def _chart(filters: reports.Filters, by_day: list[reports.Margin]) -> Chart:
    """The two parts of a day add up to its revenue."""
    parts = {
        day.key: {COST: day.cost_usd or ZERO, MARGIN: day.revenue_usd - (day.cost_usd or ZERO)}
        for day in by_day
    }
    columns = [
        Column(f"{day:%b} {day.day}", parts.get(str(day), {}), url("admin:usage", since=day, until=day))
        for day in filters.days()
    ]
    return Chart("Provider cost and margin each day", columns, write=formats.usd, order=(COST, MARGIN))
