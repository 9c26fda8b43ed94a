from datetime import date, timedelta
from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from providers.models import PriceOverride, PriceSnapshot
from providers.prices import OVERRIDE_FIELDS, PriceHistory, clean_prices, set_override, snapshots
from providers.prices.rows import Row
from tests.providers.prices.helpers import usd

DAY = timedelta(days=1)


def current(later=timedelta()):
    return PriceHistory.load().current(timezone.now() + later)


def per_100k(prices, key="openai/gpt-4o"):
    return usd(key, prices=prices, input_tokens=100_000)


def table(per_million, made_on):
    return snapshots.Snapshot.of(
        {"gpt-4o": Row({"input_cost_per_token": Decimal(per_million) / 10**6})}, made_on
    )


def test_a_settlement_uses_the_prices_that_its_reservation_captured(database):
    set_override("openai", "m1", {"input_per_million": "2"})
    stamp = current().stamp
    set_override("openai", "m1", {"input_per_million": "5"}, timezone.now() - DAY)

    assert per_100k(PriceHistory.load().at(stamp), "openai/m1") == "0.2"
    assert per_100k(current(), "openai/m1") == "0.5"


def test_a_stale_history_catches_up_with_a_newer_stamp(database):
    stale = PriceHistory.load()
    set_override("openai", "gpt-4o", {"input_cost_per_token": 1e-6})

    assert per_100k(stale.at(current().stamp)) == "0.1"


def test_a_dated_override_takes_effect_without_a_reload_and_can_be_withdrawn(database):
    now = timezone.now()
    set_override("openai", "gpt-4o", {"input_per_million": 1}, now + DAY)
    set_override("openai", "gpt-4o", None, now + 2 * DAY)

    history = PriceHistory.load()

    assert [per_100k(history.current(now + days * DAY)) for days in (0, 1, 2)] == ["0.25", "0.1", "0.25"]
    assert PriceOverride.objects.count() == 2


def test_an_override_for_one_provider_beats_one_for_any_and_leaves_the_rest_alone(database):
    set_override("azure", "gpt-4o", {"input_per_million": 1})
    assert per_100k(current()) == "0.25"

    set_override("", "gpt-4o", {"input_per_million": 2})
    assert (per_100k(current()), per_100k(current(), "azure/gpt-4o")) == ("0.2", "0.1")


def test_captured_prices_survive_an_upgrade_that_replaces_the_bundled_table(database, monkeypatch):
    stamp = current().stamp
    upgrade = table(9, date(2031, 1, 1))
    monkeypatch.setattr(snapshots, "bundled", lambda: upgrade)

    assert per_100k(current()) == "0.9"
    assert per_100k(PriceHistory.load().at(stamp)) == "0.25"


def test_an_upgrade_does_not_displace_a_later_import(database, monkeypatch):
    snapshots.put_in_force(table(7, timezone.now().date()))
    upgrade = table(9, date(2026, 1, 1))
    monkeypatch.setattr(snapshots, "bundled", lambda: upgrade)

    assert per_100k(current()) == "0.7"


def test_an_earlier_table_can_be_put_back(database):
    first, second = table(7, date(2027, 1, 2)), table(8, date(2027, 1, 2))
    for snapshot in (first, second, first):
        snapshots.put_in_force(snapshot)

    assert per_100k(current()) == "0.7"
    assert PriceSnapshot.objects.count() == 3


def test_every_offered_field_is_accepted():
    assert len(clean_prices(dict.fromkeys(OVERRIDE_FIELDS, "1"))) == len(OVERRIDE_FIELDS)


@pytest.mark.parametrize(
    ("prices", "cause"),
    [
        ({}, "1 to 200 prices"),
        (["input_per_million"], "1 to 200 prices"),
        ({"input_per_milion": 1}, "Did you mean input_per_million"),
        ({"\0\ud800": 1}, "no price has this name"),
        ({"input_cost_per_token": "2.50"}, "use a name like input_per_million"),
        ({"input_per_million": 1, "input_cost_per_token": "0.000002"}, "a second time"),
        ({"output_cost_per_image": 10**6}, "for one unit"),
        ({"max_output_tokens": "1.5"}, "whole number"),
        ({"speed_multiplier_fast": 0}, "above 0"),
        *[
            ({"input_per_million": bad}, "0 or more")
            for bad in (-1, "NaN", "Infinity", "1e999999", "1e-999", "2,5", "", True, None, [1])
        ],
    ],
)
def test_a_bad_price_is_refused_with_its_cause(prices, cause):
    with pytest.raises(ValidationError) as refusal:
        clean_prices(prices)

    assert cause in refusal.value.message_dict["prices"][0]


@pytest.mark.parametrize(
    ("provider", "model", "prices", "field"),
    [
        ("open-ai", "m1", {"input_per_million": 1}, "provider"),
        ("openai", " ", {"input_per_million": 1}, "model"),
        ("openai", "m\0", {"input_per_million": 1}, "model"),
        ("openai", "gpt-4o", None, "model"),
    ],
)
def test_a_bad_override_saves_nothing(database, provider, model, prices, field):
    with pytest.raises(ValidationError) as refusal:
        set_override(provider, model, prices)

    assert list(refusal.value.message_dict) == [field]
    assert not PriceOverride.objects.exists()
