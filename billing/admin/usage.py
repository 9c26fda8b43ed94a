"""Every tenant's usage at once. It leads from the operator's totals to a tenant's own rows."""

from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import render

from billing import reports
from billing.admin.cells import url
from billing.admin.site import OperatorRequest

GROUPINGS = ("tenant", "model", "provider", "upstream", "status", "venue")
FILTERS = ("since", "until", "model", "provider", "upstream", "status", "venue", "basis", "unpriced")
GROUPS_SHOWN = 50


class UsageForm(reports.FilterForm):
    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.fields = {name: self.fields[name] for name in FILTERS}
        for name, label in (("since", "From"), ("until", "To")):
            self.fields[name] = field = forms.CharField(label=label, required=False, max_length=40)
            field.widget.attrs["placeholder"] = "YYYY-MM-DD"


def usage(request: OperatorRequest) -> HttpResponse:
    form = UsageForm(request.GET or {"since": str(reports.Filters.last_days(30).days()[0])})
    by = by if (by := request.GET.get("by", "")) in GROUPINGS else "tenant"
    query = {name: form.data.get(name) for name in FILTERS}
    views = {name: url("admin:usage", **query, by=name) for name in GROUPINGS}
    context: dict[str, Any] = {"form": form, "by": by, "views": views, "access": {"sees_cost": True}}

    def rows_url(value: str) -> str:
        if by == "tenant":
            return url("dashboard:activity", value, **query)
        return value and url("admin:usage", **query | {by: value})

    if form.is_valid():
        # A limit costs a second pass, which pays only where the groups are many.
        report = reports.usage(None, form.filters, by, limit=GROUPS_SHOWN if by == "tenant" else None)
        context |= {
            "total": report.total,
            "omitted": report.omitted + len(report.groups[GROUPS_SHOWN:]),
            "groups": [(group, rows_url(group.key[0])) for group in report.groups[:GROUPS_SHOWN]],
        }
    return render(request, "admin/usage.html", context)
