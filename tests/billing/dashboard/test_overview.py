import re
from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from billing import book
from billing.dashboard import formats
from billing.models import Allowance, Budget
from tests.billing.dashboard.conftest import text_of
from tests.billing.reports.history import five_requests
from tests.support.books import TenantFactory, reserve, settle, top_up
from tests.support.pages import client_as


def overview(tenant):
    return text_of(client_as("viewer", tenant).get(f"/t/{tenant.slug}/"))


def spender(credits, spent, **fields):
    tenant = TenantFactory(credits=credits, **fields)
    settle(reserve(tenant, "0.01"), Decimal(spent) / 100)
    return tenant


def test_it_shows_what_can_be_spent_where_it_went_and_what_is_stuck(acme):
    five_requests(acme)

    page = overview(acme)

    assert "Available 998.85 credits" in page and "Held 1.00" in page and "Balance 999.85" in page
    assert "0.15 credits on 5 requests" in page
    assert "1 awaiting settlement" in page and "1 job holds 1.00 credits" in page
    assert "Uncached input 45.1% 0.069 Output 54.9% 0.084" in page


def test_it_warns_before_the_block_and_says_why_calls_are_blocked(database):
    assert "blocked" not in overview(spender(1000, 10))
    assert "will be blocked in about 3 days" in overview(spender(40, 10))
    assert "the credits have run out. Ask the operator for a top-up. It will first repay" in overview(
        spender(5, 10)
    )
    assert "Calls are blocked" not in overview(spender(0, 10, operator_exempt=True))
    reserve(held := TenantFactory(credits=100), "1")
    assert "every credit is held" in overview(held)
    assert "this tenant is suspended" in overview(TenantFactory(credits=100, state="suspended"))
    Budget.objects.create(tenant=(capped := spender(1000, 10)), period="day", credits=10)
    assert "The budget for the day is used up" in overview(capped)


def test_credits_do_not_last_past_their_expiry(database):
    tenant = TenantFactory(credits=20)
    top_up(tenant, 5000, expires_at=timezone.now() + timedelta(days=2, hours=1))
    settle(reserve(tenant, "0.01"), "0.1")
    book.tend(tenant.pk)

    assert "as credits expire, calls will be blocked in about 4 days" in overview(tenant)


def test_there_is_no_warning_when_an_allowance_comes_in_time(database):
    tenant = TenantFactory()
    Allowance.objects.create(tenant=tenant, credits=30, period="day", anchor=timezone.now())
    book.tend(tenant.pk)
    settle(reserve(tenant, "0.01"), "0.1")

    page = overview(tenant)

    assert "When the next allowance comes" in page and "running low" not in page


def test_a_refresh_is_empty_until_the_books_move(acme, owner, monkeypatch):
    monkeypatch.setattr("billing.dashboard.pages.overview.SECONDS_FRESH", 10**10)
    url = re.search(r'hx-get="([^"]+)"', owner.get("/t/acme/").text)[1].replace("&amp;", "&")
    assert owner.get(url, headers={"hx-request": "true"}).status_code == 204

    reserve(acme, "1")

    assert "Held 100.00" in text_of(owner.get(url, headers={"hx-request": "true"}))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (formats.credits("0.000000001"), "0.000000001"),
        (formats.credits("0.00456"), "0.0046"),
        (formats.credits("-1234.5"), "−1,234.50"),
        (formats.credits(0), "0.00"),
        (formats.credits(None), "–"),
        (formats.exact("999999999999999.123456789"), "999,999,999,999,999.123456789"),
        (formats.exact("0.123456789012345678901234567890123"), "0.123456789012345678901234567890123"),
        (formats.signed("5"), "+5.00"),
        (formats.usd("-0.000036"), "−$0.000036"),
        (formats.compact(999_950), "1M"),
        (formats.percent(1, 5000), "<0.1%"),
        (formats.percent(1, 0), "–"),
        (formats.duration(59_990), "1 min 0 s"),
    ],
)
def test_a_tiny_figure_is_not_zero_and_neither_is_an_unknown_one(written, expected):
    assert written == expected
