from billing.services import tenants
from tests.support.pages import client_as


def test_the_audit_log_shows_a_change(database):
    tenants.create_tenant(actor="cli:root", slug="acme", name="Acme")
    client = client_as("operator")
    assert "tenant.create" in client.get("/admin/audit/?tenant=acme&q=create").text
    assert "slug:" in client.get("/admin/audit/1/").text
    assert client.get("/admin/").status_code == 200
