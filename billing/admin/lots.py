"""Lots, and the allowances that grant some of them."""

from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from billing.admin.cells import TENANT, Column, link, two_lines, url
from billing.admin.credits import MoneyForm
from billing.admin.forms import (
    Section,
    SectionedForm,
    TenantField,
    attempt,
    done,
    form_page,
    given,
    moment_field,
    number_field,
)
from billing.admin.site import OperatorRequest, page, site
from billing.admin.tables import Button, Table, TenantFilter
from billing.book import upkeep
from billing.dashboard import formats
from billing.dashboard.tags import badge
from billing.ledger import store as ledger
from billing.ledger.rows import Kind
from billing.models import Allowance, Lot, Period
from billing.money import plain
from billing.services import allowances


class UnspentFilter(admin.SimpleListFilter):
    title, parameter_name = "credits left", "left"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("some", "Unspent"), ("expiring", "Expiring")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        unspent = queryset.filter(remaining__gt=0)
        return {"some": unspent, "expiring": unspent.exclude(expires_at=None)}.get(
            self.value() or "", queryset
        )


def _source(lot: Lot) -> str:
    source = "Rollover" if lot.rolled_from else formats.words(lot.source)
    return f"{source}, reversed" if lot.reversed_at else source


@admin.register(Lot, site=site)
class Lots(Table):
    slug, title = "lots", "Lots"
    summary = (
        "Each top-up is a lot. This list can be ten minutes behind the charges; a lot’s own page is exact."
    )
    empty = ("coins", "No lots yet", "Add credits to a tenant, or give it an allowance.")
    list_display = [
        Column("Added", "created_at", formats.day, "nowrap", "created_at"),
        TENANT,
        Column("Source", lambda lot: two_lines(_source(lot), lot.reference), css="clip wide-only"),
        Column("Expires", "expires_at", formats.day, "nowrap wide-only", "expires_at"),
        Column("Paid", "paid_usd", formats.usd, "num wide-only"),
        Column("Credits", "credits", formats.credits, "num wide-only"),
        Column("Left", "remaining", formats.credits, "num", "remaining"),
    ]
    facts = [
        TENANT,
        Column("Added", "created_at", formats.moment),
        Column("Source", _source),
        Column("Reference", "reference"),
        Column("Paid", "paid_usd", formats.exact_usd),
        Column("Credits", "credits", formats.exact),
        Column("Left", "remaining", formats.exact),
        Column("Expired", "expired", formats.exact),
        Column("Expires", "expires_at", formats.moment),
        Column("Priority", "priority"),
        Column("Record", lambda lot: link(url("dashboard:record", lot.tenant.slug, lot.req_id), lot.req_id)),
    ]
    change_form_template = "admin/lot.html"
    list_filter = [TenantFilter, UnspentFilter]
    list_select_related = ["tenant"]
    search_fields = ["reference"]
    search_help_text = "Reference"
    ordering = ["-created_at"]

    def changelist_view(self, request: Any, extra_context: Any = None) -> HttpResponse:
        upkeep.catch_up_draws()
        return super().changelist_view(request)

    def detail_view(self, request: OperatorRequest, pk: str) -> HttpResponse:
        upkeep.refresh(self.find(request, pk).tenant_id)
        return super().detail_view(request, pk)

    def detail_context(self, request: OperatorRequest, row: Lot) -> dict[str, Any]:
        is_top_up = ledger.record(row.tenant_id, row.req_id)[0].kind is Kind.TOP_UP
        heading = f"{formats.exact(row.credits)} credits for {row.tenant.name}"
        return {"heading": heading, "reversible": is_top_up and not row.reversed_at}


class AllowanceTerms(SectionedForm):
    credits = number_field("Credits each period", "1000")
    paid_usd = number_field("Paid each period, in US dollars", "0", required=False)
    rollover_cap = number_field(
        "Most credits that roll over", "0", required=False, help_text="The rest expire when the period ends."
    )
    priority = forms.IntegerField(
        required=False,
        widget=forms.TextInput({"placeholder": 0}),
        help_text="The lowest number is spent first.",
    )
    layout = [
        Section("Terms", "They apply to each period.", ("credits", "paid_usd", "rollover_cap", "priority"))
    ]


class NewAllowance(AllowanceTerms, MoneyForm):
    tenant = TenantField("acme", "")
    period = forms.ChoiceField(label="Every", choices=Period.choices, initial=Period.MONTH)
    anchor = moment_field("A period starts at", "Leave it empty for now.")
    layout = [
        Section("Who and when", "These cannot be changed later.", ("tenant", "period", "anchor")),
        *AllowanceTerms.layout,
    ]


def _grants(allowance: Allowance) -> str:
    return f"{formats.exact(allowance.credits)} credits a {allowance.period}"


@admin.register(Allowance, site=site)
class Allowances(Table):
    slug, title = "allowances", "Allowances"
    summary = "Credits that a plan grants each period."
    empty = (
        "coins",
        "No allowances yet",
        "An allowance grants credits at once, and again each day, week or month.",
    )
    add_link = ("New allowance", "admin:allowances-new")
    list_display = [
        Column("Grants", _grants),
        TENANT,
        Column("State", lambda allowance: badge("stopped" if allowance.ended_at else "active")),
        Column("Period ends", "granted_until", formats.moment, "nowrap wide-only"),
        Column("Paid", "paid_usd", formats.exact_usd, "num wide-only"),
        Column("Rollover cap", "rollover_cap", formats.exact, "num wide-only"),
    ]
    facts = [
        *list_display,
        Column("Priority", "priority"),
        Column("Periods count from", "anchor", formats.moment),
        Column("Stopped", "ended_at", formats.moment),
    ]
    buttons = [
        Button(
            "stop",
            "Stop",
            allowances.stop_allowance,
            "The allowance is stopped. What it granted lasts until the period ends.",
            when=lambda allowance: not allowance.ended_at,
            confirm="Stop this allowance? It grants no more, and nothing rolls over.",
        )
    ]
    change_form_template = "admin/allowance.html"
    list_filter = [TenantFilter]
    list_select_related = ["tenant"]
    ordering = ["-id"]

    def get_urls(self) -> list[Any]:
        return [
            page("new", self.new_page, "allowances-new"),
            page("<str:pk>/change", self.change_page, "allowances-change"),
            *super().get_urls(),
        ]

    def detail_context(self, request: OperatorRequest, row: Allowance) -> dict[str, Any]:
        return {"heading": f"{_grants(row)} for {row.tenant.name}"}

    def new_page(self, request: OperatorRequest) -> HttpResponse:
        form = NewAllowance(request.POST or None, initial={"tenant": request.GET.get("tenant")})
        form.fields["tenant"].required = True

        def create() -> Any:
            return form.book(allowances.create_allowance, form.cleaned_data.pop("tenant"), request.actor)

        if allowance := attempt(form, create):
            return done(
                request, "The allowance is made, and its first credits are granted.", self.row_url(allowance)
            )
        summary = "Its first credits are granted at once, in full."
        return form_page(request, form, "New allowance", summary, "Grant", self.back())

    def change_page(self, request: OperatorRequest, pk: str) -> HttpResponse:
        allowance = self.find(request, pk)
        now = {name: plain(Decimal(getattr(allowance, name))) for name in allowances.CHANGEABLE}
        form = AllowanceTerms(request.POST or None, initial=now)

        def change() -> Allowance:
            terms = dict.fromkeys(allowances.CHANGEABLE, 0) | given(form.cleaned_data)
            return allowances.update_allowance(allowance, actor=request.actor, **terms)

        if attempt(form, change):
            return done(request, "Saved. The new terms apply from the next period.", self.row_url(allowance))
        summary = f"New terms apply from the next period, on {formats.day(allowance.granted_until)}."
        back = (allowance.tenant.name, self.row_url(allowance))
        return form_page(request, form, "Change the allowance", summary, "Save", back)
