"""The operator's close of a month."""

from django.core.paginator import Paginator
from django.http import HttpResponseBase
from django.shortcuts import render

from billing.admin.site import OperatorRequest
from billing.api.ledger import download
from billing.dashboard.pages.statements import a_real_month
from billing.dashboard.roll_forwards import roll_forwards
from billing.models import BookedMonth
from billing.reports import close as closes
from billing.reports import exports, months


def close(request: OperatorRequest) -> HttpResponseBase:
    """By default, of the last month that is over, unless the books are younger."""
    this_month = months.current()
    usual = months.shifted(this_month, -1)
    if not request.GET.get("month"):
        months.make_ready(usual)
        usual = usual if BookedMonth.objects.filter(month__lte=usual).exists() else this_month
    with a_real_month():
        month = months.parse(request.GET.get("month") or f"{usual:%Y-%m}")
        closed = closes.close(month)
    table, format = request.GET.get("table", ""), request.GET.get("format", "csv")
    if table in closes.TABLES and format in exports.CONTENT_TYPES:
        return download(closed.table(table, format), f"close-{closed.month}-{table}", format)

    exact = "exact" in request.GET
    context = {
        "close": closed,
        "month": month,
        "before": months.shifted(month, -1),
        "after": month < this_month and months.shifted(month, 1),
        "roll_forwards": roll_forwards(closed),
        "page": Paginator(closed.by_tenant, 50).get_page(request.GET.get("page")),
        "exact": exact,
        "credit_places": 9 if exact else 2,
        "usd_places": 12 if exact else 2,
    }
    return render(request, "admin/close.html", context)
