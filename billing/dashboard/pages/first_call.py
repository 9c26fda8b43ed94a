"""Snippets to paste, with this installation's address and a model that the tenant may call."""

import re
from collections.abc import Iterator

from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils import timezone

from billing import catalog
from billing.dashboard.access import TenantRequest, tenant_page
from billing.dashboard.forms import upstreams_of
from billing.dashboard.pages.prices import priced_models
from providers.adapters import ADAPTERS
from providers.adapters.base import Route
from providers.prices import model_prices
from tenants.models import Tenant

CHAT = "/chat/completions"
LANGUAGES = {"curl": "curl", "python": "Python", "javascript": "JavaScript"}
SMALL_MODELS = {  # the others serve gpt-4o-mini
    "anthropic": "claude-haiku-4-5",
    "deepseek": "deepseek-chat",
    "gemini": "gemini-2.5-flash",
    "groq": "openai/gpt-oss-20b",
    "mistral": "mistral-small-latest",
    "openrouter": "openai/gpt-4o-mini",
    "together": "openai/gpt-oss-20b",
    "xai": "grok-4.3",
}
_SAFE_IN_ANY_QUOTES = re.compile(r"[\w./:@-]+").fullmatch


@tenant_page
def first_call(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    if not (upstreams := upstreams_of(tenant)):
        return render(request, "dashboard/first_call.html")
    usual = next(
        (name for name, provider in upstreams.items() if provider == "openai"), next(iter(upstreams))
    )
    name = name if (name := request.GET.get("upstream", "")) in upstreams else usual
    language = language if (language := request.GET.get("language", "")) in LANGUAGES else "curl"
    provider = upstreams[name]
    adapter, base_url = ADAPTERS[provider], f"{settings.PUBLIC_URL}/p/{name}"
    context = {
        "upstreams": upstreams,
        "upstream": name,
        "base_url": base_url,
        "languages": LANGUAGES,
        "language": language,
        "routes": adapter.routes,
        "has_key": tenant.keys.filter(revoked_at=None).exists(),
        "code": _code(provider, adapter.routes, language, base_url, _model(tenant, name, provider)),
    }
    return render(request, "dashboard/first_call.html", context)


def _code(provider: str, routes: list[Route], language: str, base_url: str, model: str) -> str:
    """Empty for a provider with no chat route."""
    if provider not in ("anthropic", "gemini"):
        chat = next((route.path for route in routes if route.path.endswith("/v1" + CHAT)), "")
        if not chat:
            return ""
        provider, base_url = "openai", base_url + chat.removesuffix(CHAT)
    context = {"language": language, "base_url": base_url, "model": model}
    return render_to_string(f"dashboard/snippets/{provider}.txt", context).strip()


def _model(tenant: Tenant, upstream: str, provider: str) -> str:
    view = catalog.fresh()
    allowed = view.access.tenants[tenant.pk].limits.models
    models = filter(_SAFE_IN_ANY_QUOTES, _chat_models(view, tenant, upstream, provider))
    return next((model for model in models if not allowed or allowed.match(model)), "MODEL")


def _chat_models(view: catalog.Catalog, tenant: Tenant, upstream: str, provider: str) -> Iterator[str]:
    if target := view.pricing.upstreams.get(upstream):
        yield from target.model_names
    yield SMALL_MODELS.get(provider, "gpt-4o-mini")
    prices = view.pricing.prices.current(timezone.now())
    for _, model in priced_models(view, tenant, {provider}):
        found = model_prices(prices, provider, model)
        if found and any(price.unit == "output_tokens" and price.unit_usd for price in found.prices):
            yield model
