import pytest

from tests.support.books import TenantFactory, problems


@pytest.fixture
def acme(database):
    """A tenant with 100 credits, whose books must hold when the test ends."""
    tenant = TenantFactory(slug="acme", credits=100)
    yield tenant
    assert problems(tenant) == []
