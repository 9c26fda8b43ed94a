"""Our dollars against those of genai-prices, which has its own data and its own arithmetic."""

from decimal import Decimal
from random import Random

import genai_prices
import pytest
from genai_prices.data import providers as their_providers

from providers import units
from providers.outcomes import total_usd
from providers.usage import Usage
from tests.providers.prices.helpers import NOW, cost, price_list

THEIR_NAMES = {"gemini": "google", "xai": "x-ai"}
PROVIDERS = ["openai", "anthropic", "gemini", "groq", "mistral", "xai", "deepseek", "together"]
PRICES = price_list()

# Each difference: its reason, the models, and the features that a call must have for it to show.
DIFFERENCES = [
    (
        "The table has the $25 per 1,000 of the preview search tool; genai-prices has the newer tool's $10.",
        "gpt-4.1 gpt-4.1-mini gpt-4o-mini",
        {"search"},
    ),
    (
        "No long-context price is published for the tier. We apply both factors; genai-prices only the tier's.",
        "gpt-5.4 gpt-5.5 gpt-5.5-pro",
        {"long", "tier"},
    ),
    (
        "No fast cache-write price is published. We double it like the input; genai-prices leaves it.",
        "gpt-6.2-astra-healthcare gpt-6.2-sol-healthcare",
        {"write", "tier"},
    ),
    (
        "Only the table has a cache-read discount, or the two round it differently.",
        "gpt-4o-search-preview mistral-tiny Qwen/Qwen3.8-2.4T-A95B openai/gpt-oss-120b",
        {"read"},
    ),
    (
        "The two round the batch cache-read price differently.",
        "gemini-3.5-flash-lite gemini-2.5-flash",
        {"read", "tier"},
    ),
    ("genai-prices has it rerouted to a model with no audio premium.", "gemini-2.5-flash", {"audio"}),
    (
        "One source prices a retired name as the model that it is rerouted to. We go by the model in the reply.",
        "gemini-2.5-pro deepseek-chat deepseek-reasoner grok-code-fast-1",
        set(),
    ),
    (
        "The two list different base prices, and we have no third source.",
        "deepseek-v3.2 Qwen/Qwen4-Max meta-llama/Llama-3.3-70B-Instruct-Turbo mistralai/Mixtral-8x7B-Instruct-v0.1",
        set(),
    ),
]


def shared_models(provider):
    """The text models that both know."""
    theirs = next(found for found in their_providers if found.id == THEIR_NAMES.get(provider, provider))
    for model in theirs.models:
        tariff = PRICES.tariff(provider, model.id)
        if (
            tariff
            and tariff.prices.get("output_cost_per_token")
            and "output_cost_per_image_token" not in tariff.prices
        ):
            yield model, tariff


def random_call(random, provider, model, tariff):
    """One call in both vocabularies, and its features."""
    contexts = [variant.when for variant in model.price_variants or []]
    if provider in ("groq", "mistral"):  # we serve no batches there
        contexts = []
    context = random.choice([{}, *contexts])
    possible = {
        "read": True,
        "write": provider in ("openai", "anthropic"),
        "long": tariff.max_input_tokens >= 500_000,
        "audio": provider == "gemini" or "audio" in model.id,
        "search": bool(getattr(model.get_prices(NOW), "web_searches_kcount", None)),
    }
    features = {name for name, can in possible.items() if can and random.random() < 0.4}

    def count(feature, most=20_000):
        return random.randint(1, most) * (feature in features)

    audio, searches, written = count("audio"), count("search", 5), count("write")
    for_an_hour = random.randint(0, written) * (provider == "anthropic")
    quantities = {units.INPUT_AUDIO_TOKENS: audio, units.CACHE_WRITE_1H_TOKENS: for_an_hour}
    if provider == "gemini":
        searches = min(searches, 1)  # genai-prices has one unit for queries and grounded prompts
        quantities |= {units.SEARCH_QUERIES: searches, units.GROUNDED_PROMPTS: searches}
    else:
        quantities[units.WEB_SEARCHES] = searches
    ours = Usage(
        input_tokens=random.randint(1, 20_000) + audio + 300_000 * ("long" in features),
        output_tokens=random.randint(0, 8000),
        cache_read_tokens=count("read"),
        cache_write_tokens=written,
        units={unit: Decimal(quantity) for unit, quantity in quantities.items()},
        modifiers={units.SPEED: context.get("speed", ""), units.REGION: context.get("inference_geo", "")},
    )
    theirs = genai_prices.Usage(
        input_tokens=ours.input_tokens + ours.cache_read_tokens + written,
        output_tokens=ours.output_tokens,
        cache_read_tokens=ours.cache_read_tokens,
        cache_write_tokens=written,
        cache_write_1h_tokens=for_an_hour,
        input_audio_tokens=audio,
        cache_audio_read_tokens=0,
        cache_audio_write_tokens=0,
        cache_audio_write_1h_tokens=0,
        web_searches=searches,
    )
    tier = context.get("service_tier") or context.get("processing", "")
    return ours, tier, theirs, context, features | ({"tier"} if tier not in ("", "default") else set())


@pytest.fixture(scope="module")
def comparison():
    """How many calls were compared, and (model, features, ours, theirs) for each that differed."""
    random, compared, differing = Random(1), 0, []
    for provider in PROVIDERS:
        for model, tariff in shared_models(provider):
            for _ in range(30):
                usage, tier, their_usage, context, features = random_call(random, provider, model, tariff)
                ours = total_usd(cost(f"{provider}/{model.id}", usage, prices=PRICES, tier=tier).items)
                theirs = genai_prices.calc_price(
                    their_usage,
                    model.id,
                    provider_id=THEIR_NAMES.get(provider, provider),
                    genai_request_timestamp=NOW,
                    price_context=context,
                ).total_price
                compared += 1
                if ours != theirs:
                    differing.append((model.id, features, ours, theirs))
    return compared, differing


def reasons_for(model, features):
    return {
        reason for reason, models, needed in DIFFERENCES if model in models.split() and needed <= features
    }


def test_random_calls_cost_exactly_the_same_unless_the_difference_is_explained(comparison):
    compared, differing = comparison

    assert [call for call in differing if not reasons_for(*call[:2])] == []
    assert compared > 5000
    assert len(differing) < compared / 10


def test_no_explanation_outlives_its_difference(comparison):
    needed = {
        (reason, model) for model, features, *_ in comparison[1] for reason in reasons_for(model, features)
    }

    assert {
        (reason, model) for reason, models, _ in DIFFERENCES for model in models.split()
    } - needed == set()
