"""The history of the operator's own prices."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from billing.admin.cells import STATE, Column, pairs, url
from billing.admin.prices import as_typed
from billing.admin.site import OperatorRequest, site
from billing.admin.tables import Button, Table
from billing.dashboard import formats
from billing.services import prices as service
from providers.models import PriceOverride
from providers.prices import OVERRIDE_FIELDS

WITHDRAWAL = "Back to the table’s"


def _withdraw(override: PriceOverride, *, actor: str) -> None:
    service.override_price(model=override.model, provider=override.provider, prices=None, actor=actor)


def _terms(override: PriceOverride) -> list[tuple[str, str]]:
    return [
        (OVERRIDE_FIELDS.get(name, name), price) for name, price in as_typed(override.prices or {}).items()
    ]


def _in_brief(override: PriceOverride) -> str:
    return ", ".join(f"{label.split(', ')[0]} {price}" for label, price in _terms(override)) or WITHDRAWAL


@admin.register(PriceOverride, site=site)
class Overrides(Table):
    slug, title = "overrides", "Overrides"
    parent = "prices/"
    summary = "Your own prices, in US dollars. None is ever edited: a later one takes its place."
    empty = (
        "tag",
        "No overrides",
        "Every price comes from the table. Override one that is wrong or missing.",
    )
    add_link = ("Price a model", "admin:price")
    list_display = [
        Column("Model", "model", css="clip"),
        Column("Provider", lambda override: override.provider or "Any", css="wide-only"),
        STATE,
        Column("Prices", _in_brief, css="clip soft wide-only"),
        Column("From", "effective_at", formats.moment, "num soft wide-only"),
    ]
    facts = [
        *list_display[1:3],
        Column("Prices", lambda override: pairs(_terms(override)) or WITHDRAWAL),
        list_display[4],
        Column("Set at", "created_at", formats.moment),
    ]
    buttons = [
        Button(
            "withdraw",
            "Withdraw",
            _withdraw,
            "The model now has the table’s price, if the table has one.",
            when=lambda override: override.prices and override.state == "in_force",
            confirm="Withdraw this override? The model goes back to the table’s price, or to having none.",
        ),
        Button(
            "cancel",
            "Cancel this override",
            service.cancel_override,
            "The scheduled override is canceled.",
            when=lambda override: override.state == "scheduled",
            confirm="Cancel this scheduled override?",
        ),
    ]
    change_list_template = "admin/overrides.html"
    search_fields = ["model", "provider"]
    search_help_text = "Model or provider"

    def get_queryset(self, request: HttpRequest) -> QuerySet[PriceOverride]:
        return service.with_states().order_by("-id")

    def detail_context(self, request: OperatorRequest, row: PriceOverride) -> dict[str, Any]:
        again = url("admin:price", provider=row.provider, model=row.model)
        return {"heading": row.model, "links": {"Change the price": again}}
