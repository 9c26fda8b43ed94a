from concurrent.futures import ThreadPoolExecutor

import pytest

from billing.book import tend
from billing.models import AuditEvent, Lot
from tests.support.api import ok, refused
from tests.support.books import TenantFactory, account_of

TOP_UPS = "/tenants/acme/top-ups"


def test_a_top_up_makes_a_lot_and_shows_in_the_balance(api, acme):
    terms = {"paid_usd": "4.5", "source": "grant", "expires_at": "2999-01-01T00:00:00Z", "priority": -1}
    row = ok(api.post(TOP_UPS, {"credits": "500", "reference": "in_1", **terms}, key="a"), 201)
    tend(acme.pk)

    assert (row["kind"], row["amount"], row["balance_after"]) == ("top_up", "500", "600")
    assert Lot.objects.filter(tenant=acme, source="grant", priority=-1, paid_usd="4.5").exists()
    assert api.all(TOP_UPS)[0] == row
    assert ok(api.get("/tenants/acme/balance")) == {
        "balance": "600",
        "held": "0",
        "available": "600",
        "unpriced_rows": 0,
        "pending_settlement_rows": 0,
    }


def test_a_json_number_never_passes_through_a_float(api, acme):
    row = ok(api.post(TOP_UPS, b'{"credits": 123456789012.123456789}', key="a"))

    assert row["amount"] == "123456789012.123456789"


def test_an_equal_body_in_another_spelling_is_a_redelivery(api, acme):
    first = ok(api.post(TOP_UPS, {"credits": "50", "expires_at": "2999-01-01T00:00:00Z"}, key="a"))
    again = (
        b'{"expires_at": "2999-01-01T01:00+01:00", "source": "purchase", "paid_usd": null, "credits": 5.0e1}'
    )

    assert ok(api.post(TOP_UPS, again, key="a")) == first
    assert account_of(acme).balance == 150
    assert [event.changes["credits"] for event in AuditEvent.objects.all()] == ["50"]


@pytest.mark.parametrize("other", [{"credits": "51"}, {"paid_usd": "1"}, {"reference": "x"}], ids=str)
def test_another_body_under_the_same_key_is_a_conflict(api, acme, other):
    ok(api.post(TOP_UPS, {"credits": "50"}, key="a"))

    assert "another body" in refused(api.post(TOP_UPS, {"credits": "50", **other}, key="a"), 409)
    assert account_of(acme).balance == 150


def test_tenants_do_not_share_idempotency_keys(api, acme):
    other = TenantFactory(slug="other")
    ok(api.post(TOP_UPS, {"credits": "50"}, key="a"))
    ok(api.post("/tenants/other/top-ups", {"credits": "7"}, key="a"))

    assert (account_of(acme).balance, account_of(other).balance) == (150, 7)


def test_concurrent_redeliveries_are_all_acknowledged_and_book_once(api, acme, server):
    def deliver(_):
        return ok(server.post(f"/api/v1{TOP_UPS}", api.secret, {"credits": 5}, idempotency_key="evt_1"))[
            "seq"
        ]

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(deliver, range(16))) == {2}
    assert (account_of(acme).balance, AuditEvent.objects.count()) == (105, 1)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"credits": "-1"}, "negative"),
        ({"credits": 0}, "other than 0"),
        ({"credits": "NaN"}, "finite"),
        ({"credits": "sNaN"}, "finite"),
        ({"credits": "Infinity"}, "finite"),
        ({"credits": True}, "finite"),
        ({"credits": [1]}, "finite"),
        ({"credits": "1,000"}, "finite"),
        ({"credits": "1e30"}, "too large"),
        ({"credits": "1e999999999"}, "too large"),
        ({"credits": "1e-10"}, "decimal places"),
        ({"credits": None}, "credits"),
        ({"credits": 1, "paid_usd": -1}, "paid_usd"),
        ({"credits": 1, "expires": "2999-01-01"}, "expires: There is no such field"),
        ({"credits": 1, "expires_at": "2020-01-01T00:00:00Z"}, "has passed"),
        ({"credits": 1, "priority": 2**31}, "priority"),
        ({"credits": 1, "reference": "a\x00"}, "reference"),
        (b'{"credits": NaN}', "not valid JSON"),
        (b'{"credits": 1e99999999999999999999}', "out of range"),
        (b'{"credits": 1, "reference": "\\ud800"}', "not valid JSON"),
        (b'{"credits": 1', "not valid JSON"),
        (b"\xff\xfe", "UTF-8"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        (b"[]", "JSON object"),
        (b"null", "JSON object"),
        (b"", "required"),
    ],
    ids=lambda value: str(value),
)
def test_a_bad_top_up_names_its_cause_and_moves_nothing(api, acme, body, cause):
    assert cause in refused(api.post(TOP_UPS, body, key="a"), 400)
    assert (account_of(acme).seq, AuditEvent.objects.count()) == (1, 0)


def test_a_top_up_needs_an_idempotency_key_and_a_small_body(api, acme):
    assert "Idempotency-Key" in refused(api.post(TOP_UPS, {"credits": 1}), 400)
    assert "larger" in refused(api.post(TOP_UPS, {"credits": 1, "reference": "x" * 2**20}, key="a"), 413)
    assert account_of(acme).seq == 1


def test_a_body_may_be_chunked_or_mislabelled(api, acme, server):
    headers = {"authorization": f"Bearer {api.secret}", "content-type": "application/x-www-form-urlencoded"}
    for key, content in [("a", b'\xef\xbb\xbf{"credits": 1}'), ("b", iter([b'{"cred', b'its": 2}']))]:
        ok(server.http.post(f"/api/v1{TOP_UPS}", content=content, headers=headers | {"idempotency-key": key}))

    assert account_of(acme).balance == 103


def test_an_adjustment_needs_a_reason_and_books_once(api, acme):
    path, body = "/tenants/acme/adjustments", {"credits": "-30", "reason": "Duplicate invoice"}

    assert "reason" in refused(api.post(path, {"credits": "-30", "reason": " "}, key="a"), 400)
    row = ok(api.post(path, body, key="a"))
    assert [ok(api.post(path, body, key="a"))] == [row] == api.all(path)
    assert (row["detail"], row["balance_after"]) == ("Duplicate invoice", "70")
