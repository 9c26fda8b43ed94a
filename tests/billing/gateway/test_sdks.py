"""The providers' official SDKs, with only their base URL and key changed."""

from decimal import Decimal

import pytest

from providers.prices import set_override
from scripts.provider_table import OFFICIAL_SDK
from tests.support.books import TenantFactory, account_of, key_for, problems, rows_of
from tests.support.wire import HELLO


def chat_texts(create, model):
    yield create(model=model, messages=HELLO).choices[0].message.content
    chunks = create(model=model, messages=HELLO, stream=True)
    yield "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def response_texts(sdk, model):
    yield sdk.responses.create(model=model, input="Hello").output_text
    with sdk.responses.stream(model=model, input="Hello") as stream:
        yield stream.get_final_response().output_text


# Each of these makes calls and yields their texts. The SDKs are slow to import, so each waits for its test.


def with_openai(url, key):
    from openai import OpenAI

    with OpenAI(base_url=f"{url}/v1", api_key=key) as sdk:
        yield from chat_texts(sdk.chat.completions.create, "gpt-4o-mini")
        yield from response_texts(sdk, "gpt-4o-mini")


def with_azure(url, key):
    from openai import AzureOpenAI

    with AzureOpenAI(azure_endpoint=url, api_key=key, api_version="2025-04-01-preview") as sdk:
        yield from chat_texts(sdk.chat.completions.create, "m")
        yield from response_texts(sdk, "m")


def with_anthropic(url, key):
    from anthropic import Anthropic

    asked = {"model": "claude-haiku-4-5", "max_tokens": 600, "messages": HELLO}
    with Anthropic(base_url=url, api_key=key) as sdk:
        yield sdk.messages.create(**asked).content[0].text
        with sdk.beta.messages.stream(**asked) as stream:
            yield stream.get_final_text()
        assert sdk.messages.count_tokens(model=asked["model"], messages=HELLO).input_tokens == 1000


def with_gemini(url, key):
    from google import genai

    asked = {"model": "gemini-2.5-flash", "contents": "Hello"}
    with genai.Client(api_key=key, http_options={"base_url": url}) as sdk:
        yield sdk.models.generate_content(**asked).text
        yield "".join(chunk.text or "" for chunk in sdk.models.generate_content_stream(**asked))
        assert sdk.models.count_tokens(**asked).total_tokens == 1000


def with_groq(url, key):
    from groq import Groq

    with Groq(base_url=url, api_key=key) as sdk:
        yield from chat_texts(sdk.chat.completions.create, "m")


def with_mistral(url, key):
    from mistralai.client import Mistral

    with Mistral(server_url=url, api_key=key) as sdk:
        yield sdk.chat.complete(model="m", messages=HELLO).choices[0].message.content
        stream = sdk.chat.stream(model="m", messages=HELLO)
        yield "".join(event.data.choices[0].delta.content or "" for event in stream)


def with_openrouter(url, key):
    from openrouter import OpenRouter

    with OpenRouter(server_url=f"{url}/api/v1", api_key=key) as sdk:
        yield from chat_texts(sdk.chat.send, "openai/gpt-4o-mini")


OPENAIS_OTHERS = {"responses.compact", "embeddings", "images", "images.edits", "speech", "transcriptions"}
SDKS = {
    "openai": with_openai,
    "azure": with_azure,
    "anthropic": with_anthropic,
    "gemini": with_gemini,
    "groq": with_groq,
    "mistral": with_mistral,
    "openrouter": with_openrouter,
}


@pytest.mark.parametrize("provider", SDKS)
def test_an_sdk_is_billed_what_the_provider_bills_and_shows_our_refusals(
    server, upstream, tenant, key, provider
):
    simulator, url = upstream(provider), f"{server.url}/p/{provider}"
    simulator.cached_tokens = 2_000
    set_override("", "m", {"input_per_million": 1, "cache_read_per_million": "0.1", "output_per_million": 2})

    texts = list(SDKS[provider](url, key))

    assert texts == [simulator.text] * len(simulator.bill)
    assert [row.cost_usd for row in rows_of(tenant)] == [billed.usd for billed in simulator.bill]
    assert (account_of(tenant).held, problems(tenant)) == (0, [])
    assert key not in str(simulator.received)
    claimed = set(OFFICIAL_SDK[provider].split()) - OPENAIS_OTHERS - {"batches"}  # tried among the jobs
    assert {row.endpoint for row in rows_of(tenant)} == claimed
    simulator.received.clear()
    with pytest.raises(Exception, match="Add credits"):
        next(SDKS[provider](url, key_for(TenantFactory())))
    assert not simulator.received


def test_openais_other_routes_are_billed_what_the_provider_bills(server, provider, tenant, key):
    from openai import OpenAI

    picture, sound = ("a.png", b"picture"), ("a.mp3", b"sound" * 1_000)
    with OpenAI(base_url=f"{server.url}/p/openai/v1", api_key=key) as sdk:
        sdk.embeddings.create(model="text-embedding-3-small", input=["a", "b"])
        sdk.responses.compact(model="gpt-4o-mini", input="Hello")
        sdk.images.generate(model="gpt-image-1", prompt="A cat")
        assert len(list(sdk.images.generate(model="gpt-image-1", prompt="A cat", stream=True))) == 2
        sdk.images.edit(model="gpt-image-1", prompt="A hat", image=[picture, picture])
        assert len(sdk.audio.speech.create(model="tts-1", voice="alloy", input="Hello").content) == 1027
        sdk.audio.transcriptions.create(model="whisper-1", file=sound)
        sdk.moderations.create(input="Hello")
        assert sdk.models.list().data

    assert [row.cost_usd for row in rows_of(tenant)] == [billed.usd for billed in provider.bill]
    assert {row.endpoint for row in rows_of(tenant)} == OPENAIS_OTHERS
    assert account_of(tenant).balance == 100 - 100 * sum((billed.usd for billed in provider.bill), Decimal(0))


def test_a_stored_response_is_only_its_tenants(server, provider, tenant, key):
    from openai import NotFoundError, OpenAI

    url, other_key = f"{server.url}/p/openai/v1", key_for(TenantFactory(credits=100))
    with OpenAI(base_url=url, api_key=key) as owner, OpenAI(base_url=url, api_key=other_key) as other:
        made = owner.responses.create(model="gpt-4o-mini", input="Hello")
        item = [{"type": "item_reference", "id": made.output[0].id}]
        uses = [
            lambda sdk: sdk.responses.retrieve(made.id),
            lambda sdk: sdk.responses.input_items.list(made.id),
            lambda sdk: sdk.responses.input_tokens.count(previous_response_id=made.id),
            lambda sdk: sdk.responses.create(model="gpt-4o-mini", input="More", previous_response_id=made.id),
            lambda sdk: sdk.responses.create(model="gpt-4o-mini", input=item),
            lambda sdk: sdk.responses.delete(made.id),
        ]
        for use in uses:
            with pytest.raises(NotFoundError):
                use(other)
            use(owner)

    assert len(provider.received) == 1 + len(uses)
    assert len(rows_of(tenant)) == 3
