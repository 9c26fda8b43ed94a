"""The ledger, filtered by the URL: as rows, in groups, or as a file."""

import re
from datetime import timedelta
from typing import Any

from django import forms
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.http import content_disposition_header
from msgspec.structs import replace

from billing import reports
from billing.dashboard import formats
from billing.dashboard.access import TenantRequest, tenant_page
from billing.dashboard.lines import activity_url, key_names, lines, narrowed, spend_chart
from billing.models import Reservation
from billing.reports import exports
from tenants.models import Tenant

GROUPINGS = ("model", "upstream", "key", "user", "tag", "status", "kind", "day")
GROUPS_SHOWN = 100
DAYS_CHARTED = 92
FOLDED_FIELDS = ("model", "upstream", "provider", "key", "user", "tag", "status", "kind", "basis", "unpriced")


class ActivityForm(reports.FilterForm):
    by = forms.ChoiceField(
        label="Group by",
        required=False,
        choices=[("", "Nothing"), *((name, name) for name in GROUPINGS)],
        error_messages={"invalid_choice": f"Group by one of: {', '.join(GROUPINGS)}."},
    )
    before = forms.IntegerField(label="Rows before", required=False, min_value=1)
    format = forms.ChoiceField(required=False, choices=[(name, name) for name in exports.CONTENT_TYPES])

    def __init__(self, data: Any, tenant: Tenant) -> None:
        super().__init__(data, time_zone=tenant.time_zone)
        del self.fields["time_zone"]  # the pages state one zone, the tenant's
        for name, label in (("since", "From"), ("until", "To")):
            self.fields[name].label, self.fields[name].help_text = label, ""
            # A date picker would drop what it cannot show: a moment, or a mistake.
            if re.fullmatch(r"(\d{4}-\d\d-\d\d)?", data.get(name, "")):
                self.fields[name].widget = forms.DateInput({"type": "date"})
        for name, hint in (("q", "Request or job id"), ("tag", "team=search"), ("key", "key_…")):
            self.fields[name].widget.attrs["placeholder"] = hint
        for name in ("q", "tag", "key", "user"):
            self.fields[name].help_text = ""
        for name in {"since", "until"} & set(self.errors):
            self.fields[name].widget = forms.TextInput()

    @property
    def query(self) -> dict[str, str]:
        """The filters as they were typed."""
        names = [name for name in self.fields if name in reports.FilterForm.base_fields]
        return {name: self.data[name] for name in names if self.data.get(name)}


@tenant_page
def activity(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    form = ActivityForm(request.GET, tenant)
    by = form.cleaned_data.get("by", "")
    shown = {"q", "since", "until", *FOLDED_FIELDS}
    context = {
        "form": form,
        "by": by,
        "folded_fields": [form[name] for name in FOLDED_FIELDS],
        "odd_errors": {form[name].label: errors for name, errors in form.errors.items() if name not in shown},
        "carried": {name: value for name, value in form.query.items() if name not in shown} | {"by": by},
        "rows_url": activity_url(tenant, **form.query) + ("&" if form.query else "?"),
        "chips": _chips(tenant, form.query, by),
        "periods": _periods(tenant, form.query, by),
        "views": {name: activity_url(tenant, **form.query, by=name) for name in ("", *GROUPINGS)},
    }
    if form.is_valid():
        context |= _groups(tenant, form, by) if by else _rows(request, tenant, form)
    return render(request, "dashboard/activity.html", context)


@tenant_page
def export(request: TenantRequest, tenant: Tenant) -> HttpResponseBase:
    """What the same URL shows on the activity page, without its paging."""
    form = ActivityForm(request.GET, tenant)
    if not form.is_valid():
        return HttpResponse(form.errors.as_text(), status=400, content_type="text/plain; charset=utf-8")
    by, format, sees_cost = (
        form.cleaned_data["by"],
        form.cleaned_data["format"] or "csv",
        request.access.sees_cost,
    )
    if by:
        content = exports.usage(reports.usage(tenant, form.filters, by), format, sees_cost)
    else:
        content = exports.ledger(tenant, form.filters, format, sees_cost)
    name = f"{tenant.slug}-{f'by-{by}' if by else 'ledger'}-{timezone.localdate()}.{format}"
    headers = {"Content-Disposition": content_disposition_header(True, name)}
    return StreamingHttpResponse(content, content_type=exports.CONTENT_TYPES[format], headers=headers)


def _rows(request: TenantRequest, tenant: Tenant, form: ActivityForm) -> dict[str, Any]:
    before, filters = form.cleaned_data["before"], form.filters
    page = reports.ledger_page(tenant, filters, before)
    return {
        "total": reports.usage(tenant, filters, ()).total,
        "lines": lines(request.access, page.rows),
        "previous_url": before and activity_url(tenant, **form.query),
        "next_url": page.next_before and activity_url(tenant, **form.query, before=page.next_before),
        "in_flight": filters.q
        and not page.rows
        and Reservation.objects.filter(tenant=tenant, pk=filters.q).first(),
    }


def _groups(tenant: Tenant, form: ActivityForm, by: str) -> dict[str, Any]:
    filters = form.filters
    report = reports.usage(tenant, filters, by, limit=None if by == "day" else GROUPS_SHOWN)
    groups = report.groups[::-1] if by == "day" else report.groups
    context = {
        "total": report.total,
        "omitted": report.omitted + len(groups[GROUPS_SHOWN:]),
        "groups": [
            (group, group.key[0] and activity_url(tenant, **narrowed(form.query, by, group.key[0])))
            for group in groups[:GROUPS_SHOWN]
        ],
    }
    if by in ("model", "day") and groups:
        earliest = (filters.until or timezone.now()) - timedelta(days=DAYS_CHARTED)
        if not filters.since or filters.since < earliest:
            first_day = timezone.localdate(earliest) + timedelta(days=1)
            filters = replace(filters, since=reports.midnight(first_day, tenant.time_zone))
        daily = reports.usage(tenant, filters, ("day", "model"))
        context |= {"chart": spend_chart(tenant, filters, daily, form.query), "charted_since": filters.since}
    return context


def _chips(tenant: Tenant, query: dict[str, str], by: str) -> dict[str, str]:
    """Each filter that is folded out of sight, with the link that drops it."""
    names = key_names([query["key"]]) if query.get("key", "").isidentifier() else {}
    return {
        f"{formats.words(name)}: {names.get(value, value)}": activity_url(tenant, **query | {name: ""}, by=by)
        for name, value in query.items()
        if name not in ("q", "since", "until")
    }


def _periods(tenant: Tenant, query: dict[str, str], by: str) -> list[tuple[str, str, bool]]:
    today = timezone.localdate()
    last_month = today.replace(day=1) - timedelta(days=1)
    periods = {
        "All time": ("", ""),
        "Today": (today, ""),
        "7 days": (today - timedelta(days=6), ""),
        "30 days": (today - timedelta(days=29), ""),
        "Last month": (last_month.replace(day=1), last_month),
    }
    chosen = (query.get("since", ""), query.get("until", ""))
    return [
        (
            label,
            activity_url(tenant, **query | {"since": since, "until": until}, by=by),
            chosen == (str(since), str(until)),
        )
        for label, (since, until) in periods.items()
    ]
