import pytest

from tests.support.books import TenantFactory


@pytest.fixture
def acme(database):
    return TenantFactory(slug="acme", name="Acme")
