from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from billing import book
from billing.book import Refused, clock, upkeep
from billing.book.expiry import period_end
from billing.ledger import store
from billing.models import Allowance, Draw, DrawMark, Lot
from providers.outcomes import Status
from tenants.models import Tenant
from tests.support.books import TenantFactory, account_of, problems, reserve, rows_of, settle, top_up

pytestmark = pytest.mark.usefixtures("database")


def day(n, hour=0):
    return datetime(2026, 1, 1, hour, tzinfo=UTC) + timedelta(days=n - 1)


def on(n, hour=0):
    return clock.set_to(day(n, hour))


def remaining(tenant):
    book.tend(tenant.pk)
    assert problems(tenant) == []
    return list(Lot.objects.filter(tenant=tenant).order_by("seq").values_list("remaining", flat=True))


def spend(tenant, credits):
    return settle(reserve(tenant, "0"), Decimal(credits) / 100)


def refund(tenant, row, credits=None, op_id="r1"):
    op = book.Refund(
        tenant_id=tenant.pk, req_id=row.req_id, op_id=op_id, credits=credits, reason="Sorry", actor="me"
    )
    return book.apply_one(op)


def allow(tenant, **terms):
    allowance = Allowance.objects.create(tenant=tenant, credits=100, period="day", anchor=day(1), **terms)
    book.tend(tenant.pk)
    return allowance


def test_charges_draw_by_priority_then_expiry_then_age():
    tenant = TenantFactory()
    with on(1):
        top_up(tenant, 10)
        top_up(tenant, 10)
        top_up(tenant, 10, expires_at=day(9))
        top_up(tenant, 10, expires_at=day(5))
        top_up(tenant, 10, priority=-1)
        spend(tenant, 15)
        assert remaining(tenant) == [10, 10, 10, 5, 0]
        spend(tenant, 17)
        assert remaining(tenant) == [8, 10, 0, 0, 0]


def test_a_run_of_charges_is_one_draw():
    tenant = TenantFactory(credits=100)
    with on(400):
        for _ in range(5):
            spend(tenant, 1)
            book.tend(tenant.pk)

    assert list(Draw.objects.values_list("first_seq", "last_seq", "credits")) == [(2, 6, 5)]


def test_a_top_up_repays_debt_first():
    tenant = TenantFactory(credits=10)
    spend(tenant, 25)
    top_up(tenant, 20)

    assert remaining(tenant) == [0, 5]


def test_expired_credits_cannot_be_reserved_even_if_no_worker_ran():
    tenant = TenantFactory()
    with on(1):
        top_up(tenant, 100, expires_at=day(2))
    with on(2), pytest.raises(Refused, match="0 are available"):
        reserve(tenant, "0.01")

    assert [(row.kind, row.amount) for row in rows_of(tenant)] == [("expiry", -100)]


def test_beat_books_an_expiry_and_draws_on_an_idle_account():
    tenant = TenantFactory()
    with on(1):
        top_up(tenant, 100, expires_at=day(2))
    idle = TenantFactory(credits=5)

    upkeep.tend_due_accounts()
    upkeep.catch_up_draws()

    assert (account_of(tenant).balance, account_of(tenant).due_at) == (0, None)
    assert DrawMark.objects.get(tenant=idle).seq == 1


def test_credits_held_at_expiry_pay_for_that_call_and_the_rest_lapses():
    tenant = TenantFactory()
    with on(1):
        top_up(tenant, 100, expires_at=day(2))
        top_up(tenant, 50)
        held = reserve(tenant, "0.3")
    with on(3):
        assert remaining(tenant) == [30, 50]
        spend(tenant, 5)
        assert remaining(tenant) == [30, 45]
        settle(held, "0.1")
        assert account_of(tenant).balance == 45
        assert remaining(tenant) == [0, 45]

    assert [row.amount for row in rows_of(tenant) if row.kind == "expiry"] == [-70, -20]


def test_an_allowance_is_granted_at_once_and_then_once_a_period_without_a_gap():
    tenant = TenantFactory()
    with on(1, 9):
        allow(tenant)
        book.tend(tenant.pk)
        assert account_of(tenant).balance == 100
    with on(2):
        assert reserve(tenant, "1").hold == account_of(tenant).balance == 100


def test_unused_allowance_rolls_over_up_to_its_cap_through_missed_periods():
    tenant = TenantFactory()
    with on(1):
        allow(tenant, rollover_cap=150, paid_usd=1)
        spend(tenant, 40)
    with on(2):
        assert sum(remaining(tenant)) == 160
    with on(5):
        assert sum(remaining(tenant)) == account_of(tenant).balance == 250

    assert sum(row.kind == "top_up" for row in store.rows(tenant.pk)) == 5
    assert Lot.objects.filter(rolled_from=1).get().paid_usd == Decimal("0.6")


def test_a_closed_tenant_gets_no_allowance():
    tenant = TenantFactory()
    with on(1):
        allow(tenant, rollover_cap=100)
    Tenant.objects.update(state="closed")
    with on(2):
        assert remaining(tenant) == [0]


@pytest.mark.parametrize(
    ("period", "anchor", "moment", "end"),
    [
        ("month", "2026-01-31T00:00+01:00", "2026-02-10T00:00Z", "2026-02-28T00:00+01:00"),
        ("month", "2026-01-31T00:00+01:00", "2026-02-28T00:00+01:00", "2026-03-31T00:00+02:00"),
        ("month", "2046-01-15T00:00+01:00", "2026-02-01T00:00Z", "2026-02-15T00:00+01:00"),
        ("day", "2020-01-01T00:00+01:00", "2026-07-01T12:00Z", "2026-07-02T00:00+02:00"),
        ("week", "2026-01-05T00:00+01:00", "2026-01-01T00:00Z", "2026-01-05T00:00+01:00"),
    ],
)
def test_periods_follow_the_tenants_calendar(period, anchor, moment, end):
    read = datetime.fromisoformat
    allowance = Allowance(tenant=Tenant(time_zone="Europe/Paris"), period=period, anchor=read(anchor))

    assert period_end(allowance, read(moment)) == read(end)


def test_a_refund_goes_back_to_the_lots_that_the_charge_drew():
    tenant = TenantFactory(credits=10)
    top_up(tenant, 100)
    spend(tenant, 4)
    charge = spend(tenant, 16)
    spend(tenant, 1)

    refund(tenant, charge, Decimal(12))
    assert remaining(tenant) == [2, 99]
    assert refund(tenant, charge, Decimal(12)).seq == account_of(tenant).seq
    refund(tenant, charge, op_id="r2")
    assert remaining(tenant) == [6, 99]
    with pytest.raises(Refused, match="already refunded"):
        refund(tenant, charge, op_id="r3")


def test_a_refund_of_debt_goes_to_the_lot_that_repaid_it():
    tenant = TenantFactory(credits=10)
    charge = spend(tenant, 30)
    top_up(tenant, 50)

    refund(tenant, charge)

    assert remaining(tenant) == [10, 50]


@pytest.mark.parametrize(("truth", "balance"), [("0", 100), ("0.1", 100), ("0.5", 70)])
def test_the_truth_after_a_refunded_floor_does_not_refund_it_again(truth, balance):
    tenant = TenantFactory(credits=100)
    reservation = reserve(tenant, "0.2")
    refund(tenant, settle(reservation, Status.UNRESOLVED))

    settle(reservation, truth)

    assert remaining(tenant) == [balance]


def test_a_reversal_takes_back_a_top_up_once_and_what_was_spent_becomes_debt():
    tenant = TenantFactory()
    bought = top_up(tenant, 100, paid_usd=Decimal(1))
    spend(tenant, 30)
    top_up(tenant, 10)
    reverse = book.Reverse(tenant_id=tenant.pk, req_id=bought.req_id, reason="Chargeback", actor="me")

    assert [row.amount for row in book.apply([reverse, reverse])] == [-100, -100]
    assert (remaining(tenant), account_of(tenant).balance) == ([0, 0], -20)


def charge_back(tenant, req_id):
    book.apply_one(book.Reverse(tenant_id=tenant.pk, req_id=req_id, reason="Chargeback", actor="me"))


@pytest.mark.parametrize("bought", [0, 50])
def test_a_refund_makes_good_what_the_reversal_of_an_expired_lot_took_for_that_charge(bought):
    tenant = TenantFactory()
    with on(1):
        expiring = top_up(tenant, 100, expires_at=day(2))
        charge = spend(tenant, 30)
        if bought:
            top_up(tenant, bought)
    with on(3):
        charge_back(tenant, expiring.req_id)
        assert sum(remaining(tenant)) == max(bought - 30, 0)
        refund(tenant, charge)

    assert sum(remaining(tenant)) == account_of(tenant).balance == bought


def test_a_reversal_takes_its_own_rolled_over_credits_before_any_others():
    tenant = TenantFactory()
    with on(1):
        allow(tenant, rollover_cap=100)
        top_up(tenant, 500, priority=-1)
    with on(2):
        charge_back(tenant, store.rows(tenant.pk)[0].req_id)

        assert remaining(tenant) == [0, 500, 0, 100]
