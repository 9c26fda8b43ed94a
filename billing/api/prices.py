from bisect import bisect_right
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from django.utils import timezone
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import CharField

from billing.api import paging, shapes
from billing.api.fields import Credits, Measured, ModelBody, Moment, Usd, optional_text
from billing.api.schema import documented, page_of
from billing.api.views import TenantView, View, shown
from billing.services.prices import cancel_override, override_price, with_states
from providers import prices
from providers.models import PriceOverride
from tenants.models import Scope

Name = tuple[str, str]  # a provider and a model


class OverrideSerializer(ModelBody):
    prices = serializers.DictField(
        child=Measured(zero=True),
        allow_null=True,
        help_text="USD by name, such as `input_per_million` and `output_per_million`. Null withdraws them.",
    )
    effective_at = Moment(required=False)

    class Meta:
        model = PriceOverride
        fields = ["id", "provider", "model", "prices", "effective_at", "created_at"]
        read_only_fields = ["created_at"]


class PriceQuery(paging.PageQuery):
    provider = optional_text()
    model = optional_text(help_text="A whole name.")


class TableQuery(PriceQuery):
    q = optional_text(help_text="Words of the provider's or the model's name.")


class UnitPrice(serializers.Serializer):
    name = CharField()
    unit = CharField()
    label = CharField()  # type: ignore[assignment]
    per = serializers.IntegerField(help_text="How many units the price is for.")
    credits = Credits(required=False, help_text="Only in a tenant's price list.")
    usd = Usd(**shapes.COST_ONLY)


class PricedModel(serializers.Serializer):
    provider = CharField()
    model = CharField()
    prices = UnitPrice(many=True)
    source = CharField(**shapes.COST_ONLY)  # type: ignore[assignment]
    credits_per_usd = Credits(**shapes.COST_ONLY)


class Overrides(View):
    @documented(page_of(OverrideSerializer), query=PriceQuery)
    def get(self, request: Request) -> Response:
        """List the operator's overrides, newest first."""
        query = self.query(PriceQuery)
        scope = {name: query[name] for name in ("provider", "model") if name in query}
        return self.page(with_states().filter(**scope), OverrideSerializer, "-id", query=query)

    @documented(OverrideSerializer, body=OverrideSerializer, status=201)
    def post(self, request: Request) -> Response:
        """Price a model from now or a later time. An override never changes: a later one takes its place."""
        override = override_price(actor=self.actor, **self.body(OverrideSerializer))
        return Response(shown(OverrideSerializer, override), 201)


class Override(View):
    @documented(OverrideSerializer)
    def get(self, request: Request, id: int) -> Response:
        """Read an override."""
        return Response(shown(OverrideSerializer, self.find(with_states(), id=id)))

    @documented()
    def delete(self, request: Request, id: int) -> Response:
        """Cancel an override that is still to come."""
        cancel_override(self.find(with_states(), id=id), actor=self.actor)
        return Response(status=204)


class PriceTable(View):
    @documented(page_of(PricedModel), query=TableQuery)
    def get(self, request: Request) -> Response:
        """List the prices in force, in US dollars."""
        query, table = self.query(TableQuery), self.bearer.catalog.pricing.prices.current(timezone.now())
        names = prices.models(table, query.get("q", ""), query.get("provider"))
        return _page(request, query, names, lambda name: _priced(table, name, None, True))


class PriceList(TenantView):
    scopes = {"GET": Scope.READ}

    @documented(page_of(PricedModel), query=TableQuery)
    def get(self, request: Request, slug: str) -> Response:
        """List what the tenant pays in credits for each model that it may use."""
        query, catalog, now = self.query(TableQuery), self.bearer.catalog, timezone.now()
        table, limits = catalog.pricing.prices.current(now), catalog.access.tenants[self.tenant.pk].limits
        providers = {
            target.provider
            for target in catalog.pricing.upstreams.values()
            if target.name in (limits.upstreams or [target.name])
            and target.provider == query.get("provider", target.provider)
        }
        names = {
            (provider, model)
            for priced_at, model in prices.models(table, query.get("q", ""))
            for provider in (providers & {priced_at} if priced_at else providers)
            if not limits.models or limits.models.match(model)
        }

        def show(name: Name) -> dict[str, Any]:
            return _priced(
                table, name, catalog.access.rates.in_force(self.tenant.pk, *name, now), self.sees_cost
            )

        return _page(request, query, sorted(names), show)


def _page(
    request: Request, query: dict[str, Any], names: list[Name], show: Callable[[Name], Any]
) -> Response:
    if "model" in query:
        names = [name for name in names if name[1].lower() == query["model"].lower()]

    def fetch(after: list[str] | None, count: int) -> list[Name]:
        return names[bisect_right(names, tuple(after or ())) :][:count]

    page, following = paging.cut(request, query, fetch, list)
    return Response({"results": [show(name) for name in page], "next": following})


def _priced(table: prices.PriceList, name: Name, rate: Decimal | None, sees_cost: bool) -> dict[str, Any]:
    found = prices.model_prices(table, *name) or prices.ModelPrices(*name, "", [])
    lines = [
        {"name": price.name, "unit": price.unit, "label": price.label, "per": price.per}
        | ({"credits": price.unit_usd * price.per * rate} if rate else {})
        | ({"usd": price.unit_usd * price.per} if sees_cost else {})
        for price in found.prices
    ]
    priced: dict[str, Any] = {"provider": found.provider, "model": found.model, "prices": lines}
    if sees_cost:
        priced |= {"source": found.source} | ({"credits_per_usd": rate} if rate else {})
    return priced
