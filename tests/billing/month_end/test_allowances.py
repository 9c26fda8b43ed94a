import pytest

from billing import book
from tests.billing.month_end.history import at, january
from tests.support.api import ok, refused
from tests.support.books import account_of, problems

PATH = "/tenants/acme/allowances"
DAILY = {"credits": "100", "period": "day", "anchor": "2025-01-01T00:00Z"}


def grants(api):
    return [row["amount"] for row in reversed(api.all("/tenants/acme/top-ups"))]


def test_the_first_grant_comes_at_once_and_a_repeat_grants_nothing(api, acme):
    body = {"credits": "100", "period": "month", "paid_usd": "2"}

    made = ok(api.post(PATH, body, key="plan"), 201)

    assert ok(api.post(PATH, body, key="plan")) == made
    refused(api.post(PATH, body | {"credits": "5"}, key="plan"), 409)
    assert account_of(acme).balance == 100
    (lot,) = api.all("/tenants/acme/lots")
    assert (lot["allowance"], lot["expires_at"], lot["paid_usd"]) == (made["id"], made["granted_until"], "2")


def test_periods_that_no_worker_saw_keep_the_terms_of_their_time(api, acme):
    with at("2025-01-01"):
        path = f"{PATH}/{ok(api.post(PATH, DAILY))['id']}"
    with at("2025-01-02T12:00"):
        ok(api.patch(path, {"credits": "7", "rollover_cap": "3"}))
    with at("2025-01-03T12:00"):
        assert api.delete(path).status_code == api.delete(path).status_code == 204
        assert account_of(acme).balance == 10
    book.tend(acme.pk)

    assert (grants(api), account_of(acme).balance, problems(acme)) == (["100", "100", "7"], 0, [])
    assert ok(api.get(path))["ended_at"]
    assert "stopped" in refused(api.patch(path, {"credits": "1"}), 409)


def test_another_time_zone_does_not_grant_a_period_twice(api, acme):
    with at("2025-07-01T12:00"):
        ok(api.post(PATH, DAILY))
    ok(api.patch("/tenants/acme", {"time_zone": "Australia/Sydney"}))

    with at("2025-07-02T12:00"):
        book.tend(acme.pk)

    assert grants(api) == ["100", "100"]


def test_bad_terms_are_named_and_grant_nothing(api, acme):
    for fault in (
        {"credits": 0},
        {"period": "year"},
        {"rollover_cap": -1},
        {"priority": 10**12},
        {"anchor": "soon"},
    ):
        assert next(iter(fault)) in refused(api.post(PATH, DAILY | fault), 400)
    ok(api.patch("/tenants/acme", {"state": "closed"}))

    assert "closed" in refused(api.post(PATH, DAILY), 409)
    assert grants(api) == api.all(PATH) == []


@pytest.mark.parametrize("show_cost", [False, True])
def test_a_tenant_reads_its_lots_and_sees_dollars_only_with_show_cost(api, acme, show_cost):
    january(acme)
    ok(api.patch("/tenants/acme", {"show_cost": show_cost}))
    ok(api.post(PATH, DAILY))
    key = api.as_key(acme)

    lot, (allowance,) = ok(key.get("/tenants/acme/lots/1")), key.all(PATH)

    assert [one["remaining"] for one in key.all("/tenants/acme/lots?unspent=true&limit=1")] == ["100", "960"]
    assert ("paid_usd" in lot, "paid_usd" in allowance) == (show_cost, show_cost)
    refused(key.post(PATH, DAILY), 403)
    refused(key.delete(f"{PATH}/{allowance['id']}"), 403)
