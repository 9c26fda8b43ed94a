import pytest
from django.core.exceptions import PermissionDenied

from billing.services import budgets
from tests.support.api import ok, refused
from tests.support.books import TenantFactory, reserve, settle

BUDGETS = "/tenants/acme/budgets"


def test_a_budget_shows_its_status_and_binds_until_it_is_raised_or_deleted(api, acme):
    settle(reserve(acme, "0.1"), "0.03")
    reserve(acme, "0.02")
    budget = ok(api.post(BUDGETS, {"credits": 10, "period": "month"}), 201)
    path = f"{BUDGETS}/{budget['id']}"

    def spend(key):
        return api.post("/tenants/acme/reservations", {"estimate_usd": "0.2"}, key=key)

    assert [budget[name] for name in ("spent", "held", "remaining", "unpriced_rows")] == ["3", "2", "5", 0]
    assert budget["resets_at"].endswith("-01T00:00:00.000Z")
    assert "resets" in refused(spend("a"), 402)
    assert ok(api.patch(path, {"credits": 25}))["remaining"] == "20"
    ok(spend("a"))
    assert api.delete(path).status_code == 204
    ok(spend("b"))


def test_a_budget_names_one_of_its_own_tenants_keys(api, acme):
    TenantFactory(slug="other")
    mine, theirs = (ok(api.post(f"/tenants/{slug}/keys", {"name": "k"}))["id"] for slug in ("acme", "other"))

    assert "no such key" in refused(api.post(BUDGETS, {"credits": 1, "period": "day", "key": theirs}), 400)
    made = ok(api.post(BUDGETS, {"credits": 1, "period": "day", "key": mine, "user": "ann"}))
    assert (made["key"], made["user"], api.all(BUDGETS)) == (mine, "ann", [made])


def test_an_owner_cannot_loosen_the_operators_budget(acme):
    budget = budgets.create_budget(acme, credits=5, period="day", actor="cli:root", by_operator=True)

    with pytest.raises(PermissionDenied):
        budgets.update_budget(budget, credits=50, actor="user:ann", by_operator=False)
    with pytest.raises(PermissionDenied):
        budgets.delete_budget(budget, actor="user:ann", by_operator=False)
