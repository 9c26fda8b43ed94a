from billing import catalog
from tests.support.books import TenantFactory


def test_a_load_that_is_stuck_in_another_thread_does_not_stop_this_one(database, monkeypatch):
    monkeypatch.setattr(catalog, "LOAD_WAIT_SECONDS", 0.01)
    tenant = TenantFactory()

    with catalog._loading:
        assert tenant.pk in catalog.fresh().access.tenants
