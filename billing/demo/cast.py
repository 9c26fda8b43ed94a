"""The demo's upstreams, tenants and keys."""

from decimal import Decimal

from django.db import transaction
from django.utils.crypto import salted_hmac

from billing import book
from billing.ids import new_id
from billing.tenancy import open_tenant
from providers.models import Upstream
from providers.simulators import SIMULATORS
from tenants.models import ApiKey, Tenant, digest

PREFIX = "demo-"  # of every name, so that none can stand for a real provider account or customer
TENANTS = {  # slug: name, credits
    "demo-acme": ("Acme Support (demo data)", 5000),
    "demo-globex": ("Globex Research (demo data)", 1000),
    "demo-internal": ("Our own tools (demo data)", 0),
}


class HoldsRealData(Exception):
    pass


def check_is_demo() -> None:
    """Tenants are never deleted, so samples must not join real ones."""
    if Tenant.objects.exists() and not Tenant.objects.filter(slug__in=TENANTS).exists():
        raise HoldsRealData(
            "This installation has real tenants, and demo data would stay in its books for good. "
            "Run the demo with TOLLBOOK_DATA_DIR set to a new folder, and without DATABASE_URL."
        )


def secret_of(slug: str) -> str:
    """A demo tenant's key. It is the same at every start, and different in every installation."""
    return f"tb_{salted_hmac(__name__, slug, algorithm='sha256').hexdigest()}"


@transaction.atomic
def seed(simulator_urls: dict[str, str]) -> None:
    """Add what is missing, and point the demo's upstreams at where their simulators now listen."""
    for provider, url in simulator_urls.items():
        Upstream.objects.update_or_create(
            name=PREFIX + provider,
            retired_at=None,
            defaults={"provider": provider, "base_url": url, "credential": SIMULATORS[provider].credential},
        )
    for slug, (name, credits) in TENANTS.items():
        if not Tenant.objects.filter(slug=slug).exists():
            # A demo key reaches only simulators, whatever real upstreams are added.
            upstreams = [PREFIX + provider for provider in simulator_urls]
            tenant = open_tenant(Tenant(slug=slug, name=name, operator_exempt=not credits))
            key, _ = ApiKey.issue(tenant=tenant, name="Demo key", upstreams=upstreams)
            key.digest, key.hint = digest(secret_of(slug)), secret_of(slug)[-4:]
            key.save()
            if credits:
                _top_up(tenant, Decimal(credits))


def _top_up(tenant: Tenant, credits: Decimal) -> None:
    paid_usd = credits / 80
    book.apply_one(
        book.TopUp(
            tenant_id=tenant.pk,
            req_id=new_id("top"),
            credits=credits,
            paid_usd=paid_usd,
            reference="Demo data",
        )
    )


def first_call(public_url: str) -> str:
    """A call to paste into a shell."""
    return (
        f"curl -i {public_url}/p/demo-openai/v1/chat/completions \\\n"
        f"  -H 'Authorization: Bearer {secret_of('demo-acme')}' \\\n"
        "  -H 'Content-Type: application/json' \\\n"
        """  -d '{"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}'"""
    )
