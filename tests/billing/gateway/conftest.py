import pytest

from tests.support.books import TenantFactory, key_for, top_up


@pytest.fixture
def provider(upstream):
    return upstream("openai")


@pytest.fixture
def tenant(database):
    return TenantFactory(credits=100)


@pytest.fixture
def media_credits(tenant):
    """Enough for requests that are held at a ceiling."""
    top_up(tenant, 900)


@pytest.fixture
def key(tenant):
    return key_for(tenant)
