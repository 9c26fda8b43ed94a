"""Fills an empty installation with the cast and its history."""

from datetime import datetime, timedelta
from decimal import Decimal

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from billing.demo import history
from billing.demo.cast import ACME, ACTOR, ENGINE, GLOBEX, PREFIX, STUDIO, TENANTS, WORK, secret_of
from billing.engines.fitting import create_engine
from billing.models import Allowance, Budget, Rate
from billing.tenancy import open_tenant
from providers.models import Upstream
from providers.simulators import SIMULATORS
from tenants.models import ApiKey, Membership, Tenant, digest

FIRST_PAGE = f"/t/{ACME}/"


class HoldsRealData(Exception):
    pass


def check_is_demo() -> None:
    """Tenants are never deleted, so samples must not join real ones."""
    if Tenant.objects.exists() and not Tenant.objects.filter(slug=ACME).exists():
        raise HoldsRealData(
            "This installation has real tenants, and demo data would stay in its books for good. "
            "Run the demo with TOLLBOOK_DATA_DIR set to a new folder, and without DATABASE_URL."
        )


@transaction.atomic
def seed(simulator_urls: dict[str, str]) -> None:
    """Point the demo's upstreams at where their simulators now listen. The first time, add all the rest."""
    for provider, url in simulator_urls.items():
        where = {"provider": provider, "base_url": url, "credential": SIMULATORS[provider].credential}
        Upstream.objects.update_or_create(name=PREFIX + provider, retired_at=None, defaults=where)
    if Tenant.objects.exists():
        return
    now = timezone.now()
    month = history.last_month(now)
    since = month - history.LEAD_IN
    # Demo tenants reach only simulators, whatever real upstreams are added.
    upstreams = [PREFIX + provider for provider in simulator_urls]
    tenants = {slug: _open(slug, upstreams, since) for slug in TENANTS}
    _agree_terms(tenants, month, since)
    history.write(tenants, now)
    create_engine(
        name=ENGINE,
        upstream=f"{PREFIX}openai",
        model="gpt-4o-mini",
        max_output_tokens=1000,
        timeout_seconds=30,
        attempts=3,
        deadline_seconds=120,
        actor=ACTOR,
    )
    acme = tenants[ACME]
    Budget.objects.create(tenant=acme, period="month", credits=12_000)
    Budget.objects.create(tenant=acme, period="week", credits=2000, key=acme.keys.get(name="Agents"))
    Budget.objects.create(tenant=acme, period="day", credits=250, user="user-01")


def first_call(public_url: str) -> str:
    """A call to paste into a shell."""
    return (
        f"curl -i {public_url}/p/demo-openai/v1/chat/completions \\\n"
        f"  -H 'Authorization: Bearer {secret_of(ACME)}' \\\n"
        "  -H 'Content-Type: application/json' \\\n"
        """  -d '{"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}'"""
    )


def _open(slug: str, upstreams: list[str], since: datetime) -> Tenant:
    tenant = open_tenant(Tenant(slug=slug, upstreams=upstreams, created_at=since, **TENANTS[slug]))
    for name in sorted({work.key for work in WORK if work.tenant == slug}):
        per_minute = 60 if name == "Staging" else None
        key, _ = ApiKey.issue(tenant=tenant, name=name, created_at=since, requests_per_minute=per_minute)
        key.digest, key.hint = digest(secret_of(slug, name)), secret_of(slug, name)[-4:]
        key.save()
    for role in Membership.Role.values:
        address = f"{role}@{slug}.example"
        user = User.objects.create_user(address, address)  # with no password, so nobody can sign in as it
        Membership.objects.create(tenant=tenant, user=user, role=role, created_at=since)
    return tenant


def _agree_terms(tenants: dict[str, Tenant], month: datetime, since: datetime) -> None:
    retuned = month + timedelta(days=14)
    Rate.objects.create(
        tenant=tenants[GLOBEX], credits_per_usd=110, effective_at=retuned, created_at=retuned, actor=ACTOR
    )
    Allowance.objects.create(
        tenant=tenants[STUDIO],
        credits=3200,
        period="month",
        anchor=month,
        rollover_cap=500,
        paid_usd=Decimal(39),
        created_at=since,
    )
