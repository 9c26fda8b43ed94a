"""The ledger, filtered by the URL: as rows, in groups, or as a file."""

from datetime import date, timedelta
from typing import Any

from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.http import content_disposition_header
from msgspec.structs import replace

from billing import reports
from billing.dashboard.access import TenantRequest, tenant_page
from billing.dashboard.filtering import PURCHASE, ActivityForm
from billing.dashboard.lines import activity_url, lines, narrowed, spend_chart
from billing.models import Account, Reservation
from billing.reports import exports
from billing.reports.filters import midnight
from tenants.models import Tenant

GROUPS_SHOWN = 100
MOST_DAYS_CHARTED = 92


@tenant_page
def activity(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    seq = Account.objects.values_list("seq", flat=True).get(tenant=tenant)
    if request.htmx and request.GET.get("seen") == str(seq):
        return HttpResponse(status=204)

    form = ActivityForm(request.GET, tenant)
    context = {"form": form, "by": form.view, "rows_url": form.url(by="") + ("&" if form.query else "?")}
    if form.is_valid():
        if form.view == PURCHASE:
            total = reports.usage(tenant, form.filters, ()).total
            context |= {"total": total, "purchases": reports.purchases(tenant, form.filters)}
        else:
            context |= _groups(tenant, form) if form.view else _rows(request, tenant, form, seq)
    return render(request, "dashboard/activity.html", context)


@tenant_page
def export(request: TenantRequest, tenant: Tenant) -> HttpResponseBase:
    """What the same URL shows on the activity page, without its paging."""
    form = ActivityForm(request.GET, tenant)
    if not form.is_valid():
        return HttpResponse(form.errors.as_text(), status=400, content_type="text/plain; charset=utf-8")
    by, format, sees_cost = form.view, form.cleaned_data["format"] or "csv", request.access.sees_cost
    if by == PURCHASE:
        content = exports.table((p.json(sees_cost) for p in reports.purchases(tenant, form.filters)), format)
    elif by:
        content = exports.usage(reports.usage(tenant, form.filters, by), format, sees_cost)
    else:
        content = exports.ledger(tenant, form.filters, format, sees_cost)
    name = f"{tenant.slug}-{f'by-{by}' if by else 'ledger'}-{timezone.localdate()}.{format}"
    headers = {"Content-Disposition": content_disposition_header(True, name)}
    return StreamingHttpResponse(content, content_type=exports.CONTENT_TYPES[format], headers=headers)


def _rows(request: TenantRequest, tenant: Tenant, form: ActivityForm, seq: int) -> dict[str, Any]:
    before, filters = form.cleaned_data["before"], form.filters
    page = reports.ledger_page(tenant, filters, before)
    shown = lines(request.access, page.rows)
    in_flight = filters.q and not shown and Reservation.objects.filter(tenant=tenant, pk=filters.q).first()
    awaits_a_row = in_flight or not (shown or form.query) or any(line["state"] == "pending" for line in shown)
    return {
        "total": reports.usage(tenant, filters, ()).total,
        "lines": shown,
        "in_flight": in_flight,
        "previous_url": before and form.url(),
        "next_url": page.next_before and form.url(before=page.next_before),
        "live_url": awaits_a_row and form.url(before=before, seen=str(seq)),
    }


def _groups(tenant: Tenant, form: ActivityForm) -> dict[str, Any]:
    by = form.view
    report = reports.usage(tenant, form.filters, by, limit=None if by == "day" else GROUPS_SHOWN)
    groups = report.groups[::-1] if by == "day" else report.groups
    context = {
        "total": report.total,
        "omitted": report.omitted + len(groups[GROUPS_SHOWN:]),
        "groups": [
            (group, group.key[0] and activity_url(tenant, **narrowed(form.query, by, group.key[0])))
            for group in groups[:GROUPS_SHOWN]
        ],
    }
    return context | _chart(tenant, form) if by in ("model", "day") else context


def _chart(tenant: Tenant, form: ActivityForm) -> dict[str, Any]:
    """The last days of the range. One with no start begins at the first of them that has a request."""
    filters, zone = form.filters, tenant.time_zone
    earliest = midnight(filters.days()[-1] - timedelta(days=MOST_DAYS_CHARTED - 1), zone)
    charted = replace(filters, since=max(filters.since or earliest, earliest))
    daily = reports.usage(tenant, charted, ("day", "model"))
    if not daily.groups:
        return {}
    if not filters.since:
        charted = replace(charted, since=midnight(date.fromisoformat(daily.groups[0].key[0]), zone))
    return {"chart": spend_chart(tenant, charted, daily, form.query), "charted_since": charted.since}
