from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from django.utils import timezone

from tests.support.api import Api, ok, refused
from tests.support.books import TenantFactory

READS = ["", "/balance", "/ledger", "/usage", "/reservations", "/top-ups", "/prices"]
OPERATORS_OWN = [
    *(("GET", f"/tenants/acme/{name}") for name in ("keys", "members", "budgets")),
    *(("POST", f"/tenants/acme/{name}") for name in ("keys", "members", "budgets", "top-ups", "adjustments")),
    *(
        ("POST", f"/{name}")
        for name in ("tenants", "keys", "rates", "rates/rehearsal", "upstreams", "prices")
    ),
    *(("GET", f"/{name}") for name in ("tenants", "keys", "rates", "upstreams", "prices", "prices/table")),
    *(("GET", f"/{name}") for name in ("usage", "audit-log", "status", "capabilities")),
    ("PATCH", "/tenants/acme"),
]


@pytest.mark.parametrize("scopes", [[], ["meter"]], ids=["tenant key", "meter key"])
def test_a_tenants_key_reads_its_own_books_and_nothing_else(api, acme, scopes):
    key = api.as_key(acme, scopes=scopes)
    TenantFactory(slug="other")

    for path in READS:
        ok(key.get(f"/tenants/acme{path}"))
        assert key.get(f"/tenants/other{path}").json() == key.get(f"/tenants/nobody{path}").json()
        refused(key.get(f"/tenants/other{path}"), 404)
    for method, path in OPERATORS_OWN:
        assert "operator" in refused(key.request(method, path, {}, key="a"), 403)


def test_reading_and_reserving_each_need_their_scope(api, acme):
    assert "read" in refused(api.as_key(acme, scopes=["call"]).get("/tenants/acme/balance"), 403)
    assert "meter" in refused(api.as_key(acme).post("/tenants/acme/reservations", {}, key="a"), 403)
    refused(api.as_key(None, scopes=["runner"]).get("/tenants/acme/balance"), 404)
    refused(api.as_key(acme, scopes=["operator"]).get("/tenants"), 403)


def test_a_key_that_is_missing_unknown_or_expired_is_a_401(api, acme, client):
    assert "Bearer" in refused(client.get("/api/v1/tenants"), 401)
    assert "unknown" in refused(Api("tb_nothing").get("/tenants"), 401)
    expired = api.as_key(acme, expires_at=timezone.now() - timedelta(seconds=1))
    assert "expired" in refused(expired.get("/tenants/acme/balance"), 401)


def test_a_wrong_path_gets_the_same_kind_of_error(api, acme):
    assert "trailing slash" in refused(api.get("/tenants/"), 404)
    for path in ("a%00", "acme/keys/a%00", "acme/records/%ff%00", f"acme/budgets/{10**30}"):
        refused(api.get(f"/tenants/{path}"), 404)


def test_a_database_outage_is_a_503_that_says_to_retry(api):
    def fail(*statement):
        raise OperationalError("the connection is lost")

    with connection.execute_wrapper(fail):
        response = api.get("/tenants")

    assert "again" in refused(response, 503)
    assert response["Retry-After"] == "2"


def test_a_connection_that_the_database_dropped_is_replaced_unnoticed(api):
    with pytest.raises(OperationalError), connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    ok(api.get("/tenants"))
