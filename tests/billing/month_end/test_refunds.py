from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import OperationalError, connection

from billing import book
from billing.reports import outages
from billing.services import refunds
from providers.outcomes import Status
from tests.billing.month_end.history import at, floor, january
from tests.support.api import ok, refused
from tests.support.books import TenantFactory, account_of, problems, reserve, rows_of, settle, top_up

OUTAGE = {"since": "2025-01-20T10:00Z", "until": "2025-01-20T11:00Z", "upstream": "openai"}
ORDER = OUTAGE | {"reason": "Outage"}


def test_a_refund_has_an_actor_and_a_reason_and_a_repeat_books_once(api, acme):
    _, charge, _ = january(acme)
    path, body = f"/tenants/acme/records/{charge.req_id}/refund", {"credits": "12", "reason": "Slow"}

    row = ok(api.post(path, body, key="a"), 201)

    assert (row["kind"], row["amount"], row["detail"], row["actor"][:4]) == ("refund", "12", "Slow", "key:")
    assert ok(api.post(path, body, key="a")) == row
    refused(api.post(path, {"reason": "Slow"}, key="a"), 409)
    assert "at most 18" in refused(api.post(path, body | {"credits": "19"}, key="b"), 400)
    assert "reason" in refused(api.post(path, {"reason": " "}, key="b"), 400)
    assert "Idempotency-Key" in refused(api.post(path, body), 400)
    refused(api.as_key(acme, scopes=["meter"]).post(path, body, key="b"), 403)
    refused(api.post(path.replace("acme", TenantFactory().slug), body, key="b"), 404)
    assert ok(api.post(path, {"reason": "The rest"}, key="b"))["amount"] == "18"


def test_a_chargeback_takes_back_the_cash_and_the_revenue_in_its_own_month(api, acme):
    bought, charge, _ = january(acme)
    path = f"/tenants/acme/top-ups/{bought.req_id}/reverse"

    with at("2025-02-03"):
        first, second = (ok(api.post(path, {"reason": "Chargeback"})) for _ in range(2))

    assert (first, first["balance_after"]) == (second, "-40")
    refused(api.post(path.replace(bought.req_id, charge.req_id), {"reason": "No top-up"}), 404)
    usd = ok(api.get("/close/2025-02"))["usd"]
    assert [usd[name] for name in ("cash_reversed", "revenue", "closing_owed")] == ["8", "-0.32", "0"]


@pytest.fixture
def hit(acme):
    """Of Acme's floors, the outage has 10 + 10 + 6 credits left to refund. It has 10 of the other tenant's."""
    other = TenantFactory(slug="other")
    with at("2025-01-20T09:00"):
        top_up(acme, 1000), top_up(other, 1000)
        floor(acme)
        began_before = reserve(acme, "0.1")
    with at("2025-01-20T10:30"):
        settle(began_before, Status.UNRESOLVED)
        plain, in_part = floor(acme), floor(acme)
        refunds.refund(acme, in_part.req_id, credits=4, reason="Sorry", idempotency_key="a", actor="me")
        settle(floor(acme), "0.02")
        settle(reserve(acme), "0.5")
        floor(acme, upstream="anthropic")
        floor(other)
    with at("2025-01-20T11:00"):
        floor(acme)
    return plain


def test_an_outages_floors_are_previewed_and_refunded_once(api, acme, hit):
    def click(_):
        try:
            return ok(api.post("/outage-refunds", ORDER | {"expected_credits": "36"}, key="a"))
        finally:
            connection.close()

    before = account_of(acme).balance
    preview = ok(api.post("/outage-refunds/preview", OUTAGE))
    assert [(t["tenant"], t["floors"], t["credits"]) for t in preview["tenants"]] == [
        ("acme", 3, "26"),
        ("other", 1, "10"),
    ]
    assert account_of(acme).balance == before

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(click, range(2))

    assert (
        [first] == [second] == api.all("/outage-refunds") == [ok(api.get(f"/outage-refunds/{first['id']}"))]
    )
    assert (first["floors"], first["credits"], account_of(acme).balance) == (4, "36", before + 26)
    assert {(row.detail, row.actor) for row in rows_of(acme)[-3:]} == {("Outage", first["actor"])}
    assert ok(api.post("/outage-refunds", ORDER, key="b"))["floors"] == 0
    refused(api.post("/outage-refunds", ORDER | {"upstream": ""}, key="a"), 409)
    assert problems(acme) == []


def test_nothing_is_refunded_if_the_floors_have_changed_since_the_preview(api, acme, hit):
    settle(hit, "0.2")

    assert "26 credits, not 36" in refused(
        api.post("/outage-refunds", ORDER | {"expected_credits": 36}, key="a"), 409
    )
    assert "until" in refused(api.post("/outage-refunds", ORDER | {"until": OUTAGE["since"]}, key="a"), 400)
    assert api.all("/outage-refunds") == []


def test_a_floor_that_is_corrected_at_the_last_moment_is_left_alone(api, acme, hit, monkeypatch):
    def overtaken(outage, floors=outages.floors):
        found = list(floors(outage))
        settle(hit, "0.2")
        return found

    monkeypatch.setattr(outages, "floors", overtaken)

    assert ok(api.post("/outage-refunds", ORDER, key="a"))["credits"] == "26"


def test_a_repeat_finishes_a_refund_that_was_cut_short(api, acme, hit, monkeypatch):
    def failing(operation, apply_one=book.apply_one):
        if operation.tenant_id != acme.pk:
            raise OperationalError("the connection is lost")
        return apply_one(operation)

    body = ORDER | {"expected_credits": 36}
    with monkeypatch.context() as patch:
        patch.setattr(book, "apply_one", failing)
        refused(api.post("/outage-refunds", body, key="a"), 503)

    assert [(order["credits"], order["finished_at"]) for order in api.all("/outage-refunds")] == [
        ("26", None)
    ]
    assert ok(api.post("/outage-refunds", body, key="a"))["credits"] == "36"
