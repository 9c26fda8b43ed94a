import pytest

from tests.billing.reconciliation.month import Month


@pytest.fixture
def month(database):
    return Month()
