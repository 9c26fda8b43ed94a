from tests.support.books import TenantFactory
from tests.support.pages import client_as


def test_members_and_operators_see_a_tenant_and_outsiders_do_not(database):
    tenant = TenantFactory(credits=100)
    roles = ["operator", "owner", "viewer", "outsider"]

    statuses = [client_as(role, tenant).get(f"/t/{tenant.slug}/").status_code for role in roles]

    assert statuses == [200, 200, 200, 404]
