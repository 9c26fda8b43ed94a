from importlib.resources import files

import pytest

from providers.adapters import ADAPTERS
from providers.prices import model_prices, models, snapshots
from providers.prices.lookup import PROVIDERS
from providers.usage import Demand, Reading, Usage
from tests.providers.prices.helpers import amounts, cost, dollars, price_list, usd

MILLION = 1_000_000


def reply(prices, requested, served, provider="openai"):
    reading = Reading(model=served, usage=[Usage(input_tokens=100_000)])
    return prices.cost(provider, reading, Demand(model=requested))


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("together/meta-llama/Llama-3.3-70B-Instruct-Turbo", "0.104"),
        ("groq/openai/gpt-oss-20b", "0.017"),
        ("azure/text-embedding-3-small", "0.0022"),
        ("azure/grok-4.3", "0.125"),
        ("gemini/models/gemini-2.5-flash", "0.03"),
        ("openai_compatible/gpt-4o-mini", "0.015"),
        ("openai_compatible/dashscope/qwen-flash", "0.005"),
        ("openai/gpt-4o-2024-05-13", "0.5"),
        ("openai/gpt-4o-2031-01-31", "0.25"),
        ("anthropic/claude-sonnet-4-6-20310131", "0.3"),
        ("openai/gpt-mini-latest", "0.075"),
    ],
)
def test_a_model_is_found_under_its_provider_then_bare_then_undated(key, expected):
    assert usd(key, input_tokens=100_000) == expected


@pytest.mark.parametrize(
    "key",
    [
        "openai/gpt-4o-mini-max",
        "openai/gpt-4o-min",
        "openai/gpt-4o-12345678",
        "openai/",
        "openai/sample_spec",
        "openai/container",
        "gemini/gemini-exp-1114",
    ],
)
def test_a_prefix_or_a_placeholder_zero_is_no_price(key):
    assert usd(key, input_tokens=1000) == "model_unknown"


def test_a_model_that_is_known_to_be_free_costs_nothing():
    assert usd("openai/omni-moderation-latest", input_tokens=1000) == "0"


def test_the_model_in_the_reply_counts():
    priced = reply(price_list(), "gpt-4o-mini", "gpt-4o")

    assert (dollars(priced), priced.pricing_key, priced.estimated) == ("0.25", "openai/gpt-4o", False)


def test_a_reply_from_an_unlisted_model_is_estimated_at_the_requested_one():
    priced = reply(price_list(), "gpt-4o-mini", "m9")

    assert (dollars(priced), priced.pricing_key, priced.estimated) == ("0.015", "openai/gpt-4o-mini", True)
    assert reply(price_list(), "m8", "m9") == "model_unknown"


def test_an_override_follows_its_name_into_a_dated_reply_but_not_to_a_version_asked_for_by_date():
    prices = price_list({"gpt-4o": {"input_per_million": 1}})

    assert dollars(reply(prices, "gpt-4o", "gpt-4o-2024-08-06")) == "0.1"
    assert dollars(reply(prices, "gpt-4o-2024-05-13", "gpt-4o-2024-05-13")) == "0.5"


def test_an_explicit_zero_beats_the_table_in_every_tier():
    prices = price_list({"claude-sonnet-4-5": {"input_per_million": 0}})

    for tier in ("", "batch"):
        priced = cost(
            "anthropic/claude-sonnet-4-5", prices=prices, tier=tier, input_tokens=300_000, cache_read_tokens=5
        )
        assert (dollars(priced), priced.pricing_snapshot) == ("0", "override#1")
        assert priced.items[0].quantity == 300_000


def test_a_discount_reaches_the_prices_that_move_with_it_and_no_others():
    prices = price_list({"claude-sonnet-4-6": {"input_per_million": "1.5"}})
    key = "anthropic/claude-sonnet-4-6"

    assert usd(key, prices=prices, cache_read_tokens=MILLION) == "0.15"
    assert usd(key, prices=prices, tier="batch", input_tokens=MILLION) == "0.75"
    assert usd(key, prices=prices, output_tokens=MILLION, units=amounts(web_searches=1)) == "15.01"


def test_a_price_by_one_measure_replaces_the_others():
    prices = price_list(
        {"gpt-image-1": {"output_cost_per_image": 1}, "fal-ai/flux/dev": {"output_cost_per_image": 2}}
    )
    made = amounts(images=1, pixels=2**20)

    assert (
        usd("openai/gpt-image-1", prices=prices, output_tokens=99, units=made, modifiers={"quality": "low"})
        == "1"
    )
    assert usd("fal_ai/fal-ai/flux/dev", prices=prices, units=made) == "2"


def test_a_price_per_request_is_billed_beside_the_tokens():
    prices = price_list({"m1": {"input_per_million": 1, "input_cost_per_request": "0.005"}})

    assert usd("openai_compatible/m1", prices=prices, input_tokens=1000) == "0.006"
    assert usd("openai_compatible/m1", prices=prices) == "unit_missing"


def test_a_search_finds_listed_and_overridden_models():
    prices = price_list({"House-Turbo": {"input_per_million": "2.5"}})

    assert models(prices, "house TURBO", "groq") == [("", "House-Turbo")]
    assert ("together", "meta-llama/llama-3.3-70b-instruct-turbo") in models(
        prices, "llama turbo", "together"
    )
    assert [str(line) for line in model_prices(prices, "", "House-Turbo").prices] == ["$2.5 per million"]


def test_every_listed_model_has_a_price():
    prices = price_list()

    assert [name for name in models(prices) if not model_prices(prices, *name).prices] == []


def test_every_provider_can_be_given_prices():
    assert set(PROVIDERS) == set(ADAPTERS)


def test_the_notice_names_the_bundled_snapshot():
    notice = (files("providers.prices") / "bundled" / "NOTICE").read_text()

    assert snapshots.bundled().name in notice
    assert "Copyright (c) 2023 Berri AI" in notice
