import pytest

from tests.support.books import TenantFactory, key_for


@pytest.fixture
def provider(upstream):
    return upstream("openai")


@pytest.fixture
def tenant(database):
    return TenantFactory(credits=100)


@pytest.fixture
def key(tenant):
    return key_for(tenant)
