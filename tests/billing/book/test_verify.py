import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from billing import book
from billing.ledger import store
from billing.models import Budget
from tests.support.books import TenantFactory, costing, reserve, settle


@pytest.fixture
def tenant(database):
    tenant = TenantFactory(credits=1000)
    Budget.objects.create(tenant=tenant, period="month", credits=1000)
    for _ in range(3):
        settle(reserve(tenant), costing("0.1", input_tokens=5))
    reserve(tenant)
    book.tend(tenant.pk)
    return tenant


def test_sound_books_pass(tenant, capsys):
    call_command("verify")

    assert "The books hold. Tenants: 1. Rows: 4." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("tampering", "problem"),
    [
        ("UPDATE {ledger} SET amount = -1 WHERE seq = 3", "row 3: the amount is -1 and should be -10"),
        ("UPDATE {ledger} SET cost_usd = 0 WHERE seq = 3", "row 3: the cost"),
        ("UPDATE {ledger} SET credits_per_usd = 90 WHERE seq = 3", "row 3: the charge"),
        ("UPDATE {ledger} SET ts = ts - interval '1 day' WHERE seq = 3", "row 3 is dated before"),
        ("DELETE FROM {ledger} WHERE seq = 3", "row 4 follows row 2"),
        ("DELETE FROM {ledger} WHERE seq = 4", "the ledger at row 3"),
        ("UPDATE billing_account SET balance = balance + 1", "the balance is 971 and should be 970"),
        ("UPDATE billing_account SET held = 0", "the held credits"),
        ("UPDATE billing_account SET in_flight = '{{}}'", "calls in flight"),
        ("UPDATE billing_budgetuse SET spent = 0", "the count of budget"),
        ("UPDATE billing_lot SET remaining = credits", "lot 1 differs"),
        ("UPDATE billing_draw SET credits = 1", "draw 1 differs"),
    ],
)
def test_tampering_is_noticed(tenant, capsys, tampering, problem):
    ledger = store.table(tenant.pk)
    with connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE {ledger} DISABLE TRIGGER append_only")
        cursor.execute(tampering.format(ledger=ledger))

    with pytest.raises(CommandError, match="do not hold"):
        call_command("verify")
    assert problem in capsys.readouterr().out
