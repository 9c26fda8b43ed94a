"""Rates, and retuning one: a rehearsal always comes before saving."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from billing import catalog, reports
from billing.admin.cells import STATE, Column, own_slugs, url
from billing.admin.forms import (
    TenantField,
    attempt,
    done,
    moment_field,
    number_field,
    provider_field,
    text_field,
)
from billing.admin.site import OperatorRequest, page, site
from billing.admin.tables import Button, Table, TenantFilter
from billing.dashboard import formats
from billing.models import Rate
from billing.reports.margins import LIST_PRICE_USD
from billing.services import rates as service


class RateForm(forms.Form):
    credits_per_usd = number_field("Credits per US dollar", "130", help_text="Of provider cost.")
    tenant = TenantField("Every tenant", "")
    provider = provider_field("Every provider", required=False)
    model = text_field("Model", "Every model", required=False, max_length=200)
    effective_at = moment_field("From", "Leave it empty for now.")


def markup(credits_per_usd: Decimal) -> Decimal:
    """As a fraction of the provider's cost, where credits sell at their list price."""
    return credits_per_usd * LIST_PRICE_USD - 1


def general_rate() -> dict[str, Decimal]:
    """The rate for whatever has no more specific one, and what it earns."""
    rate = catalog.fresh().access.rates.in_force(0, "", "", timezone.now())
    return {
        "rate": rate,
        "markup": markup(rate),
        "earns_usd": rate * LIST_PRICE_USD,
        "credit_usd": LIST_PRICE_USD,
    }


def scope(rate: Rate) -> str:
    who = rate.tenant.name if rate.tenant else "Every tenant"
    return " · ".join(filter(None, [who, rate.provider, rate.model]))


def retune(request: OperatorRequest) -> HttpResponse:
    """A GET rehearses. Its page has a second form, which posts the very terms that were rehearsed."""
    terms = request.POST or request.GET
    form = RateForm(terms if "credits_per_usd" in terms else None, initial=request.GET.dict())
    draft = attempt(form, lambda: service.draft_rate(**form.cleaned_data))
    if not draft:
        return render(request, "admin/retune.html", {"form": form, "general": general_rate()})
    starts = draft.effective_at if isinstance(draft.effective_at, datetime) else None
    if request.method == "POST":
        service.set_rate(draft, actor=request.actor)
        when = f"will apply from {formats.moment(starts)} UTC" if starts else "applies from now"
        message = (
            f"{formats.exact(draft.credits_per_usd)} credits per dollar {when}. Open holds keep their rate."
        )
        return done(request, message, url("admin:rates"))
    rehearsal = reports.rehearse(draft)
    rates, at = catalog.fresh().access.rates, starts or timezone.now()
    alike = Rate.objects.filter(tenant=draft.tenant, provider=draft.provider, model=draft.model)
    context = {
        "form": form,
        "successor": alike.filter(effective_at__gt=at).last(),
        "credit_usd": LIST_PRICE_USD,
        "draft": draft,
        "scope": scope(draft),
        "starts": starts,
        "terms": {name: terms.get(name, "") for name in form.fields},
        "replaces": rates.in_force(draft.tenant_id or 0, draft.provider, draft.model, at),
        "markup": markup(draft.credits_per_usd),
        "rehearsal": rehearsal,
        "own": own_slugs(),
        "sooner": sum(replay.runs_out_sooner for replay in rehearsal.tenants),
        "page": Paginator(rehearsal.tenants, 50).get_page(request.GET.get("page")),
    }
    return render(request, "admin/retune.html", context)


@admin.register(Rate, site=site)
class Rates(Table):
    slug, title = "rates", "Rates"
    summary = "Credits charged for each dollar of provider cost. The most specific rate wins: tenant, then model, then provider."
    empty = ("gauge", "No rate has been set", "So every tenant pays the default. Retune it to add a markup.")
    add_link = ("Retune", "admin:retune")
    list_display = [
        Column("Applies to", scope, css="clip"),
        STATE,
        Column("Rate", "credits_per_usd", formats.exact, "num"),
        Column("Markup", lambda rate: markup(rate.credits_per_usd), formats.percent, "num soft wide-only"),
        Column("From", "effective_at", formats.moment, "num soft wide-only"),
        Column("Set by", "actor", css="clip soft wide-only"),
    ]
    facts = [*list_display, Column("Set at", "created_at", formats.moment)]
    buttons = [
        Button(
            "cancel",
            "Cancel this rate",
            service.cancel_rate,
            "The scheduled rate is canceled.",
            when=lambda rate: rate.state == "scheduled",
            confirm="Cancel this scheduled rate?",
        )
    ]
    list_filter = [TenantFilter]
    list_select_related = ["tenant"]
    search_fields = ["model", "provider"]
    search_help_text = "Model or provider"
    change_list_template = "admin/rates.html"

    def get_urls(self) -> list[Any]:
        return [page("retune", retune, "retune"), *super().get_urls()]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Rate]:
        return service.with_states()

    def list_context(self, request: OperatorRequest) -> dict[str, Any]:
        return {"general": general_rate()}

    def detail_context(self, request: OperatorRequest, row: Rate) -> dict[str, Any]:
        same_scope = {"tenant": row.tenant and row.tenant.slug, "provider": row.provider, "model": row.model}
        return {
            "heading": f"{formats.exact(row.credits_per_usd)} credits per dollar",
            "links": {"Retune": url("admin:retune", **same_scope)},
        }
