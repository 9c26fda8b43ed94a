from decimal import Decimal

import pytest

from billing import book, reports
from billing.models import Budget
from billing.reports import Filters
from providers.outcomes import Outcome, Status, Unpriced
from tests.billing.reports.history import call, five_requests, job, tokens
from tests.support.books import TenantFactory, reserve, settle


@pytest.fixture
def tenant(database):
    return TenantFactory(credits=100)


def by(tenant, grouping, **filters):
    return {
        group.key[0]: group.totals for group in reports.usage(tenant, Filters(**filters), grouping).groups
    }


def test_a_job_counts_once_and_a_pending_one_is_left_out_of_the_cost(tenant):
    five_requests(tenant)

    total = reports.usage(tenant, Filters(), percentiles=True).total

    assert (total.requests, total.input_tokens, total.output_tokens) == (5, 4600, 1400)
    assert (total.cost_usd, total.credits) == (Decimal("0.001530"), Decimal("0.153"))
    assert (total.unpriced_rows, total.pending_settlement_rows, total.no_price_rows) == (1, 1, 0)
    assert total.percentiles_usd == {50: Decimal("0.00036"), 90: Decimal("0.00045"), 99: Decimal("0.00045")}
    assert reports.balance(tenant).json() == {
        "balance": "99.847",
        "held": "1",
        "available": "98.847",
        "unpriced_rows": 1,
        "pending_settlement_rows": 1,
    }


def test_a_correction_takes_the_place_of_its_floor_in_every_group(tenant):
    hold = call(tenant, Status.UNRESOLVED)
    assert by(tenant, "model")["gpt-4o-mini"].cost_usd is None

    settle(hold, tokens(1200, 300, model="gpt-4o-mini-2024-07-18"))

    ((model, totals),) = by(tenant, "model").items()
    assert (model, totals.requests, totals.credits) == ("gpt-4o-mini-2024-07-18", 1, Decimal("0.036"))
    assert (totals.floors, totals.floor_credits, totals.unpriced_rows) == (0, 0, 0)
    assert list(by(tenant, "status")) == ["succeeded"]


def test_a_failed_job_is_unpriced_but_needs_no_price_and_is_not_pending(tenant):
    job(tenant, ending=Status.FAILED)
    call(tenant, Outcome(status=Status.SUCCEEDED, missing=Unpriced.MODEL_UNKNOWN))

    total = reports.usage(tenant, Filters()).total

    assert total.unpriced_by_reason == {"settlement_terminal": 1, "model_unknown": 1}
    assert (total.cost_usd, total.no_price_rows, total.pending_settlement_rows) == (None, 1, 0)


def test_a_request_is_in_each_of_its_tags_but_once_in_the_total(tenant):
    call(tenant, "0.001", tags={"team": "search", "env": "prod"})
    call(tenant, "0.002")

    report = reports.usage(tenant, Filters(), "tag", percentiles=True)

    assert [group.key[0] for group in report.groups] == ["", "env=prod", "team=search"]
    assert (report.total.requests, report.total.percentiles_usd[50]) == (2, Decimal("0.001"))


def test_a_limit_keeps_the_largest_groups_and_the_whole_total(tenant):
    for number in range(1, 5):
        call(tenant, f"0.00{number}", user=f"o'user 100%\\{number}")

    report = reports.usage(tenant, Filters(), "user", limit=2)

    assert [group.label[-1] for group in report.groups] == ["4", "3"]
    assert (report.omitted, report.total.credits) == (2, 1)


def test_everyones_usage_shows_the_operators_own_spend_apart(tenant):
    own = TenantFactory(operator_exempt=True, slug="own", name="Our own")
    call(tenant, "0.001")
    call(own, "0.004")

    report = reports.usage(None, Filters(), "tenant")

    assert [(group.key[0], group.label) for group in report.groups] == [
        ("own", "Our own"),
        (tenant.slug, tenant.name),
    ]
    assert (report.total.cost_usd, report.total.exempt_cost_usd) == (Decimal("0.005"), Decimal("0.004"))
    assert "usd" not in str(report.json(sees_cost=False))


def test_what_the_money_bought_adds_up_to_the_charges(tenant):
    five_requests(tenant)
    call(tenant, Status.UNRESOLVED)

    bought = reports.purchases(tenant, Filters())

    assert [line.json(sees_cost=True) for line in bought] == [
        {"category": "uncached input", "cost_usd": "0.00069", "credits": "0.069"},
        {"category": "output", "cost_usd": "0.00084", "credits": "0.084"},
        {"category": "estimates", "cost_usd": None, "credits": "1"},
    ]


def test_a_budget_counts_its_own_users_charges_and_holds(tenant):
    budget = Budget.objects.create(tenant=tenant, user="ada", period="day", credits=5)
    call(tenant, "0.005", user="ada")
    call(tenant, Status.UNRESOLVED, user="ada")
    call(tenant, "0.007", user="bob")
    reserve(tenant, "0.02", caller=book.Caller(user="ada"))

    status = reports.budget_status(budget)

    assert (status.spent, status.held, status.remaining) == (Decimal("1.5"), 2, Decimal("1.5"))
    assert (status.unpriced_rows, status.pending_settlement_rows) == (1, 0)
    assert (budget.use.spent, budget.use.held) == (status.spent, status.held)


def test_credits_last_as_long_as_the_recent_pace_allows(tenant):
    assert reports.runway(tenant, Decimal(100)).days_left is None
    call(tenant, "0.2")

    assert reports.runway(tenant, Decimal(80)) == reports.Runway(Decimal(20), Decimal(4))


def test_pending_rows_open_as_those_that_the_total_counted(tenant):
    pending = five_requests(tenant)

    for unpriced in [(Unpriced.SETTLEMENT_PENDING,), tuple(Unpriced)]:
        assert [row.req_id for row in reports.ledger_page(tenant, Filters(unpriced=unpriced)).rows] == [
            pending.req_id
        ]
    assert [row.kind for row in reports.ledger_page(tenant, Filters(q="job_settled")).rows] == [
        "settlement",
        "submit",
    ]
    assert len(reports.ledger_page(tenant, Filters(model="gpt-4o-mini")).rows) == 6
    assert by(tenant, "kind", q="job_settled")["settlement"].requests == 1
