import pytest
from django.core.exceptions import PermissionDenied

from billing.models import AuditEvent
from billing.services import keys
from tests.support.api import Api, ok, refused
from tests.support.books import TenantFactory

KEYS = "/tenants/acme/keys"


def test_a_secret_is_shown_once_and_works_until_the_key_is_revoked(api, acme):
    made = ok(api.post(KEYS, {"name": "web", "models": ["gpt-*"], "requests_per_minute": 60}), 201)
    holder = Api(secret := made.pop("secret"))

    assert (made["scopes"], api.all(KEYS)) == (["call", "queue", "read"], [made])
    ok(holder.get("/tenants/acme/balance"))
    assert api.delete(f"{KEYS}/{made['id']}").status_code == 204
    refused(holder.get("/tenants/acme/balance"), 401)
    assert api.all(f"{KEYS}?revoked=false") == []
    assert "revoked" in refused(api.patch(f"{KEYS}/{made['id']}", {"name": "again"}), 400)
    assert [event.action for event in AuditEvent.objects.all()] == ["key.revoke", "key.create"]
    assert secret not in api.get("/audit-log").text


def test_a_changed_limit_applies_to_the_next_request(api, acme):
    made = ok(api.post(KEYS, {"name": "web"}))
    ok(Api(made["secret"]).get("/tenants/acme/balance"))
    ok(api.patch(f"{KEYS}/{made['id']}", {"scopes": ["call"]}))

    refused(Api(made["secret"]).get("/tenants/acme/balance"), 403)


def test_a_key_is_found_only_under_its_own_tenant(api, acme):
    TenantFactory(slug="other")
    key_id = ok(api.post(KEYS, {"name": "web"}))["id"]

    refused(api.delete(f"/tenants/other/keys/{key_id}"), 404)
    refused(api.delete(f"/keys/{key_id}"), 404)


def test_operator_keys_have_no_tenant_and_tenants_keys_are_no_operators(api, acme):
    second = ok(api.post("/keys", {"name": "deploy", "scopes": ["operator"]}))

    assert len(Api(second["secret"]).all("/keys?limit=1")) == 2
    assert "operator or runner" in refused(api.post("/keys", {"name": "x"}), 400)
    assert "scopes" in refused(api.post(KEYS, {"name": "x", "scopes": ["operator"]}), 400)


def test_an_owner_can_neither_make_nor_change_a_meter_key(acme):
    owner = {"actor": "user:ann", "by_operator": False}
    plain, _ = keys.create_key(acme, name="web", **owner)
    meter, _ = keys.create_key(acme, name="meter", scopes=["meter"], actor="cli:root", by_operator=True)

    with pytest.raises(PermissionDenied):
        keys.create_key(acme, name="mine", scopes=["meter"], **owner)
    with pytest.raises(PermissionDenied):
        keys.update_key(plain, scopes=["meter"], **owner)
    with pytest.raises(PermissionDenied):
        keys.update_key(meter, scopes=["read"], **owner)
