import re
from decimal import Decimal
from html import unescape
from types import SimpleNamespace

import pytest

from billing import book
from billing.models import Budget, Rate
from billing.services import invitations
from providers.models import Upstream
from providers.outcomes import Outcome, Status, Unpriced
from tenants.models import ApiKey
from tests.billing.reports.history import call, job, tokens
from tests.support.books import TenantFactory, reserve, settle, top_up
from tests.support.pages import client_as

MARKUP = "<img src=x>\"'&"


def text_of(response):
    """What a person reads, with single spaces."""
    assert response.status_code == 200
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


@pytest.fixture(autouse=True)
def quick_passwords(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]


@pytest.fixture
def acme(database):
    return TenantFactory(slug="acme", credits=1000)


@pytest.fixture
def owner(acme):
    return client_as("owner", acme)


@pytest.fixture
def story(database):
    """A tenant with one of everything, at 137 credits a dollar, and with markup wherever text can go."""
    tenant = TenantFactory(slug="acme", name=MARKUP)
    Upstream.objects.create(name="openai", provider="openai", credential="secret")
    Rate.objects.create(tenant=tenant, credits_per_usd=137)
    lot = top_up(tenant, 1000, paid_usd=Decimal("12.34"), reference=MARKUP)
    key, _ = ApiKey.issue(tenant=tenant, name=MARKUP, models=["gpt-*", MARKUP])
    caller = {"key_id": key.pk, "user": MARKUP, "tags": {"team": MARKUP}}
    by_hand = {"tenant_id": tenant.pk, "reason": MARKUP, "actor": MARKUP}
    found = SimpleNamespace(
        tenant=tenant,
        key=key,
        top_up=lot,
        call=call(tenant, tokens(1200, 300), **caller),
        error=call(tenant, Outcome(status=Status.PROVIDER_ERROR, detail=f"Over $5.00 {MARKUP}"), **caller),
        floor=call(tenant, Status.UNRESOLVED),
        no_price=call(tenant, Outcome(status=Status.SUCCEEDED, missing=Unpriced.MODEL_UNKNOWN), model=MARKUP),
        corrected=call(tenant, Status.UNRESOLVED),
        refunded=call(tenant, tokens(4000, 0)),
        settled_job=job(tenant, "job_settled", tokens(1000, 500)),
        failed_job=job(tenant, MARKUP, Status.FAILED),
        pending_job=job(tenant, "job_pending"),
        in_flight=reserve(tenant, "0.02"),
        adjustment=book.apply_one(book.Adjust(req_id="adj_1", credits=Decimal(-5), **by_hand)),
        budget=Budget.objects.create(tenant=tenant, period="day", credits=50, key=key, user=MARKUP),
    )
    settle(found.corrected, tokens(2000, 0))
    book.apply_one(book.Refund(req_id=found.refunded.req_id, op_id="1", **by_hand))
    found.invitation, _ = invitations.invite(
        tenant, email="new@example.com", role="viewer", actor="test", by_operator=False
    )
    return found
