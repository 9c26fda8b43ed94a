"""The prices in force, and the form that overrides them."""

from decimal import Decimal
from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone

from billing import catalog
from billing.admin.cells import url
from billing.admin.forms import (
    PairsField,
    Section,
    SectionedForm,
    attempt,
    done,
    given,
    moment_field,
    number_field,
    provider_field,
    text_field,
)
from billing.admin.site import OperatorRequest
from billing.dashboard import formats
from billing.money import plain
from billing.services.prices import override_price
from billing.text import clean
from providers import prices as table
from providers.adapters import ADAPTERS
from providers.models import PriceOverride
from providers.prices import fields as names
from providers.prices.overrides import MILLION, PER_MILLION

COLUMNS = ("input_cost_per_token", "cache_read_input_token_cost", "output_cost_per_token")
TYPED_AS = {stored: typed for typed, stored in PER_MILLION.items()}


def in_force() -> table.PriceList:
    return catalog.fresh().pricing.prices.current(timezone.now())


def as_typed(prices: dict[str, Any]) -> dict[str, str]:
    """Stored prices as the form takes them: the plain token prices by the million."""
    return {
        TYPED_AS.get(name, name): plain(Decimal(price) * (MILLION if name in TYPED_AS else 1))
        for name, price in prices.items()
    }


class PriceForm(SectionedForm):
    model = text_field("Model", "As the provider spells it", max_length=200)
    provider = provider_field("Any provider", required=False)
    effective_at = moment_field("From", "Leave it empty for now.")
    prices = PairsField(
        "Other prices",
        "input_per_million_batch = 1.25",
        "One a line, for a tier, a long context or a variant.",
    )

    def __init__(
        self, data: Any, model: str, provider: str, current: dict[str, str], own: dict[str, str]
    ) -> None:
        """`current` is the prices in force, and `own` the override that this one will replace."""
        others = {name: price for name, price in own.items() if name not in table.OVERRIDE_FIELDS}
        super().__init__(data, initial=own | {"model": model, "provider": provider, "prices": others})
        for name, label in table.OVERRIDE_FIELDS.items():
            self.fields[name] = number_field(label.split(", USD")[0], current.get(name, ""), required=False)
        tokens, units = [*PER_MILLION], [name for name in names.PRICES if name not in names.TOKENS]
        rest = [*names.UPLIFTS, *names.LIMITS, "prices"]

        def folded(title: str, summary: str, fields: list[str]) -> Section:
            return Section(title, summary, fields, not any(self.initial.get(name) for name in fields))

        self.layout = [
            Section("Model", "", ("model", "provider", "effective_at")),
            Section(
                "Tokens",
                "US dollars a million. Those left empty move in step with input or output.",
                tokens[:4],
            ),
            folded(
                "Other tokens", "Long-lived cache writes, audio, images, video and reasoning.", tokens[4:]
            ),
            folded("Media and tools", "US dollars for one unit.", units),
            folded("Limits, uplifts and tiers", "The limits size a call’s hold.", rest),
        ]

    def clean(self) -> None:
        """The service names every fault under one heading, so each price is first tried alone."""
        typed = given({name: self.cleaned_data.get(name) for name in table.OVERRIDE_FIELDS})
        for name, price in typed.items():
            try:
                table.clean_prices({name: price})
            except forms.ValidationError as error:
                self.add_error(name, formats.words(error.messages[0].partition(": ")[2]))
        self.all_prices = typed | self.cleaned_data.get("prices", {})
        if twice := typed.keys() & self.cleaned_data.get("prices", {}):
            self.add_error("prices", f"{min(twice)} is also given above. Keep one of the two.")
        if not self.all_prices and not self.errors:
            self.add_error("input_per_million", "Give at least one price.")

    def save(self, actor: str) -> PriceOverride:
        terms = {name: self.cleaned_data[name] for name in ("model", "provider", "effective_at")}
        return override_price(prices=self.all_prices, actor=actor, **terms)


def price_list(request: OperatorRequest) -> HttpResponse:
    prices, search = in_force(), clean(request.GET.get("q", ""))
    provider = provider if (provider := request.GET.get("provider", "")) in ADAPTERS else ""
    mine = {"", *(target.provider for target in catalog.fresh().pricing.upstreams.values())}
    found = sorted(table.models(prices, search, provider), key=lambda name: name[0] not in mine)
    page = Paginator(found, 50).get_page(request.GET.get("page"))
    lines = []
    for listed in filter(None, (table.model_prices(prices, *name) for name in page)):
        units = {price.name: price for price in listed.prices}
        lines.append(
            {
                "listed": listed,
                "url": url("admin:price", provider=listed.provider, model=listed.model),
                "columns": [
                    units.pop(name).unit_usd * MILLION if name in units else None for name in COLUMNS
                ],
                "others": list(units.values()),
            }
        )
    context = {
        "search": search,
        "provider": provider,
        "providers": ADAPTERS,
        "page": page,
        "lines": lines,
        "snapshot": prices.lookup.snapshot.name,
        "add_url": url("admin:price", provider=provider, model=search.strip()),
    }
    return render(request, "admin/prices.html", context)


def price(request: OperatorRequest) -> HttpResponse:
    """One model's prices, beside the form that overrides them."""
    prices = in_force()
    provider, model = (clean(request.GET.get(name, "")) for name in ("provider", "model"))
    listed = table.model_prices(prices, provider, model) if model else None
    override = prices.lookup.overrides.get((provider, model.lower()))
    current = as_typed({unit.name: unit.unit_usd for unit in listed.prices}) if listed else {}
    form = PriceForm(
        request.POST or None, model, provider, current, as_typed(override.prices or {}) if override else {}
    )
    if saved := attempt(form, lambda: form.save(request.actor)):
        message = f"{saved.model} has your price from {formats.moment(saved.effective_at)} UTC."
        return done(request, message, url("admin:overrides-detail", saved.pk))
    context = {
        "form": form,
        "title": model or "Price a model",
        "summary": "An override replaces the one before it. A call keeps the prices in force when it began.",
        "submit": "Save the override",
        "back": ("Prices", url("admin:prices")),
        "model": model,
        "listed": listed,
    }
    return render(request, "admin/price.html", context)
