import pytest

from tests.support.books import TenantFactory
from tests.support.pages import client_as


@pytest.fixture
def operator(database):
    return client_as("operator")


@pytest.fixture
def acme(database):
    return TenantFactory(slug="acme", name="Acme", credits=1000)
