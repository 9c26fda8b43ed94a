import json
import re
from datetime import UTC, datetime
from decimal import ROUND_UP, Decimal

import pytest
from django.http import QueryDict

from billing.ledger import store
from billing.models import Rate
from billing.reports import FilterForm, ledger_page, row_json
from providers.outcomes import Status
from tests.billing.reports.history import call, job, tokens
from tests.support.books import TenantFactory, rows_of, top_up


def test_a_row_has_the_public_shape(database):
    tenant = TenantFactory(credits=100)
    job(tenant, "resp_1", tokens(1000, 500))

    submit, settlement = (json.loads(json.dumps(row_json(row, sees_cost=True))) for row in rows_of(tenant))

    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", settlement["ts"])
    assert (settlement["kind"], settlement["job_id"], settlement["status"]) == (
        "settlement",
        "resp_1",
        "succeeded",
    )
    assert (settlement["amount"], settlement["balance_after"]) == ("-0.045", "99.955")
    assert (
        settlement["cost"].items() >= {"usd": "0.00045", "unpriced": False, "unpriced_reason": None}.items()
    )
    assert settlement["cost"]["items"][0]["unit_usd"] == "0.00000015"
    assert (
        settlement["charge"].items()
        >= {"credits": "0.045", "basis": "actual", "credits_per_usd": "100"}.items()
    )
    assert submit["cost"].items() >= {"usd": None, "unpriced_reason": "settlement_pending"}.items()
    assert (submit["usage"]["source"], submit["amount"]) == ("absent", "0")


def test_without_cost_a_row_hides_dollars_and_rate_yet_explains_its_charge(database):
    tenant = TenantFactory()
    Rate.objects.create(credits_per_usd=Decimal("137.31"))
    top_up(tenant, 100, paid_usd=Decimal("0.77"))
    outcome = tokens(1001, 503)
    outcome.detail = "Billed $0.000452, that is 0.000452 USD."
    call(tenant, outcome)
    call(tenant, Status.UNRESOLVED)

    _, priced, floor = shown = [row_json(row, sees_cost=False) for row in store.rows(tenant.pk)]

    assert not re.search(r'usd|\$|"cost"|137\.31|0\.77|0\.00045', json.dumps(shown), re.IGNORECASE)
    redone = sum(
        Decimal(item["quantity"]) * Decimal(item["unit_credits"]) for item in priced["charge"]["items"]
    )
    assert redone.quantize(Decimal("1e-9"), ROUND_UP) == Decimal(priced["charge"]["credits"])
    assert floor["charge"]["unpriced_reason"] == "outcome_unknown"


def test_dates_are_whole_days_in_the_viewers_time_zone():
    form = FilterForm({"since": "2026-01-01", "until": "2026-01-02"}, time_zone="Asia/Kolkata")

    assert form.is_valid()
    assert form.filters.since == datetime(2025, 12, 31, 18, 30, tzinfo=UTC)
    assert form.filters.until == datetime(2026, 1, 2, 18, 30, tzinfo=UTC)
    assert [day.day for day in form.filters.days()] == [1, 2]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("since", "01/02/2027"),
        ("since", "0001-01-01"),
        ("until", "9999-12-31"),
        ("until", "2026-12-31"),
        ("time_zone", "Mars/Olympus"),
        ("tag", "team"),
        ("kind", "calls"),
        ("unpriced", "maybe"),
        ("user", "x" * 201),
    ],
)
def test_a_bad_filter_gets_a_message_of_its_own_and_the_others_still_apply(field, value):
    form = FilterForm({"since": "2027-01-01", "model": "large", field: value})

    assert list(form.errors) == [field]
    assert form[field].value() == value
    assert form.filters.model == "large"


@pytest.mark.parametrize(
    "text", ["o'brien\\", "100%s {0} $$", "nul\x00", "half\ud800", "'; DROP TABLE x; --"]
)
def test_any_text_finds_its_own_rows(database, text):
    tenant = TenantFactory(credits=100)
    hold = call(tenant, "0.001", user=text, tags={text: text})
    call(tenant, "0.001", user="other")

    form = FilterForm({"user": text, "tag": f"{text}={text}"})

    assert form.is_valid()
    assert [row.req_id for row in ledger_page(tenant, form.filters).rows] == [hold.req_id]


def test_a_repeated_tag_narrows_and_a_huge_range_makes_no_huge_chart():
    form = FilterForm(QueryDict("tag=a=1&tag=b=2,c=3&since=1970-01-01&until=2999-01-01"))

    assert form.is_valid()
    assert form.filters.tags == ("a=1", "b=2", "c=3")
    assert len(form.filters.days()) == 1000
