from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from billing import book
from billing.book import clock, sql
from billing.models import Alert, Allowance, Budget, Delivery
from billing.services import alerts, budgets
from tests.billing.alerts.conftest import fired, last_alert, spend, subscribe
from tests.support.books import TenantFactory, reserve, reserving, settle, top_up


def set_low(tenant, credits):
    alerts.set_low_balance(tenant, Decimal(credits), actor="test")


def refuse(tenant, usd, **fields):
    with pytest.raises(book.Refused):
        reserve(tenant, usd, **fields)


def in_(**time):
    return clock.set_to(timezone.now() + timedelta(**time))


def test_a_low_balance_fires_once_and_again_only_after_it_was_above(acme):
    set_low(acme, 50)
    spend(acme, "0.49")
    assert fired(acme) == []

    spend(acme, "0.01")
    spend(acme, "0.1")
    top_up(acme, 10)
    assert fired(acme) == ["balance.low"]
    assert last_alert().data == {"balance": "50", "available": "50", "threshold": "50"}

    top_up(acme, 1)
    spend(acme, "0.02")
    assert fired(acme) == ["balance.low"] * 2


def test_a_level_that_the_balance_is_already_under_fires_at_once(acme):
    set_low(acme, 200)
    set_low(acme, 300)
    assert fired(acme) == ["balance.low"]


def test_holds_are_no_crossing(acme):
    set_low(acme, 50)
    held = reserve(acme, "0.9")
    refuse(acme, "0.5")  # only its own call is in the way
    settle(held, "0.01")
    assert fired(acme) == []


def test_the_instant_between_two_allowances_is_no_crossing(database):
    tenant = TenantFactory()
    Allowance.objects.create(tenant=tenant, credits=100, period="day", anchor=timezone.now())
    set_low(tenant, 50)
    with in_(days=3):
        book.tend(tenant.pk)
    assert fired(tenant) == []


def test_credits_that_expire_can_block(database):
    tenant = TenantFactory()
    top_up(tenant, 5, expires_at=timezone.now() + timedelta(hours=1))
    with in_(hours=2):
        book.tend(tenant.pk)
    assert fired(tenant) == ["balance.blocked"]


def test_many_connections_crossing_together_fire_once(acme):
    set_low(acme, 50)
    Budget.objects.create(tenant=acme, period="month", credits=100)
    held = [reserve(acme, "0.01") for _ in range(8)]

    def finish(reservation):
        settle(reservation, "0.2")
        book.apply([reserving(acme, "5")])
        connection.close()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(finish, held))

    assert sorted(fired(acme)) == ["balance.blocked", "balance.low", "budget.near", "budget.reached"]


def test_an_alert_and_its_delivery_commit_with_the_row_or_not_at_all(acme, monkeypatch):
    subscribe(acme, "ann@example.com")
    held = reserve(acme, "0.5")

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(sql, "write", lambda *_, **__: 1 / 0)
        settle(held, "1")
    with transaction.atomic():
        settle(held, "1")
        transaction.set_rollback(True)
    assert (fired(acme), Delivery.objects.count()) == ([], 0)

    settle(held, "1")
    settle(held, "1")
    assert (fired(acme), Delivery.objects.count()) == (["balance.blocked"], 1)


def test_no_query_is_added_where_nothing_crosses(acme):
    def queries(work):
        with CaptureQueriesContext(connection) as captured:
            work()
        return [query["sql"] for query in captured if "billing_" in query["sql"]]

    Budget.objects.create(tenant=acme, period="month", credits=100)
    set_low(acme, 50)
    spend(acme, "0.01")

    assert queries(lambda: spend(acme, "0.01")) == []
    assert len(queries(lambda: spend(acme, "0.85"))) == 1
    assert len(queries(lambda: refuse(acme, "5"))) == 1
    assert queries(lambda: [spend(acme, "0.01"), refuse(acme, "5")]) == []


def test_a_refusal_blocks_once_until_credits_are_added(acme):
    for _ in range(3):
        refuse(acme, "2")
        spend(acme, "0.01")
    assert fired(acme) == ["balance.blocked"]
    assert last_alert().data == {"balance": "100", "available": "100", "needed": "200"}

    top_up(acme, 10)
    refuse(acme, "2")
    assert fired(acme) == ["balance.blocked"] * 2


def test_one_oversized_call_does_not_hide_a_real_block_later(acme):
    refuse(acme, "50")
    with in_(hours=2):
        refuse(acme, "50")
        assert fired(acme) == ["balance.blocked"]
        spend(acme, "0.999")
        refuse(acme, "0.01")
    assert fired(acme) == ["balance.blocked"] * 2


def test_a_top_up_that_leaves_debt_does_not_end_the_block(acme):
    spend(acme, "2")
    top_up(acme, 50)
    refuse(acme, "0.01")
    assert fired(acme) == ["balance.blocked"]


def test_the_exempt_tenant_is_never_blocked_but_its_budgets_warn(database):
    ours = TenantFactory(operator_exempt=True)
    Budget.objects.create(tenant=ours, period="month", credits=10)
    spend(ours, "1")
    spend(ours, "1")
    assert fired(ours) == ["budget.reached"]
    assert last_alert().data["enforced"] is False


def test_a_budget_warns_then_is_reached_and_starts_afresh_each_period(acme):
    budget = Budget.objects.create(tenant=acme, period="day", credits=10, user="ann")
    ann = {"caller": book.Caller(user="ann")}

    for day in range(2):
        with in_(days=day):
            spend(acme, "0.2")
            spend(acme, "0.079", **ann)
            assert fired(acme) == ["budget.near", "budget.reached"] * day
        for step in (spend, spend, refuse, refuse):
            with in_(days=day):
                step(acme, "0.001" if step is spend else "0.05", **ann)

    assert fired(acme) == ["budget.near", "budget.reached"] * 2
    expected = {"budget": budget.pk, "user": "ann", "credits": "10", "spent": "8.1", "needed": "5"}
    assert expected.items() <= last_alert().data.items()


def test_a_budget_that_is_used_up_at_once_each_period_fires_each_period(acme):
    Budget.objects.create(tenant=acme, period="day", credits=10)
    for day in range(2):
        with in_(days=day):
            refuse(acme, "0.5")
            refuse(acme, "0.5")
    assert fired(acme) == ["budget.reached"] * 2


def test_raising_a_budget_arms_it_again(acme):
    budget = Budget.objects.create(tenant=acme, period="month", credits=10)
    spend(acme, "0.1")
    budgets.update_budget(budget, credits=Decimal(20), actor="test", by_operator=True)
    spend(acme, "0.06")
    spend(acme, "0.04")
    assert fired(acme) == ["budget.reached", "budget.near", "budget.reached"]


def test_a_tenant_cannot_flood_a_mailbox_by_crossing_a_line_again_and_again(acme, endpoint):
    hook = subscribe(acme, endpoint.url)
    mailboxes = [subscribe(acme, "a@example.com"), subscribe(None, "b@example.com", events=hook.events[:4])]
    with pytest.raises(ValidationError, match="already"):
        subscribe(acme, "A@example.com")
    for _ in range(12):
        set_low(acme, 1000), set_low(acme, 0)
        Budget.objects.create(tenant=acme, period="day", credits=10)
    spend(acme, "1")

    def told(subscription):
        return Counter(subscription.deliveries.values_list("alert__type", flat=True))

    assert told(hook) == {"balance.low": 12, "budget.reached": 12, "balance.blocked": 1}
    for mailbox in mailboxes:
        assert told(mailbox) == {"balance.low": 10, "budget.reached": 10, "balance.blocked": 1}
    Alert.objects.update(created_at=timezone.now() - timedelta(hours=1))
    set_low(acme, 1000)
    assert told(mailboxes[0])["balance.low"] == 11


def test_an_alert_goes_to_its_own_tenants_subscribers_and_to_an_operator_who_asks(acme):
    wanted = [subscribe(acme, "a@example.com"), subscribe(None, "b@example.com", events=["balance.blocked"])]
    subscribe(acme, "c@example.com", events=["balance.low"])
    subscribe(acme, "d@example.com", enabled=False)
    subscribe(TenantFactory(), "e@example.com")
    subscribe(None, "f@example.com")

    spend(acme, "1")

    assert {delivery.subscription for delivery in Delivery.objects.all()} == set(wanted)
