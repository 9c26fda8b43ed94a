"""The filters of the activity page: the form that reads them from the URL, and the links that change them."""

import re
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

from django import forms
from django.http import QueryDict
from django.utils import timezone

from billing import reports
from billing.dashboard import formats
from billing.dashboard.lines import activity_url, live_first
from billing.reports import exports
from tenants.models import Tenant

PURCHASE = "purchase"
VIEWS = {
    "": "Rows",
    **{by: by.title() for by in ("model", "upstream", "key", "user", "tag", "status", "kind", "day")},
    PURCHASE: "What it bought",
}
IN_THE_BAR = ("q", "since", "until")
FOLDED = ("model", "upstream", "provider", "key", "user", "tag", "status", "kind", "basis", "unpriced")
KEYS_OFFERED = 50  # grouping by key leads to the others


class Choice(NamedTuple):
    label: str
    url: str
    current: bool


class ActivityForm(reports.FilterForm):
    by = forms.ChoiceField(
        label="Group by",
        required=False,
        choices=VIEWS,
        error_messages={"invalid_choice": f"Group by one of: {', '.join(filter(None, VIEWS))}."},
    )
    before = forms.IntegerField(label="Rows before", required=False, min_value=1)
    format = forms.ChoiceField(required=False, choices=[(name, name) for name in exports.CONTENT_TYPES])

    def __init__(self, data: QueryDict, tenant: Tenant) -> None:
        super().__init__(data, time_zone=tenant.time_zone)
        self.tenant = tenant
        fields: dict[str, Any] = self.fields
        del fields["time_zone"]  # the pages state one zone, the tenant's
        for field in fields.values():
            field.help_text = ""
        for name, hint in (("q", "Request or job id"), ("tag", "team=search")):
            fields[name].widget.attrs["placeholder"] = hint
        keys = live_first(tenant).values_list("pk", "name")[:KEYS_OFFERED]
        fields["key"].widget = forms.Select(choices=[("", "Any"), *keys])
        fields["since"].label, fields["until"].label = "From", "To"
        self.full_clean()

        # A picker would drop what it cannot show: a moment, or a mistake.
        for name, typed in self.query.items():
            offered = getattr(fields[name].widget, "choices", None)
            if offered and typed not in dict(offered):
                fields[name].widget.choices = [*offered, (typed, typed)]
        for name in ("since", "until"):
            if name not in self.errors and re.fullmatch(r"(\d{4}-\d\d-\d\d)?", data.get(name, "")):
                fields[name].widget = forms.DateInput({"type": "date"})

    @cached_property
    def query(self) -> dict[str, str]:
        """The filters as they were typed."""
        names = [name for name in self.fields if name in reports.FilterForm.base_fields]
        return {name: str(typed) for name in names if (typed := self[name].data)}

    @property
    def view(self) -> str:
        return self.cleaned_data.get("by", "")

    def url(self, **changes: object) -> str:
        return activity_url(self.tenant, **{**self.query, "by": self.view, **changes})

    def folded_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in FOLDED]

    def carried(self) -> dict[str, str]:
        """What has no field on the page, and must outlast the next Apply."""
        unseen = {name: typed for name, typed in self.query.items() if name not in IN_THE_BAR + FOLDED}
        return unseen | {"by": self.view}

    def errors_with_no_field(self) -> list[forms.BoundField]:
        return [self[name] for name in self.errors if name not in IN_THE_BAR + FOLDED]

    def chips(self) -> dict[str, str]:
        """Each filter that is folded out of sight, with the link that drops it."""
        chips = {}
        for name, typed in self.query.items():
            if name not in IN_THE_BAR:
                label = dict(getattr(self.fields[name].widget, "choices", ())).get(typed, typed)
                chips[f"{formats.words(name)}: {label}"] = self.url(**{name: ""})
        return chips

    def views(self) -> list[Choice]:
        return [Choice(label, self.url(by=by), by == self.view) for by, label in VIEWS.items()]

    def periods(self) -> list[Choice]:
        today = timezone.localdate()
        last_month = today.replace(day=1) - timedelta(days=1)
        periods = {
            "All time": ("", ""),
            "Today": (today, ""),
            "7 days": (today - timedelta(days=6), ""),
            "30 days": (today - timedelta(days=29), ""),
            "Last month": (last_month.replace(day=1), last_month),
        }
        chosen = self.query.get("since", ""), self.query.get("until", "")
        return [
            Choice(label, self.url(since=since, until=until), chosen == (str(since), str(until)))
            for label, (since, until) in periods.items()
        ]
