import pytest

from billing.models import AuditEvent
from tests.support.api import ok, refused
from tests.support.books import TenantFactory


def test_a_tenant_is_opened_read_and_changed(api):
    made = ok(api.post("/tenants", {"slug": "acme", "name": "Acme", "time_zone": "Europe/Paris"}), 201)
    changed = ok(api.patch("/tenants/acme", {"state": "suspended", "requests_per_minute": 5}))

    assert (made["state"], made["operator_exempt"], made["show_cost"]) == ("active", False, False)
    assert changed == made | {"state": "suspended", "requests_per_minute": 5} == ok(api.get("/tenants/acme"))
    assert AuditEvent.objects.first().changes["state"] == {"from": "active", "to": "suspended"}


def test_a_tenant_is_never_deleted(api):
    TenantFactory(slug="acme")

    assert "PATCH" in refused(api.delete("/tenants/acme"), 405)


def test_a_slug_belongs_to_one_tenant(api):
    TenantFactory(slug="acme"), TenantFactory(slug="other")

    assert "taken" in refused(api.post("/tenants", {"slug": "acme", "name": "Again"}), 409)
    assert "taken" in refused(api.patch("/tenants/other", {"slug": "acme"}), 409)


@pytest.mark.parametrize(
    "fault",
    [
        {"slug": "a b"},
        {"slug": "acme\n/"},
        {"name": "a\x00"},
        {"time_zone": "Mars/Olympus"},
        {"state": "deleted"},
        {"scopes": ["operator"]},
        {"models": ["a\x00"]},
        {"max_concurrent": -1},
        {"max_concurrent": 2**40},
        {"expires_at": "0001-01-01T00:00:00Z"},
        {"operator_exmept": True},
    ],
    ids=str,
)
def test_a_bad_field_is_named_and_nothing_is_made(api, fault):
    message = refused(api.post("/tenants", {"slug": "acme", "name": "Acme", **fault}), 400)

    assert message.startswith(*fault)
    assert api.all("/tenants") == []


def test_pages_cover_a_list_once_while_it_grows(api):
    for slug in "bcdef":
        TenantFactory(slug=slug)

    first = ok(api.get("/tenants?limit=2"))
    TenantFactory(slug="a")

    assert [tenant["slug"] for tenant in first["results"] + api.all(first["next"])] == list("bcdef")
    assert "cursor" in refused(api.get("/tenants?cursor=made-up"), 400)
