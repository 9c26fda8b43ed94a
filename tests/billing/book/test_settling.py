from decimal import Decimal

import pytest
from django.db import IntegrityError, connection, transaction

from billing import book
from billing.book import Reason, Refused
from billing.ledger import store
from billing.models import Rate, Reservation
from providers.outcomes import Item, Outcome, Status, Unpriced
from tests.support.books import (
    TenantFactory,
    account_of,
    costing,
    problems,
    reserve,
    rows_of,
    settle,
    top_up,
)

pytestmark = pytest.mark.usefixtures("database")

SEEN = [Item("output_tokens", Decimal(10), Decimal("0.001"), floor=True)]


@pytest.mark.parametrize(
    ("outcome", "cost_usd", "unpriced_reason", "credits", "basis"),
    [
        (costing("0.03"), "0.03", None, "3", "actual"),
        (
            Outcome(status=Status.SUCCEEDED, missing=Unpriced.MODEL_UNKNOWN),
            None,
            "model_unknown",
            "20",
            "floor",
        ),
        (Outcome(status=Status.SUCCEEDED), None, "unit_missing", "20", "floor"),
        (Outcome(status=Status.PROVIDER_ERROR), "0", None, "0", "zero"),
        (costing("0.03", Status.PROVIDER_ERROR), "0.03", None, "3", "actual"),
        (
            Outcome(status=Status.PROVIDER_ERROR, work_began=True, floor=SEEN),
            None,
            "outcome_unknown",
            "1",
            "floor",
        ),
        (Outcome(status=Status.UNRESOLVED), None, "outcome_unknown", "20", "floor"),
        (Outcome(status=Status.NEVER_DISPATCHED), "0", None, "0", "zero"),
        (Outcome(status=Status.FAILED, work_began=True), None, "settlement_terminal", "0", "zero"),
        (costing("0.03", Status.FAILED), "0.03", None, "3", "actual"),
        (
            Outcome(status=Status.FAILED, missing=Unpriced.UNIT_MISSING),
            None,
            "settlement_terminal",
            "20",
            "floor",
        ),
        (Outcome(status=Status.CANCELED), None, "settlement_terminal", "0", "zero"),
        (Outcome(status=Status.EXPIRED, work_began=True), None, "settlement_terminal", "20", "floor"),
        (Outcome(status=Status.ABANDONED), None, "settlement_terminal", "20", "floor"),
    ],
)
def test_every_ending_settles_by_the_table(outcome, cost_usd, unpriced_reason, credits, basis):
    tenant = TenantFactory(credits=100)

    settle(reserve(tenant, "0.5", "0.2"), outcome)

    (row,) = rows_of(tenant)
    assert row.cost_usd == (cost_usd and Decimal(cost_usd))
    assert (row.unpriced_reason, row.credits, row.basis) == (unpriced_reason, Decimal(credits), basis)
    assert (account_of(tenant).available, account_of(tenant).held) == (100 - Decimal(credits), 0)
    assert problems(tenant) == []


def test_ten_dimes_spend_exactly_a_dollar():
    tenant = TenantFactory(credits=100)
    for _ in range(10):
        settle(reserve(tenant, "0.1"), "0.1")

    assert account_of(tenant).balance == 0
    with pytest.raises(Refused) as refusal:
        reserve(tenant, "0")
    assert refusal.value.reason is Reason.INSUFFICIENT_CREDITS


def test_a_tiny_cost_is_rounded_up_once():
    tenant = TenantFactory(credits=1)

    row = settle(reserve(tenant, "0.001"), "0.00000000000001")

    assert (row.cost_usd, row.credits) == (Decimal("1e-12"), Decimal("1e-9"))
    assert problems(tenant) == []


def test_a_cost_above_the_hold_is_charged_in_full_and_the_debt_blocks():
    tenant = TenantFactory(credits=10)
    settle(reserve(tenant, "0.05"), "0.25")

    with pytest.raises(Refused, match="balance is -15"):
        reserve(tenant, "0.01")
    top_up(tenant, 20)
    assert reserve(tenant, "0.05").hold == account_of(tenant).balance == 5


def test_the_exempt_tenant_goes_negative():
    tenant = TenantFactory(operator_exempt=True)

    assert settle(reserve(tenant, "5"), "2").balance_after == -200


def test_a_repeated_settlement_returns_the_first_result():
    tenant = TenantFactory(credits=100)
    reservation = reserve(tenant)
    first = settle(reservation, "0.1")

    assert settle(reservation, "0.9").seq == settle(reservation, Status.UNRESOLVED).seq == first.seq
    assert account_of(tenant).balance == 90


@pytest.mark.parametrize("kind", ["call", "settlement"])
def test_the_database_itself_refuses_a_second_settlement(kind):
    tenant = TenantFactory(credits=100)
    settle(reserve(tenant), "0.1")
    ledger = store.table(tenant.pk)

    with pytest.raises(IntegrityError, match="a_request_settles_once"), connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {ledger} SELECT (jsonb_populate_record(e, %s)).* FROM {ledger} e WHERE seq = 2",
            [f'{{"seq": 3, "kind": "{kind}"}}'],
        )


@pytest.mark.parametrize(("truth", "credits"), [("0.05", 5), ("0.7", 70), (Status.NEVER_DISPATCHED, 0)])
def test_the_truth_after_a_floor_is_one_correction_at_the_captured_rate(truth, credits):
    tenant = TenantFactory(credits=100)
    reservation = reserve(tenant, "0.5", "0.2")
    settle(reservation, Status.UNRESOLVED)
    Rate.objects.create(credits_per_usd=999)

    settle(reservation, truth)
    settle(reservation, "0.33")

    floor, correction = rows_of(tenant)
    assert (correction.kind, correction.supersedes) == ("correction", floor.seq)
    assert (correction.credits, correction.amount) == (credits, 20 - credits)
    assert account_of(tenant).balance == 100 - credits
    assert problems(tenant) == []


def test_a_retune_does_not_reprice_an_open_reservation():
    tenant = TenantFactory(credits=1000)
    before = reserve(tenant)
    Rate.objects.create(credits_per_usd=150)

    assert (settle(before, "1").credits, settle(reserve(tenant), "1").credits) == (100, 150)


def test_the_most_specific_rate_in_force_wins():
    tenant, other = TenantFactory(credits=1000), TenantFactory(credits=1000)
    Rate.objects.create(credits_per_usd=110)
    Rate.objects.create(credits_per_usd=120, provider="openai")
    Rate.objects.create(credits_per_usd=130, model="gpt-4o")
    Rate.objects.create(credits_per_usd=140, tenant=tenant)
    Rate.objects.create(credits_per_usd=999, tenant=other, effective_at="2999-01-01T00:00Z")

    assert reserve(tenant, model="gpt-4o").credits_per_usd == 140
    assert reserve(other, model="gpt-4o").credits_per_usd == 130
    assert reserve(other, model="gpt-4o-2024-08-06").credits_per_usd == 130
    assert reserve(other, model="o3").credits_per_usd == 120
    assert reserve(other, model="claude", provider="anthropic").credits_per_usd == 110


@pytest.mark.parametrize("model", ["gemini-2.5-flash", "models/gemini-2.5-flash", "GEMINI-2.5-Flash"])
def test_a_models_rate_covers_every_spelling_that_has_its_price(model):
    Rate.objects.create(credits_per_usd=130, model="Gemini-2.5-flash")

    assert reserve(TenantFactory(credits=1000), model=model, provider="gemini").credits_per_usd == 130


def test_one_tenant_cannot_settle_anothers_reservation():
    tenant, other = TenantFactory(credits=100), TenantFactory(credits=100)
    reservation = reserve(tenant)

    with pytest.raises(Refused) as refusal:
        book.apply_one(book.Settle(tenant_id=other.pk, req_id=reservation.req_id, outcome=costing("0")))
    assert refusal.value.reason is Reason.NOT_FOUND
    assert account_of(tenant).held == 100


def test_a_submit_keeps_the_hold_and_its_ending_is_a_settlement():
    tenant = TenantFactory(credits=100)
    reservation = reserve(tenant, "0.6")
    submit = book.Submit(
        tenant_id=tenant.pk, req_id=reservation.req_id, job_id="j1", outcome=Outcome(status=Status.SUCCEEDED)
    )

    assert [row.seq for row in book.apply([submit, submit])] == [2, 2]
    assert problems(tenant) == []
    with pytest.raises(Refused) as refusal:
        reserve(tenant, "0.6")
    assert refusal.value.reason.status == 402

    row = settle(reservation, "0.1")
    assert (row.kind, row.job_id, row.supersedes, row.balance_after) == ("settlement", "j1", 2, 90)
    assert problems(tenant) == []


def test_a_shortfall_caused_by_calls_in_flight_says_to_retry():
    tenant = TenantFactory(credits=100)
    reserve(tenant, "0.6")

    with pytest.raises(Refused) as refusal:
        reserve(tenant, "0.6")
    assert (refusal.value.reason.status, refusal.value.retry_after_seconds) == (429, 1)


def test_operations_roll_back_with_the_callers_transaction():
    tenant = TenantFactory(credits=100)

    with pytest.raises(ZeroDivisionError), transaction.atomic():
        reserve(tenant)
        raise ZeroDivisionError

    assert (account_of(tenant).held, Reservation.objects.count()) == (0, 0)


def test_any_text_is_stored_as_text():
    tenant = TenantFactory(credits=100)
    text = "a'\"\\{},%s\x00\ud800é"
    reservation = reserve(tenant, model=text, caller=book.Caller(user=text, tags={text: text}))

    settle(reservation, Outcome(status=Status.UNRESOLVED, detail=text * 1000))

    (row,) = rows_of(tenant)
    stored = "a'\"\\{},%s\ufffd\ufffdé"
    assert (row.user, row.model, row.tags, len(row.detail)) == (stored, stored, {stored: stored}, 1000)
