from datetime import UTC, datetime
from decimal import Decimal

import pytest

from providers import units
from providers.outcomes import Item
from providers.prices import category
from providers.usage import Demand, Reading, Usage, total
from tests.providers.prices.helpers import amounts, cost, dollars, made_up, price_list, usd

MILLION = 1_000_000


def test_a_plain_call_is_itemised_and_names_its_prices():
    priced = cost("openai/gpt-4o-mini", input_tokens=1000, output_tokens=500)

    assert dollars(priced) == "0.00045"
    assert priced.items == [
        Item("input_tokens", Decimal(1000), Decimal("0.00000015")),
        Item("output_tokens", Decimal(500), Decimal("0.0000006")),
    ]
    assert priced.pricing_key == "openai/gpt-4o-mini"
    assert priced.pricing_snapshot.startswith("litellm@")
    assert not priced.estimated


def test_cached_tokens_pay_only_the_cache_rate():
    prices = made_up(input_per_million=2, cache_read_per_million="0.20")

    priced = cost("openai/m1", prices=prices, input_tokens=2000, cache_read_tokens=8000)

    assert (dollars(priced), dollars(priced.cache_saved_usd)) == ("0.0056", "0.0144")


def test_cache_writes_pay_by_their_lifetime():
    prices = made_up(input_per_million=4, cache_write_per_million=5, cache_write_1h_per_million=8)

    priced = cost(
        "anthropic/m1", prices=prices, cache_write_tokens=30_000, units=amounts(cache_write_1h_tokens=20_000)
    )

    assert (dollars(priced), dollars(priced.cache_saved_usd)) == ("0.21", "-0.09")


def test_an_unlisted_one_hour_write_is_estimated_at_twice_the_input_price():
    prices = made_up(input_per_million=4, cache_write_per_million=5)

    priced = cost(
        "anthropic/m1",
        prices=prices,
        cache_write_tokens=MILLION,
        units=amounts(cache_write_1h_tokens=MILLION),
    )

    assert (dollars(priced), priced.estimated) == ("8", True)


def test_a_model_without_cache_prices_bills_cached_tokens_as_input():
    prices = made_up(input_per_million=2)

    assert usd("groq/m1", prices=prices, cache_read_tokens=MILLION, cache_write_tokens=MILLION) == "4"


def test_every_round_of_a_reply_is_billed():
    rounds = [Usage(input_tokens=5000, output_tokens=200), Usage(input_tokens=90_000, output_tokens=2000)]

    priced = cost("anthropic/claude-sonnet-4-6", *rounds)

    assert [(item.unit, item.quantity) for item in priced.items] == [
        ("input_tokens", 95_000),
        ("output_tokens", 2200),
    ]
    assert total(rounds) == Usage(input_tokens=95_000, output_tokens=2200)


def test_a_round_on_another_model_is_billed_at_that_model():
    advice = Usage(input_tokens=100_000, model="claude-opus-4-8")

    priced = cost("anthropic/claude-sonnet-4-6", Usage(input_tokens=100_000), advice)

    assert [(item.model, dollars([item])) for item in priced.items] == [
        ("", "0.3"),
        ("claude-opus-4-8", "0.5"),
    ]
    assert usd("anthropic/claude-sonnet-4-6", advice, Usage(input_tokens=1, model="m9")) == "model_unknown"


def test_reasoning_is_billed_once_as_part_of_the_output():
    same = made_up(output_per_million=10)
    dearer = made_up(output_per_million=10, reasoning_per_million=20)

    assert usd("gemini/m1", prices=same, output_tokens=1000, reasoning_tokens=900) == "0.01"
    assert usd("gemini/m1", prices=dearer, output_tokens=1000, reasoning_tokens=900) == "0.019"


def test_flex_pays_the_flex_price():
    prices = made_up(input_per_million=2, input_per_million_flex=1)

    assert usd("openai/m1", prices=prices, tier="flex", input_tokens=100_000) == "0.1"


@pytest.mark.parametrize(
    ("requested", "served", "expected"),
    [
        ("priority", "default", "1.25"),
        ("", "fast", "2.5"),
        ("flex", "", "0.625"),
        ("batch", "default", "0.625"),
    ],
)
def test_the_tier_in_the_reply_counts_except_in_a_batch(requested, served, expected):
    reading = Reading(service_tier=served, usage=[Usage(input_tokens=MILLION)])

    assert (
        dollars(price_list().cost("openai", reading, Demand(model="gpt-5", service_tier=requested)))
        == expected
    )


def test_a_tier_without_prices_is_estimated_at_the_standard_ones():
    priced = cost("openai/gpt-5", tier="scale", input_tokens=MILLION)

    assert (dollars(priced), priced.estimated) == ("1.25", True)


@pytest.mark.parametrize(
    ("provider", "expected"), [("openai", "1.01"), ("anthropic", "1.01"), ("groq", "2.01")]
)
def test_a_batch_without_listed_rates_is_half_price_where_the_provider_says_so(provider, expected):
    prices = made_up(input_per_million=2, search_context_cost_per_query="0.01")

    assert (
        usd(
            f"{provider}/m1", prices=prices, tier="batch", input_tokens=MILLION, units=amounts(web_searches=1)
        )
        == expected
    )


def test_a_batch_combines_with_cache_prices_as_each_provider_lists_them():
    hour = {"cache_write_tokens": MILLION, "units": amounts(cache_write_1h_tokens=MILLION)}

    assert usd("anthropic/claude-sonnet-4-6", tier="batch", **hour) == "3"
    assert usd("openai/gpt-4o", tier="batch", cache_read_tokens=MILLION) == "1.25"


def test_a_long_prompt_reprices_the_whole_call_and_cached_tokens_count_toward_it():
    assert usd("openai/gpt-5.4", input_tokens=272_000, output_tokens=1000) == "0.695"
    assert usd("openai/gpt-5.4", input_tokens=1, cache_read_tokens=272_000, output_tokens=1000) == "0.158505"
    assert usd("anthropic/claude-sonnet-4-5", input_tokens=300_000, cache_read_tokens=100_000) == "1.86"


def test_short_rounds_do_not_add_up_to_a_long_prompt():
    assert usd("openai/gpt-5.4", Usage(input_tokens=200_000), Usage(input_tokens=200_000)) == "1"


def test_uplifts_multiply_tokens_but_not_fees():
    call = {"input_tokens": 100_000, "units": amounts(web_searches=1)}

    assert usd("anthropic/claude-opus-5", modifiers={units.REGION: "global"}, **call) == "0.51"
    assert (
        usd("anthropic/claude-opus-5", modifiers={units.REGION: "US", units.SPEED: "fast"}, **call) == "1.11"
    )


def test_the_speed_in_the_reply_beats_the_one_requested():
    reading = Reading(usage=[Usage(input_tokens=100_000, modifiers={units.SPEED: "standard"})])
    demand = Demand(model="claude-opus-5", modifiers={units.SPEED: "fast"})

    assert dollars(price_list().cost("anthropic", reading, demand)) == "0.5"


def test_a_share_is_billed_at_its_own_price_and_never_beyond_its_count():
    assert usd("openai/gpt-audio", input_tokens=1000, units=amounts(input_audio_tokens=400)) == "0.0143"
    assert usd("openai/gpt-audio", input_tokens=1000, units=amounts(input_audio_tokens=9999)) == "0.032"
    assert usd("openai/gpt-4o-mini", input_tokens=1000, units=amounts(input_image_tokens=400)) == "0.00015"


def test_each_search_pays_its_fee():
    prices = made_up(input_per_million=2, search_context_cost_per_query="0.01")

    assert usd("openai/m1", prices=prices, input_tokens=10_000, units=amounts(web_searches=3)) == "0.05"


@pytest.mark.parametrize(("model", "fee"), [("gemini-3.5-flash", "0.042"), ("gemini-2.5-flash", "0.035")])
def test_gemini_bills_either_each_query_or_the_grounded_prompt(model, fee):
    priced = cost(f"gemini/{model}", input_tokens=1, units=amounts(search_queries=3, grounded_prompts=1))

    assert dollars([item for item in priced.items if category(item.unit) == "tools"]) == fee


@pytest.mark.parametrize(
    "usage",
    [
        Usage(),
        Usage(input_tokens=10, output_tokens=10),
        Usage(input_tokens=10, units=amounts(web_searches=1)),
        Usage(units=amounts(compute_seconds=3)),
    ],
)
def test_what_has_no_price_or_no_size_is_never_free(usage):
    assert usd("groq/m1", usage, prices=made_up(input_per_million=2)) == "unit_missing"


def test_a_reported_cost_beats_the_table_and_needs_no_row():
    for model in ("grok-4.3", "m9"):
        reading = Reading(reported_usd=Decimal("0.5"), usage=[Usage(input_tokens=10)])
        priced = price_list().cost("xai", reading, Demand(model=model))

        assert (dollars(priced), priced.pricing_snapshot) == ("0.5", "reported")


@pytest.mark.parametrize("reported", ["-1", "NaN", "Infinity"])
def test_an_impossible_reported_cost_gives_way_to_the_table(reported):
    reading = Reading(reported_usd=Decimal(reported), usage=[Usage(input_tokens=1000)])

    assert dollars(price_list().cost("xai", reading, Demand(model="grok-4.3"))) == "0.00125"


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        ("2027-01-04T02:00", "0.3"),
        ("2027-01-04T04:00", "0.15"),
        ("2027-01-04T23:59", "0.15"),
        ("2027-01-03T02:00", "0.15"),
    ],
)
def test_deepseek_is_cheaper_off_peak_and_at_weekends(at, expected):
    prices = price_list(at=datetime.fromisoformat(at).replace(tzinfo=UTC))

    assert usd("deepseek/deepseek-v4-flash", prices=prices, input_tokens=MILLION) == expected


def test_an_announced_price_takes_effect_on_its_date():
    before = price_list(at=datetime(2026, 12, 31, 23, 59, tzinfo=UTC))

    assert usd("gemini/gemini-3.8-flash", prices=before, input_tokens=100_000) == "0.075"
    assert usd("gemini/gemini-3.8-flash", input_tokens=100_000) == "0.15"


SEEDANCE = "fal_ai/bytedance/seedance-2.5/text-to-video"


@pytest.mark.parametrize(
    ("key", "quantities", "modifiers", "expected", "estimated"),
    [
        ("openai/whisper-1", {"audio_seconds": 60}, {}, "0.006", False),
        ("openai/tts-1", {"characters": 1000}, {}, "0.015", False),
        ("openai/gpt-image-1", {"images": 2}, {"quality": "low", "size": "1024x1024"}, "0.022", False),
        ("openai/gpt-image-1", {"images": 1}, {"quality": "auto", "size": "1024x1024"}, "0.167", True),
        ("azure/dall-e-3", {"images": 1}, {"quality": "hd", "size": "1024x1024"}, "0.088", False),
        ("xai/grok-imagine-image", {"images": 2}, {}, "0.04", False),
        ("stability/creative", {"images": 1, "requests": 1}, {}, "0.6", False),
        ("stability/stable-image-core", {"images": 1}, {}, "0.03", False),
        ("stability/stable-audio", {"requests": 1}, {}, "0.26", False),
        ("assemblyai/best", {"audio_seconds": 100}, {}, "0.010278", False),
        ("soniox/stt-async-v5", {"audio_seconds": 1000}, {}, "0.0277778", True),
        ("runwayml/gen4_image", {"images": 1, "input_images": 3}, {}, "0.05", False),
        ("replicate/black-forest-labs/flux-schnell", {"images": 4, "compute_seconds": 2}, {}, "0.012", False),
        (SEEDANCE, {"output_seconds": 10, "videos": 1}, {"resolution": "1080P"}, "11.64", False),
        (SEEDANCE, {"output_seconds": 10}, {}, "4.73", False),
        (SEEDANCE, {"output_seconds": 10}, {"resolution": "1440p"}, "4.73", True),
        (
            "fal_ai/fal-ai/pixverse/extend",
            {"videos": 1},
            {"resolution": "720p", "duration": "8"},
            "0.4",
            False,
        ),
        ("fal_ai/fal-ai/flux/dev", {"images": 2, "pixels": 2 * 1280 * 1024}, {}, "0.1", False),
        ("fal_ai/fal-ai/flux/dev", {"images": 2}, {}, "0.05", True),
        ("fal_ai/fal-ai/flux/dev", {"billable_units": 1, "images": 1, "pixels": 10**6}, {}, "0.025", False),
        ("fal_ai/fal-ai/flux/dev", {"billable_units": 3, "images": 1}, {}, "0.075", True),
        ("fal_ai/google/nano-banana-2.1", {"billable_units": "0.061", "images": 1}, {}, "0.061", False),
    ],
)
def test_media_is_billed_once_by_the_measure_that_its_model_is_priced_in(
    key, quantities, modifiers, expected, estimated
):
    priced = cost(key, units=amounts(**quantities), modifiers=modifiers)

    assert (dollars(priced), priced.estimated) == (expected, estimated)


def test_an_addon_is_billed_on_top_and_an_unknown_one_is_not_dropped():
    hour = {"audio_seconds": 3600}

    priced = cost("assemblyai/universal-2", units=amounts(**hour, **{units.addon("entity_detection"): 3600}))

    assert dollars(round(priced.items[1].quantity * priced.items[1].unit_usd, 12)) == "0.08"
    assert (
        usd("assemblyai/universal-2", units=amounts(**hour, **{units.addon("new"): 3600})) == "unit_missing"
    )


def test_tokens_are_not_billed_again_as_images_or_seconds():
    shares = amounts(images=1, output_image_tokens=1000)

    assert usd("openai/gpt-image-1", input_tokens=100, output_tokens=1000, units=shares) == "0.0405"
    assert usd("openai/gpt-4o-transcribe", output_tokens=100, units=amounts(audio_seconds=60)) == "0.001"


def test_a_prompt_is_not_the_whole_cost_of_what_was_made():
    prices = made_up(input_per_million=1, output_cost_per_second="0.1")

    assert usd("replicate/m1", prices=prices, input_tokens=1000, units=amounts(output_seconds=5)) == "0.501"
    assert usd("replicate/m1", prices=prices, input_tokens=1000, units=amounts(videos=1)) == "unit_missing"
    assert usd("openai/gpt-image-2", input_tokens=20, units=amounts(images=1)) == "unit_missing"


def test_a_video_is_billed_at_its_delivered_length():
    demand = Demand(model="m1", output_limit=0, units=amounts(output_seconds=5))
    reading = Reading(usage=[Usage(units=amounts(output_seconds=12))])

    assert dollars(made_up(output_cost_per_second="0.10").cost("fal_ai", reading, demand)) == "1.2"


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("input_audio_tokens", "uncached input"),
        ("cache_read_image_tokens", "cache reads"),
        ("cache_write_1h_tokens", "cache writes"),
        ("reasoning_tokens", "output"),
        ("search_queries", "tools"),
        ("output_seconds", "media"),
        (units.addon("redact_pii"), "media"),
        ("reported_cost", "not itemised"),
    ],
)
def test_each_line_item_has_a_category(unit, expected):
    assert category(unit) == expected
