"""The tenant's own prices: the table at the tenant's rate, for the models that it may call."""

from dataclasses import dataclass
from decimal import Decimal

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone

from billing import catalog, reports
from billing.dashboard.access import TenantRequest, tenant_page
from billing.dashboard.forms import upstreams_of
from billing.text import clean
from providers import prices as table
from tenants.models import Tenant

COLUMNS = ("input_tokens", "cache_read_tokens", "output_tokens")


@dataclass
class Price:
    label: str
    credits: Decimal
    usd: Decimal
    per_million: bool


@dataclass
class Offer:
    model: str
    provider: str
    in_use: bool
    credits_per_usd: Decimal
    columns: list[Price | None]
    others: list[Price]

    @property
    def folds_others(self) -> bool:
        return len(self.others) > 2


def priced_models(
    view: catalog.Catalog, tenant: Tenant, providers: set[str], search: str = ""
) -> list[tuple[str, str]]:
    """Each (provider, model) that has a price and that the tenant's limits allow."""
    allowed = view.access.tenants[tenant.pk].limits.models
    return [
        (provider, model)
        for listed_under, model in table.models(view.pricing.prices.current(timezone.now()), search)
        for provider in ({listed_under} & providers if listed_under else sorted(providers))
        if not allowed or allowed.match(model)
    ]


@tenant_page
def prices(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    view, search = catalog.fresh(), clean(request.GET.get("q", ""))
    providers = set(upstreams_of(tenant).values())
    provider = provider if (provider := request.GET.get("provider")) in providers else ""
    recent = reports.usage(tenant, reports.Filters.last_days(30, tenant.time_zone), ("provider", "model"))
    in_use = {(group.key[0], table.undated(group.key[1])) for group in recent.groups}
    models = set(priced_models(view, tenant, {provider} if provider else providers, search))
    page = Paginator(sorted(models, key=lambda name: (name not in in_use, name)), 40).get_page(
        request.GET.get("page")
    )
    context = {
        "search": search,
        "provider": provider,
        "providers": sorted(providers),
        "page": page,
        "offers": [_offer(view, tenant, *name, in_use=name in in_use) for name in page],
    }
    return render(request, "dashboard/prices.html", context)


def _offer(view: catalog.Catalog, tenant: Tenant, provider: str, model: str, *, in_use: bool) -> Offer:
    now = timezone.now()
    rate = view.access.rates.in_force(tenant.pk, provider, model, now)
    found = table.model_prices(view.pricing.prices.current(now), provider, model)
    columns: dict[str, Price | None] = dict.fromkeys(COLUMNS)
    others = []
    for unit in found.prices if found else ():
        price = Price(unit.label, unit.unit_usd * unit.per * rate, unit.unit_usd * unit.per, unit.per > 1)
        # A label has a comma before its conditions, such as a tier or a long context.
        if unit.unit in columns and "," not in unit.label:
            columns[unit.unit] = price
        else:
            others.append(price)
    return Offer(model, provider, in_use, rate, list(columns.values()), others)
