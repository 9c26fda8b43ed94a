from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from billing import book
from billing.book import Reason, Refused, clock
from billing.models import Budget
from providers.models import Upstream
from providers.outcomes import Outcome, Status
from tenants.models import ApiKey, Tenant
from tests.support.books import TenantFactory, problems, reserve, reserving, settle

pytestmark = pytest.mark.usefixtures("database")


def caller(tenant, user="", **limits):
    return book.Caller(key_id=ApiKey.issue(tenant=tenant, name="test", **limits)[0].pk, user=user)


def refusal(tenant, *arguments, **fields):
    with pytest.raises(Refused) as raised:
        reserve(tenant, *arguments, **fields)
    return raised.value


@pytest.mark.parametrize("exempt", [False, True])
@pytest.mark.parametrize("holder", ["key", "tenant"])
@pytest.mark.parametrize(
    ("limit", "status", "named"),
    [
        ({"scopes": ["read"]}, (403,), "scope call"),
        ({"upstreams": ["anthropic"]}, (403,), "upstream openai"),
        ({"models": ["gpt-4o", "claude-*"]}, (403,), "model gpt-4o-mini"),
        ({"expires_at": datetime(2020, 1, 1, tzinfo=UTC)}, (401, 403), "expired at 2020"),
        ({"requests_per_minute": 0}, (429,), "requests a minute"),
        ({"max_concurrent": 0}, (429,), "concurrent"),
    ],
)
def test_a_refusal_names_the_limit(limit, status, named, holder, exempt):
    tenant = TenantFactory(credits=1000, operator_exempt=exempt, **(limit if holder == "tenant" else {}))

    refused = refusal(tenant, caller=caller(tenant, **(limit if holder == "key" else {})))

    assert refused.reason.status in status
    assert named in refused.message and holder in refused.message.lower()


def test_revocation_and_suspension_apply_to_the_next_call_and_open_work_still_settles():
    tenant = TenantFactory(credits=1000)
    revoked, other = caller(tenant, models=["gpt-*"]), caller(tenant)
    held = reserve(tenant, caller=revoked)

    ApiKey.objects.filter(pk=revoked.key_id).update(revoked_at=timezone.now())
    assert refusal(tenant, caller=revoked).reason is Reason.INVALID_KEY
    Tenant.objects.update(state="suspended")
    assert refusal(tenant, caller=other).reason is Reason.TENANT_INACTIVE
    assert settle(held, "0.5").credits == 50


def test_a_rate_limit_slides_and_says_when_it_lifts():
    tenant, start = TenantFactory(credits=1000), timezone.now()
    limited = caller(tenant, requests_per_minute=2)

    def after(seconds):
        with clock.set_to(start + timedelta(seconds=seconds)):
            (result,) = book.apply([reserving(tenant, caller=limited)])
        return result.retry_after_seconds if isinstance(result, Refused) else "served"

    waits = [after(seconds) for seconds in (0, 30, 45, 59, 60, 61, 200)]
    assert waits == ["served", "served", 15, 1, "served", 29, "served"]


def test_an_acknowledged_job_takes_no_concurrency_slot():
    tenant = TenantFactory(credits=1000, max_concurrent=1)
    first = reserve(tenant)
    assert refusal(tenant).reason is Reason.TOO_MANY_IN_FLIGHT

    acknowledged = Outcome(status=Status.SUCCEEDED)
    book.apply_one(book.Submit(tenant_id=tenant.pk, req_id=first.req_id, job_id="j", outcome=acknowledged))

    assert reserve(tenant).hold == 100


def test_one_tenant_cannot_use_up_an_upstream():
    Upstream.objects.create(name="openai", provider="openai", credential="k", tenant_max_concurrent=1)
    greedy, other = TenantFactory(credits=1000), TenantFactory(credits=1000)
    reserve(greedy)

    assert "share of this upstream" in refusal(greedy).message
    assert reserve(other).hold == reserve(greedy, upstream="another").hold == 100


def test_a_budget_counts_charges_and_holds_from_before_it_was_made():
    tenant = TenantFactory(credits=1000)
    settle(reserve(tenant), "0.3")
    held = reserve(tenant, "0.4")
    Budget.objects.create(tenant=tenant, period="month", credits=100)

    assert refusal(tenant, "0.31").reason is Reason.CREDITS_HELD
    assert refusal(tenant, "0.71").reason is Reason.BUDGET_EXCEEDED
    settle(held, "0.1")
    assert reserve(tenant, "0.6").hold == 60
    assert problems(tenant) == []


def test_a_budget_binds_only_its_key_or_user():
    tenant = TenantFactory(credits=1000)
    capped, ann, bob = caller(tenant), caller(tenant, "ann"), caller(tenant, "bob")
    Budget.objects.create(tenant=tenant, period="day", credits=10, key_id=capped.key_id)
    Budget.objects.create(tenant=tenant, period="day", credits=10, user="ann")

    assert "this key" in refusal(tenant, caller=capped).message
    assert "user ann" in refusal(tenant, caller=ann).message
    assert reserve(tenant, caller=bob).hold == 100


def test_a_daily_budget_resets_at_the_tenants_midnight():
    tenant = TenantFactory(credits=2000, time_zone="Australia/Brisbane")
    Budget.objects.create(tenant=tenant, period="day", credits=500)

    with clock.set_to(datetime(2999, 1, 1, 13, 59, tzinfo=UTC)):
        settle(reserve(tenant, "5"), "5")
        assert "resets at 2999-01-01T14:00:00+00:00" in refusal(tenant, "0").message
    with clock.set_to(datetime(2999, 1, 1, 14, 1, tzinfo=UTC)):
        assert reserve(tenant, "5").hold == 500


def test_a_correction_frees_budget():
    tenant = TenantFactory(credits=1000)
    Budget.objects.create(tenant=tenant, period="month", credits=100)
    reservation = reserve(tenant)
    settle(reservation, Status.UNRESOLVED)
    assert refusal(tenant, "0.5").reason is Reason.BUDGET_EXCEEDED

    settle(reservation, "0.5")

    assert reserve(tenant, "0.5").hold == 50
    assert problems(tenant) == []


def test_a_budget_counts_the_exempt_tenant_and_does_not_stop_it():
    tenant = TenantFactory(operator_exempt=True)
    budget = Budget.objects.create(tenant=tenant, period="day", credits=1)

    settle(reserve(tenant), "2")

    assert budget.use.spent == Decimal(200)
