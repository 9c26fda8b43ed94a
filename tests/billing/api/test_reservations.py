from decimal import Decimal

import pytest
from django.db import OperationalError

from billing import book
from billing.book import sql
from providers.outcomes import Outcome, Status
from tests.support import books
from tests.support.api import ok, refused

HOLDS = "/tenants/acme/reservations"
USAGE = {"provider": "openai", "model": "gpt-4o-mini", "usage": {"input_tokens": 1000, "output_tokens": 500}}
MINE = {"input_per_million": "1000", "output_per_million": "2000"}


@pytest.fixture
def meter(api, acme):
    return api.as_key(acme, scopes=["meter"])


def hold(api, key="a", **body):
    return ok(api.post(HOLDS, {"estimate_usd": "0.02", "hold_usd": "0.1", **body}, key=key), 201)["req_id"]


def settle(api, req_id, outcome="succeeded", **body):
    return api.post(f"{HOLDS}/{req_id}/settle", {"outcome": outcome, **body})


@pytest.mark.parametrize(
    ("outcome", "body", "usd", "reason", "credits", "basis"),
    [
        ("succeeded", {"usd": "0.03"}, "0.03", None, "3", "actual"),
        ("succeeded", {"usd": "5"}, "5", None, "500", "actual"),
        ("succeeded", USAGE, "0.00045", None, "0.045", "actual"),
        ("succeeded", {**USAGE, "usd": 0.5}, "0.5", None, "50", "actual"),
        ("succeeded", {}, None, "unit_missing", "2", "floor"),
        ("succeeded", {**USAGE, "usage": {}}, None, "unit_missing", "2", "floor"),
        ("succeeded", {**USAGE, "model": "unheard-of"}, None, "model_unknown", "2", "floor"),
        ("provider_error", {}, "0", None, "0", "zero"),
        ("provider_error", {"usd": 0}, "0", None, "0", "zero"),
        ("provider_error", {"usd": "0.01"}, "0.01", None, "1", "actual"),
        ("provider_error", {**USAGE, "cut_short": True}, None, "outcome_unknown", "0.045", "floor"),
        ("unresolved", {}, None, "outcome_unknown", "2", "floor"),
        ("unresolved", USAGE, None, "outcome_unknown", "2", "floor"),
        ("unresolved", {**USAGE, "usage": {"output_tokens": 50_000}}, None, "outcome_unknown", "3", "floor"),
        ("never_dispatched", {}, "0", None, "0", "zero"),
    ],
)
def test_a_settlement_follows_the_outcome_table(api, acme, outcome, body, usd, reason, credits, basis):
    row = ok(settle(api, hold(api), outcome, **body))

    assert (row["status"], row["venue"]) == (outcome, "external")
    assert (row["cost"]["usd"], row["cost"]["unpriced_reason"]) == (usd, reason)
    assert (row["charge"]["credits"], row["charge"]["basis"]) == (credits, basis)
    assert (books.account_of(acme).balance, books.account_of(acme).held) == (100 - Decimal(credits), 0)


def test_a_hold_is_listed_until_it_settles_and_a_repeat_holds_nothing_more(meter, acme):
    req_id = hold(meter, tags={"team": "search"})

    assert hold(meter, tags={"team": "search"}, hold_usd=0.10, deadline_seconds="7200.0") == req_id
    assert "another body" in refused(meter.post(HOLDS, {"estimate_usd": "0.03"}, key="a"), 409)
    (listed,) = meter.all(HOLDS)
    assert (listed["hold"], listed["estimate"], listed["state"]) == ("10", "2", "open")

    ok(settle(meter, req_id, usd="0.01"))
    assert hold(meter, tags={"team": "search"}) == req_id
    assert ok(meter.get(f"{HOLDS}/{req_id}"))["state"] == "settled"
    assert (meter.all(HOLDS), books.account_of(acme).held) == ([], 0)


def test_a_settlement_is_final_unless_it_was_a_floor(api, acme):
    known, doubted = hold(api, "a"), hold(api, "b")
    first = ok(settle(api, known, usd="0.01"))
    ok(settle(api, doubted, "unresolved"))

    assert ok(settle(api, known, usd="0.09")) == ok(settle(api, known, **USAGE)) == first
    correction = ok(settle(api, doubted, **USAGE))
    assert (correction["kind"], correction["amount"]) == ("correction", "1.955")
    assert ok(settle(api, doubted, usd="0.5")) == correction
    record = ok(api.get(f"/tenants/acme/records/{doubted}"))
    assert [row["kind"] for row in record["rows"]] == ["call", "correction"]


def test_a_reservation_settles_at_the_rate_and_prices_that_it_captured(api, acme):
    before = hold(api, "a")
    ok(api.post("/rates", {"credits_per_usd": 10}))
    ok(api.post("/prices", {"model": "gpt-4o-mini", "prices": MINE}))
    after = hold(api, "b")

    assert ok(settle(api, before, **USAGE))["charge"]["credits"] == "0.045"
    assert ok(settle(api, after, **USAGE))["charge"]["credits"] == "20"


def test_a_model_that_had_no_price_is_corrected_at_the_operators(api, acme):
    req_id, report = hold(api), {**USAGE, "model": "unheard-of"}
    ok(settle(api, req_id, **report))
    ok(api.post("/prices", {"model": "unheard-of", "prices": MINE}))

    assert ok(settle(api, req_id, **report))["cost"]["usd"] == "2"


def test_only_the_exempt_tenant_may_hold_what_it_lacks(api, acme):
    assert "100 are available" in refused(api.post(HOLDS, {"estimate_usd": 2}, key="a"), 402)
    ok(api.patch("/tenants/acme", {"operator_exempt": True}))
    ok(api.post(HOLDS, {"estimate_usd": 2}, key="a"))


def test_a_suspended_tenant_starts_nothing_but_still_settles(api, meter):
    req_id = hold(meter)
    ok(api.patch("/tenants/acme", {"state": "suspended"}))

    assert "suspended" in refused(meter.post(HOLDS, {"estimate_usd": "0.01"}, key="b"), 403)
    ok(settle(meter, req_id, usd="0.01"))


def test_a_meter_key_is_held_to_its_own_limits(api, acme):
    meter = api.as_key(acme, scopes=["meter"], max_concurrent=1)
    hold(meter)
    second = meter.post(HOLDS, {"estimate_usd": "0.01"}, key="b")

    assert "max_concurrent" in refused(second, 429)
    assert second["Retry-After"] == "1"


def test_nobody_settles_a_call_or_a_job_that_tollbook_follows(api, meter, acme):
    call, job = books.reserve(acme, "0.1"), books.reserve(acme, "0.1")
    book.apply_one(
        book.Submit(
            tenant_id=acme.pk, req_id=job.req_id, job_id="j", outcome=Outcome(status=Status.SUCCEEDED)
        )
    )

    for held in (call, job):
        refused(settle(meter, held.req_id, "never_dispatched"), 403)
        refused(settle(api, held.req_id, "never_dispatched"), 409)
    assert books.account_of(acme).held == 20


def test_a_settlement_whose_first_write_fails_is_booked_once_by_its_retries(api, acme, monkeypatch):
    req_id, write = hold(api), sql.write

    def write_and_fail(changes, commit):
        write(changes, commit=False)
        raise OperationalError

    with monkeypatch.context() as patch:
        patch.setattr(sql, "write", write_and_fail)
        refused(settle(api, req_id, usd="0.25"), 503)

    assert ok(settle(api, req_id, usd="0.25")) == ok(settle(api, req_id, usd="0.25"))
    assert [row.credits for row in books.rows_of(acme)] == [25]


@pytest.mark.parametrize(("charges", "closing"), [(["0.1"] * 10, "0"), (["0.03333"], "96.667")])
def test_every_view_shows_the_same_exact_spend(api, acme, charges, closing):
    rows = [ok(settle(api, hold(api, str(n)), usd=usd)) for n, usd in enumerate(charges)]

    statement = ok(api.get(f"/tenants/acme/statements/{rows[-1]['ts'][:7]}"))
    total = ok(api.get("/tenants/acme/usage"))["total"]
    assert ok(api.get("/tenants/acme/balance"))["balance"] == closing
    assert rows[-1]["balance_after"] == statement["closing_balance"] == closing
    assert Decimal(total["credits"]) == 100 * Decimal(total["cost_usd"]) == 100 - Decimal(closing)


def test_only_the_operator_corrects_a_gateway_floor(api, meter, acme):
    call = books.reserve(acme, "0.1")
    books.settle(call, Status.UNRESOLVED)

    refused(settle(meter, call.req_id, "never_dispatched"), 403)
    assert ok(settle(api, call.req_id, usd="0.04"))["amount"] == "6"


def test_another_tenants_reservation_is_not_found(api, acme):
    books.TenantFactory(slug="other", credits=100)
    theirs = ok(api.post("/tenants/other/reservations", {"estimate_usd": "0.1"}, key="a"))["req_id"]

    refused(api.get(f"{HOLDS}/{theirs}"), 404)
    refused(settle(api, theirs, usd=1), 404)
    refused(settle(api, theirs, **USAGE), 404)


def test_a_meter_key_sees_cost_and_rate_only_with_show_cost(api, meter):
    def replies(key):
        req_id = hold(meter, key)
        return (
            meter.get(HOLDS).text + settle(meter, req_id, **USAGE).text + meter.get(f"{HOLDS}/{req_id}").text
        )

    assert "usd" not in replies("a")
    ok(api.patch("/tenants/acme", {"show_cost": True}))
    assert replies("b").count('"credits_per_usd":"100"') == 3


def test_a_report_that_makes_no_sense_leaves_the_hold(api, acme):
    req_id = hold(api)
    for outcome, body, cause in [
        ("abandoned", {}, "outcome"),
        ("succeeded", {"usd": "-1"}, "negative"),
        ("succeeded", {"cost": "1"}, "cost"),
        ("succeeded", {"usage": {"input_tokens": 1}}, "model"),
        ("succeeded", {**USAGE, "usage": {"prompt_tokens": 1}}, "usage.prompt_tokens"),
        ("succeeded", {**USAGE, "usage": {"input_tokens": -1}}, "usage.input_tokens"),
        ("succeeded", {**USAGE, "usage": {"input_tokens": 10**30}}, "usage.input_tokens"),
        ("succeeded", {**USAGE, "usage": {"reasoning_tokens": 1}}, "reasoning"),
        ("succeeded", {**USAGE, "usage": {"units": {"a\x00": 1}}}, "usage.units"),
        ("unresolved", {"usd": 0}, "no known cost"),
        ("never_dispatched", {"usd": 1}, "never left"),
    ]:
        assert cause in refused(settle(api, req_id, outcome, **body), 400)
    assert "hold_usd" in refused(api.post(HOLDS, {"estimate_usd": 1, "hold_usd": "0.5"}, key="b"), 400)
    assert "30 days" in refused(api.post(HOLDS, {"estimate_usd": 1, "deadline_seconds": 1e11}, key="b"), 400)
    assert (books.account_of(acme).held, books.rows_of(acme)) == (10, [])
