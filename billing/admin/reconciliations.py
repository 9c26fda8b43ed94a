"""Uploading a provider's cost export, reading the differences, and booking the repairs."""

from typing import Any

from django import forms
from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from billing.admin.cells import Column, counted
from billing.admin.forms import Section, SectionedForm, attempt, given, text_field
from billing.admin.site import OperatorRequest, page, site
from billing.admin.tables import Button, Table
from billing.dashboard import formats
from billing.models import Reconciliation, Repair
from billing.reports.reconciliation import Options
from billing.services import reconciliation as service
from billing.text import clean
from providers.models import Upstream

PER_PAGE = 50
FROM_THE_FILE = ("", "As the file shows")


class UploadForm(SectionedForm):
    file = forms.FileField(
        help_text="OpenAI’s or Anthropic’s cost export, or a CSV with date, model and amount."
    )
    upstream = forms.ChoiceField(help_text="The provider account that the file is for.")
    date_order = forms.ChoiceField(
        required=False,
        choices=[
            FROM_THE_FILE,
            ("dmy", "dmy: day first"),
            ("mdy", "mdy: month first"),
            ("ymd", "ymd: year first"),
        ],
    )
    decimal = forms.ChoiceField(
        label="Decimal mark",
        required=False,
        choices=[FROM_THE_FILE, ("point", "point: 1,234.50"), ("comma", "comma: 1.234,50")],
    )
    time_zone = text_field("Time zone", "UTC", required=False, help_text="Where the file’s days begin.")
    complete = forms.BooleanField(
        label="The file’s last day is billed in full",
        required=False,
        help_text="Otherwise that day’s total settles no floor.",
    )
    layout = [
        Section("The file", "Nothing is booked until you have seen the repairs.", ["file", "upstream"]),
        Section(
            "How to read it", "Needed only where the file leaves it open.", Options.__struct_fields__, True
        ),
    ]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        names = Upstream.objects.values_list("name", flat=True).distinct()
        self.fields["upstream"].choices = [("", "Choose one"), *((name, name) for name in names)]

    def save(self, actor: str) -> Reconciliation:
        values = given(self.cleaned_data)
        file, upstream = values.pop("file"), values.pop("upstream")
        return service.reconcile(file.file, upstream, Options(**values), file_name=file.name, actor=actor)


def _figure(name: str) -> Any:
    return lambda run: (run.comparison or {}).get(name)


@admin.register(Reconciliation, site=site)
class Reconciliations(Table):
    slug, title = "reconciliations", "Reconciliation"
    summary = "Providers’ cost exports, set against the ledger."
    empty = (
        "check",
        "No file has been compared yet",
        "Upload a provider’s cost export to see where it differs from the ledger, and why.",
    )
    change_list_template = "admin/reconciliations/list.html"
    change_form_template = "admin/reconciliations/detail.html"
    add_link = ("Compare a file", "admin:reconciliations-upload")
    list_display = [
        Column("File", str, css="clip"),
        Column("Upstream", "upstream"),
        Column("From", _figure("first_day"), css="nowrap wide-only"),
        Column("To", _figure("last_day"), css="nowrap wide-only"),
        Column("Difference", _figure("difference_usd"), formats.usd, "num"),
        Column("Compared", "created_at", formats.moment, "nowrap wide-only"),
        Column("Booked", "booked_at", formats.moment, "nowrap wide-only"),
    ]
    buttons = [
        Button(
            "book",
            "Book the repairs",
            service.book_repairs,
            "The repairs are booked as corrections.",
            when=lambda run: run.repairs.filter(state=Repair.State.OFFERED).exists(),
            confirm="Book these corrections? Each request can be corrected only once.",
        )
    ]

    def get_queryset(self, request: Any) -> QuerySet[Reconciliation]:
        return service.in_brief()

    def get_urls(self) -> list[Any]:
        return [
            page("upload", self.upload, "reconciliations-upload"),
            page("unpriced", require_POST(self.unpriced), "reconciliations-unpriced"),
            *super().get_urls(),
        ]

    def upload(self, request: OperatorRequest) -> HttpResponse:
        form = UploadForm(request.POST or None, request.FILES or None)
        if run := attempt(form, lambda: form.save(request.actor)):
            return redirect(self.row_url(run))
        summary = "Each difference from the ledger is explained, and repairs are offered."
        context = {"form": form, "title": "Compare a file", "summary": summary, "submit": "Compare"}
        return render(request, "admin/form.html", context | {"back": self.back()})

    def unpriced(self, request: OperatorRequest) -> HttpResponse:
        scope = {name: clean(request.POST.get(name, "")) for name in ("provider", "model")}
        return redirect(self.row_url(service.price_unpriced(**scope, actor=request.actor)))

    def detail_context(self, request: OperatorRequest, row: Reconciliation) -> dict[str, Any]:
        repairs = row.repairs.select_related("tenant").order_by("id")
        totals = service.summary(row)["repairs"]
        return {
            "found": row.comparison,
            "totals": totals,
            "standing": ", ".join(
                f"{counted(totals[state], 'repair')} {state}"
                for state in Repair.State.values
                if totals[state]
            ),
            "differences": Paginator(row.differences, PER_PAGE).get_page(request.GET.get("page")),
            "repairs": Paginator(repairs, PER_PAGE).get_page(request.GET.get("repairs")),
        }
