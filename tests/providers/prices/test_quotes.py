from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from providers.adapters import measures
from providers.outcomes import total_usd
from providers.prices import models
from providers.usage import Demand, Reading, Usage
from tests.providers.prices.helpers import amounts, dollars, made_up, price_list, target

PRICES = made_up(
    input_per_million=1,
    output_per_million=10,
    cache_read_per_million="0.1",
    cache_write_per_million="1.25",
    cache_write_1h_per_million=2,
    input_per_million_priority=2,
    output_per_million_priority=20,
    search_context_cost_per_query="0.01",
    max_input_tokens=100_000,
    max_output_tokens=10_000,
)


def quote(provider="openai", *, prices=PRICES, passed_tokens=0, ceiling=None, model="m1", **demand):
    upstream = target(provider, **({"route": ceiling} if ceiling else {}))
    return prices.quote(upstream, "route", [Demand(model=model, **demand)], passed_tokens)


def sizes(quoted):
    return dollars(quoted.hold_usd), dollars(quoted.estimate_usd)


@pytest.mark.parametrize(
    ("demand", "hold", "estimate"),
    [
        ({"output_limit": 100}, "0.002", "0.002"),
        ({}, "0.101", "0.04196"),
        ({"output_limit": 0}, "0.001", "0.001"),
        ({"output_limit": 100, "choices": 3}, "0.004", "0.004"),
        ({"output_limit": 100, "service_tier": "priority"}, "0.004", "0.004"),
        ({"output_limit": 100, "service_tier": "batch"}, "0.001", "0.001"),
        ({"output_limit": 10**9}, "1.001", "0.04196"),
        ({"output_limit": 0, "passed_tokens": 5000}, "0.006", "0.006"),
        ({"output_limit": 0, "passed_tokens": 10**9}, "0.1", "0.1"),
        ({"output_limit": 0, "max_units": amounts(cache_write_1h_tokens=10**6)}, "0.002", "0.001"),
        ({"output_limit": 0, "units": amounts(cache_write_tokens=1000)}, "0.00125", "0.00125"),
        (
            {"output_limit": 0, "units": amounts(web_searches=1), "max_units": amounts(web_searches=5)},
            "0.051",
            "0.011",
        ),
    ],
)
def test_the_hold_is_the_most_and_the_estimate_the_likely_cost(demand, hold, estimate):
    assert sizes(quote(input_tokens=1000, **demand)) == (hold, estimate)


def test_a_long_prompt_is_held_at_long_context_prices():
    assert sizes(quote(model="gpt-5.4", input_tokens=300_000, output_limit=1000)) == ("1.5225", "1.5225")


def test_a_quote_says_what_each_token_of_the_output_limit_holds():
    quoted = quote(input_tokens=1000, output_limit=500, choices=2)

    assert (quoted.output_limit, dollars(quoted.output_usd_per_token)) == (500, "0.00002")


def test_work_that_may_never_happen_is_held_but_not_estimated():
    fallback = Demand(model="m1", input_tokens=9000, output_limit=0, contingent=True)

    quoted = PRICES.quote(
        target(), "route", [Demand(model="m1", input_tokens=1000, output_limit=100), fallback]
    )

    assert (*sizes(quoted), quoted.output_limit) == ("0.011", "0.002", 100)
    assert dollars(PRICES.floor("openai", quoted, Usage(output_tokens=1))) == "0.002"


def test_each_input_of_an_embeddings_request_has_its_own_context_window():
    assert sizes(quote(input_tokens=250_000, inputs=2, output_limit=0)) == ("0.2", "0.2")


def test_audio_that_may_also_be_cached_is_held_at_the_audio_price():
    most = amounts(input_audio_tokens=10_000, cache_write_tokens=10_000)

    assert (
        dollars(quote(model="gpt-audio", input_tokens=10_000, output_limit=0, max_units=most).hold_usd)
        == "0.32"
    )


def test_the_seconds_that_were_seen_replace_the_guess_in_a_floor():
    quoted = quote(
        model="whisper-1",
        output_limit=0,
        units=amounts(audio_seconds=10),
        max_units=amounts(audio_seconds=99),
    )

    floors = [PRICES.floor("openai", quoted, Usage(units=amounts(audio_seconds=seen))) for seen in (5, 50)]

    assert [dollars(floor) for floor in floors] == ["0.0005", "0.005"]


def test_a_model_without_a_price_is_named_and_holds_nothing():
    demands = [Demand(model="m9", input_tokens=40_000), Demand(model="m1", input_tokens=1000, output_limit=0)]

    quoted = PRICES.quote(target(), "route", demands)

    assert (quoted.unpriced_model, *sizes(quoted)) == ("m9", "0.001", "0.001")


def test_a_model_whose_output_has_no_price_may_only_read():
    prices = made_up(input_per_million=1)

    assert quote(prices=prices, input_tokens=10).unpriced_model == "m1"
    assert quote(prices=prices, input_tokens=10, output_limit=0).unpriced_model is None


def test_a_batch_holds_the_sum_of_its_lines_and_its_floor_stays_short():
    lines = [Demand(model="m1", input_tokens=1000, output_limit=100, service_tier="batch")] * 500

    quoted = PRICES.quote(target(), "batches", lines)
    floor = PRICES.floor("openai", quoted, None)

    assert (*sizes(quoted), dollars(floor), len(floor)) == ("0.5", "0.5", "0.5", 2)


def test_media_of_known_size_is_held_at_units_times_price():
    seconds = amounts(output_seconds=8, videos=1)
    prices = made_up(output_cost_per_second="0.1", output_cost_per_second_1080p="0.2")

    quoted = quote(
        "replicate",
        prices=prices,
        input_tokens=50,
        units=seconds,
        max_units=seconds,
        modifiers={"resolution": "1080p"},
    )

    assert sizes(quoted) == ("1.6", "1.6")


@pytest.mark.parametrize(
    ("price", "ceiling", "expected"),
    [
        ("0.1", None, ("2", "0.5")),
        ("1", None, ("15", "5")),
        ("0.1", "7", ("7", "0.5")),
        ("1", "3", ("3", "3")),
    ],
)
def test_media_of_unknown_size_is_held_at_the_ceiling(price, ceiling, expected):
    prices = made_up(output_cost_per_second=price)

    quoted = quote("fal_ai", prices=prices, ceiling=ceiling, output_limit=0, max_units=amounts(videos=1))

    assert sizes(quoted) == expected
    assert dollars(prices.floor("fal_ai", quoted, Usage(units=amounts(videos=1)))) == expected[1]


def test_a_prompt_alone_does_not_size_an_image():
    image = amounts(images=1)

    quoted = quote(model="gpt-image-2", input_tokens=20, output_limit=0, units=image, max_units=image)

    assert sizes(quoted) == ("1", "0.1")


def test_a_guessed_billable_unit_gives_way_to_the_price_of_an_image():
    likely = amounts(images=1, billable_units=1)

    quoted = quote(
        "fal_ai", model="google/nano-banana-2.1", output_limit=0, units=likely, max_units=amounts(images=1)
    )

    assert sizes(quoted) == ("0.04", "0.04")


@pytest.mark.parametrize(
    ("provider", "demand", "expected"),
    [
        ("runwayml", {"output_limit": 0}, ("5", "0.5")),
        ("openrouter", {"input_tokens": 1000, "output_limit": 100}, ("1", "0.0045")),
        ("openrouter", {"input_tokens": 1_000_000, "output_limit": 0}, ("9", "3")),
        ("dataforseo", {"output_limit": 0, "units": amounts(requests=2)}, ("0.1", "0.006")),
    ],
)
def test_a_provider_that_reports_its_cost_needs_no_price(provider, demand, expected):
    quoted = quote(provider, model="m9", cost_reported=True, **demand)

    assert (quoted.unpriced_model, sizes(quoted)) == (None, expected)
    assert dollars(PRICES.floor(provider, quoted, None)) == expected[1]


@pytest.mark.parametrize(
    ("seen", "only_seen", "expected"),
    [
        (None, False, "0.04196"),
        (Usage(output_tokens=10), False, "0.04196"),
        (Usage(output_tokens=5000), False, "0.051"),
        (Usage(input_tokens=10, cache_read_tokens=500), False, "0.04102"),
        (Usage(output_tokens=10), True, "0.0011"),
        (Usage(input_tokens=2000, output_tokens=10, units=amounts(web_searches=1)), True, "0.0121"),
        (None, True, "0.001"),
    ],
)
def test_the_floor_is_the_estimate_corrected_by_what_was_seen(seen, only_seen, expected):
    floor = PRICES.floor("openai", quote(input_tokens=1000), seen, only_seen=only_seen)

    assert dollars(floor) == expected
    assert all(item.floor for item in floor)


def test_a_model_without_a_price_has_no_floor():
    assert PRICES.floor("openai", quote(model="m9", input_tokens=9), Usage(output_tokens=9)) == []


@pytest.mark.parametrize("provider", ["fal_ai", "replicate", "runwayml", "black_forest_labs", "stability"])
def test_every_listed_media_model_is_admitted_and_never_free_in_doubt(provider):
    prices = price_list()
    for _, model in models(prices, provider=provider):
        demand = measures.demand(model, {"prompt": "A heron"})
        if provider == "replicate":
            demand.input_tokens, demand.output_limit = 2, None

        quoted = prices.quote(target(provider), "route", [demand])

        assert (
            0 < total_usd(prices.floor(provider, quoted, None)) == quoted.estimate_usd <= quoted.hold_usd
        ), model


@given(
    key=st.sampled_from(
        ["openai/gpt-5.4", "openai/gpt-6-astra", "anthropic/claude-haiku-5-5", "gemini/gemini-2.5-pro"]
    ),
    tier=st.sampled_from(["", "flex", "priority", "batch"]),
    prompt=st.integers(1, 900_000),
    limit=st.integers(1, 60_000),
    data=st.data(),
)
def test_a_call_that_stays_within_its_demand_stays_within_its_hold(key, tier, prompt, limit, data):
    provider, model = key.split("/")
    prices = price_list()
    demand = Demand(
        model=model,
        input_tokens=prompt,
        output_limit=limit,
        service_tier=tier,
        max_units={"cache_write_tokens": Decimal(prompt)},
    )
    read = data.draw(st.integers(0, prompt))
    written = data.draw(st.integers(0, prompt - read))
    usage = Usage(
        input_tokens=prompt - read - written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=data.draw(st.integers(0, limit)),
    )

    quoted = prices.quote(target(provider), "route", [demand])

    assert 0 < total_usd(prices.cost(provider, Reading(usage=[usage]), demand).items) <= quoted.hold_usd
    assert total_usd(prices.floor(provider, quoted, None)) == quoted.estimate_usd <= quoted.hold_usd
