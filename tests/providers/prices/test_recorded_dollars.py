"""Real replies, through their adapters and the bundled prices."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from providers.outcomes import total_usd
from tests.providers.adapters.test_recorded_replies import replay
from tests.providers.prices.helpers import price_list, target
from tests.support.wire import SYNCHRONOUS

PRICES = price_list(at=datetime(2027, 1, 2, 12, tzinfo=UTC))  # the day of the expected values
PRICED = {
    name: recording for name, recording in SYNCHRONOUS.items() if recording["expected"]["usd"] is not None
}


@pytest.mark.parametrize("recording", PRICED.values(), ids=list(PRICED))
def test_a_recording_is_admitted_and_costs_its_expected_dollars(recording):
    planned, reading, _, _ = replay(recording)

    quote = PRICES.quote(target(recording["provider"]), "route", planned.demands)
    cost = PRICES.cost(recording["provider"], reading, quote.demands[0])

    assert quote.unpriced_model is None
    assert total_usd(cost.items) == Decimal(recording["expected"]["usd"])
    assert not cost.estimated
