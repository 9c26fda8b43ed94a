"""Normalising what replies report, including counts that are missing, unknown or contradictory."""

from decimal import Decimal

import pytest

from providers import units
from providers.usage import Ref, Usage, total
from tests.support.wire import (
    EVENTS,
    FORM,
    counts,
    events,
    form,
    plan,
    plan_chat,
    plan_content,
    plan_message,
    plan_response,
    read,
)


def tokens(prompt, completion, total=None, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total} | more


def chat(usage, provider="openai", **reply):
    body = {"choices": [{"message": {"content": "Some words"}}], "usage": usage} | reply
    return read(plan_chat(provider), body)[0]


@pytest.mark.parametrize(
    ("usage", "expected", "noted"),
    [
        (tokens(10, 5, 35, completion_tokens_details={"reasoning_tokens": 20}), (10, 0, 0, 25), False),
        (tokens(10, 25, 35, completion_tokens_details={"reasoning_tokens": 20}), (10, 0, 0, 25), False),
        (tokens(10, 5, completion_tokens_details={"reasoning_tokens": 20}), (10, 0, 0, 25), False),
        (tokens(10, 5, 115, prompt_tokens_details={"cached_tokens": 100}), (10, 100, 0, 5), False),
        (tokens(10, 5, 15, cached_tokens=4), (6, 4, 0, 5), False),
        (tokens(10, None, 15), (10, 0, 0, 5), False),
        (tokens("10", 5.0), (10, 0, 0, 5), False),
        (tokens(7, 1, 8, prompt_tokens_details={"cached_tokens": 163}), (7, 163, 0, 1), True),
        (tokens(10, 5, 50), (10, 0, 0, 40), True),
        (tokens(10, 5, 3), (10, 0, 0, 5), True),
        (tokens(-10, 5, 15), (10, 0, 0, 5), True),
        (tokens(10, 5, prompt_tokens_details={"cached_tokens": -4}), (10, 0, 0, 5), True),
        (tokens(10, 5, prompt_tokens_details=[]), (10, 0, 0, 5), True),
    ],
)
def test_counts_are_reconciled_and_a_disagreement_is_noted(usage, expected, noted):
    reading = chat(usage)

    assert tuple(counts(total(reading.usage)).values()) == expected
    assert bool(reading.notes) == noted


@pytest.mark.parametrize(
    "usage",
    [
        None,
        {},
        [],
        "many",
        tokens(0, 0, 0),
        tokens(10, -5),
        tokens(10, 0.5),
        tokens(10, 10**30),
        tokens(True, 1),
    ],
    ids=str,
)
def test_unusable_counts_leave_the_call_to_the_floor_and_not_free(usage):
    reading = chat(usage)

    assert (reading.usage, reading.complete, reading.error) == ([], True, "")
    assert reading.seen.output_tokens > 0


def test_an_unknown_count_is_flagged_unless_it_is_zero():
    usage = tokens(
        10, 5, citation_tokens=7, idle_tokens=0, region="eu", prompt_tokens_details={"odd": {"n": 1}}
    )

    reading = chat(usage)

    assert reading.unknown_fields == ["usage.citation_tokens", "usage.prompt_tokens_details.odd"]
    assert reading.usage == [Usage(input_tokens=10, output_tokens=5)]
    assert chat(tokens(10, 5, cost=0.5), "together").unknown_fields == ["usage.cost"]
    anthropic = {"input_tokens": 1, "output_tokens": 1, "server_tool_use": {"teleports": 2}}
    assert read(plan_message(), {"usage": anthropic})[0].unknown_fields == ["usage.server_tool_use.teleports"]
    gemini = {"usageMetadata": {"promptTokenCount": 1, "dreamTokenCount": 2}}
    assert read(plan_content(), gemini)[0].unknown_fields == ["usageMetadata.dreamTokenCount"]


@pytest.mark.parametrize(
    ("provider", "reported", "usd"),
    [
        ("xai", {"cost_in_usd_ticks": 15, "cost": 9}, "0.0000000015"),
        ("openrouter", {"cost": 0.1, "cost_in_usd_ticks": 9}, "0.1"),
        ("openrouter", {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, "2.1"),
        ("openrouter", {"cost": 0, "is_byok": True}, None),
        ("openrouter", {"cost": -1}, None),
        ("openrouter", {"cost": "NaN"}, None),
        ("azure", {"cost_in_usd_ticks": 0, "cost": 0}, None),
    ],
)
def test_each_host_is_trusted_for_one_reported_cost(provider, reported, usd):
    assert chat(tokens(800, 100, **reported), provider).reported_usd == (usd and Decimal(usd))


def test_a_refusal_is_free_unless_it_reports_a_cost():
    body = {
        "id": "resp_1",
        "error": {"code": "bad", "message": "the prompt"},
        "usage": tokens(5, 0, cost=0.2),
    }

    free = read(plan_response(), body, status=400)[0]

    assert (free.usage, free.created, free.content_seen, free.error) == ([], [], False, "bad")
    assert read(plan_chat("openrouter"), body, status=400)[0].reported_usd == Decimal("0.2")


@pytest.mark.parametrize("flaw", [rb'"\ud83d"', b'"\xff"', b"-Infinity"])
def test_a_flaw_in_the_models_text_does_not_lose_the_usage(flaw):
    body = b'\xef\xbb\xbf{"choices":[' + flaw + b'],"usage":{"prompt_tokens":3,"completion_tokens":4}}'

    assert read(plan_chat(), body)[0].usage == [Usage(input_tokens=3, output_tokens=4)]


def test_audio_shares_and_cache_lifetimes_are_named():
    given = {"audio_tokens": 70, "cached_tokens": 30, "cache_write_tokens": 10}
    given["cache_write_tokens_details"] = {"ttl_12h_tokens": 4}

    [usage] = chat(
        tokens(100, 50, prompt_tokens_details=given, completion_tokens_details={"audio_tokens": 40})
    ).usage

    assert usage.units == {
        units.INPUT_AUDIO_TOKENS: 60,
        units.OUTPUT_AUDIO_TOKENS: 40,
        units.CACHE_WRITE_12H_TOKENS: 4,
    }


def test_a_compound_system_is_billed_as_the_models_that_it_ran():
    models = [{"model": "a", "usage": tokens(1, 2)}, {"model": "b", "usage": tokens(3, 4)}]

    parts = chat(tokens(4, 6), "groq", usage_breakdown={"models": models}).usage

    assert [(part.model, part.output_tokens) for part in parts] == [("a", 2), ("b", 4)]


def test_a_search_model_pays_its_fee_and_a_regional_host_its_uplift():
    body = {"model": "gpt-4o-search-preview", "web_search_options": {"search_context_size": "high"}}
    planned = plan("openai", "/v1/chat/completions", body, base_url="https://eu.api.openai.com")

    [usage] = read(planned, {"usage": tokens(1, 1)})[0].usage

    assert usage.units == {units.WEB_SEARCHES: 1}
    assert usage.modifiers == {units.SEARCH_CONTEXT: "high", units.REGION: "eu"}


def test_a_reply_that_names_the_azure_deployment_is_priced_as_its_model():
    planned = plan(
        "azure", "/openai/v1/responses", {"model": "gpt-4o-mini"}, model_names={"gpt-4o-mini": "gpt-5"}
    )

    assert read(planned, {"model": "gpt-4o-mini", "usage": tokens(1, 1)})[0].model == "gpt-5"


def test_a_responses_tools_are_counted_and_its_ids_recorded():
    output = [
        {"type": "web_search_call", "action": {"type": "search"}},
        {"type": "web_search_call", "action": {"type": "open_page"}},
        {"type": "file_search_call", "id": "fs_1"},
        {"type": "code_interpreter_call", "container_id": "old"},
        {"type": "code_interpreter_call", "container_id": "new"},
    ]
    reply = {"id": "resp_1", "output": output, "usage": tokens(1, 1)}
    reply["tools"] = [{"type": "image_generation", "model": "painter"}]
    reply["tool_usage"] = {"image_gen": {"input_tokens": 5, "output_tokens": 200}, "oracle": {"uses": 1}}

    reading = read(plan_response(tools=[{"type": "code_interpreter", "container": "old"}]), reply)[0]

    text, image = reading.usage
    assert text.units == {units.WEB_SEARCHES: 1, units.FILE_SEARCHES: 1, units.CODE_SESSIONS: 1}
    assert (image.model, image.units[units.OUTPUT_IMAGE_TOKENS]) == ("painter", 200)
    assert [ref.id for ref in reading.created] == ["resp_1", "fs_1", "old", "new"]
    assert reading.unknown_fields == ["tool_usage.oracle"]


def test_what_the_provider_does_not_keep_is_not_recorded():
    message = {"type": "message", "id": "msg_1", "content": [{"text": "Hi"}]}

    assert read(plan_response(), {"id": "resp_1", "store": False, "output": [message]})[0].created == []
    assert read(plan_message(), {"id": "msg_1"})[0].created == []
    kept = read(plan_message(thread={"type": "create"}), {"id": "msg_1", "container": {"id": "box"}})[0]
    assert kept.created == [Ref("message", "msg_1"), Ref("container", "box")]


def iteration(kind, given, made, **more):
    return {"type": kind, "input_tokens": given, "output_tokens": made} | more


@pytest.mark.parametrize(
    ("iterations", "parts"),
    [
        ([iteration("compaction", 90, 2)], [("", 50, 5), ("", 90, 2)]),
        ([iteration("message", 40, 5), iteration("dream", 9, 1, model="b")], [("", 50, 5), ("b", 9, 1)]),
        (
            [iteration("message", 50, 1, model="b"), iteration("fallback_message", 50, 5, model="a")],
            [("", 50, 5), ("b", 50, 1)],
        ),
    ],
)
def test_each_of_anthropics_iterations_is_billed_once_at_its_own_model(iterations, parts):
    usage = {"input_tokens": 50, "output_tokens": 5, "iterations": iterations}

    reading = read(plan_message(), {"model": "a", "usage": usage})[0]

    assert [(part.model, part.input_tokens, part.output_tokens) for part in reading.usage] == parts


def test_anthropics_reply_says_how_fast_and_where_it_ran_and_else_the_request_does():
    usage = {"input_tokens": 5, "output_tokens": 5, "speed": "standard"}

    [part] = read(plan_message(speed="fast", inference_geo="us"), {"usage": usage})[0].usage

    assert part.modifiers == {units.SPEED: "standard", units.REGION: "us"}


def test_geminis_modalities_and_distinct_queries_are_named():
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 30, "candidatesTokenCount": 20}
    usage["promptTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 80}]
    usage["cacheTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 30}]
    usage["candidatesTokensDetails"] = [{"modality": "IMAGE", "tokenCount": 15}]
    candidates = [{"groundingMetadata": {"webSearchQueries": ["a", "", "a", "b"]}}]

    [part] = read(plan_content(), {"candidates": candidates, "usageMetadata": usage})[0].usage

    assert part.units == {
        units.INPUT_AUDIO_TOKENS: 50,
        units.CACHE_READ_AUDIO_TOKENS: 30,
        units.OUTPUT_IMAGE_TOKENS: 15,
        units.SEARCH_QUERIES: 2,
        units.GROUNDED_PROMPTS: 1,
    }


def test_a_count_that_gemini_garbles_is_not_taken_for_zero():
    usage = {"promptTokenCount": 9, "candidatesTokenCount": -40}

    assert read(plan_content(), {"usageMetadata": usage})[0].usage == []
    [part] = read(plan_content(), {"usageMetadata": usage | {"totalTokenCount": 49}})[0].usage
    assert part.output_tokens == 40


def test_images_without_usage_are_billed_as_delivered():
    planned = plan("openai", "/v1/images/generations", {"model": "dall-e-2", "n": 3, "size": "256x256"})

    reading = read(planned, {"data": [{"url": "a"}, {"url": "b"}]})[0]

    assert reading.usage[0].units == {units.IMAGES: 2, units.PIXELS: 2 * 256 * 256}
    assert reading.usage_from_request


def test_speech_is_relayed_as_it_comes_and_billed_by_its_characters_or_its_tokens():
    planned = plan("openai", "/v1/audio/speech", {"model": "tts-1", "input": "héllo"})

    reading, relayed, withheld = read(planned, b"sound", "audio/mpeg", cuts=[2])

    assert (relayed, withheld, reading.usage[0].units) == (b"soun", b"d", {units.CHARACTERS: 5})
    done = {"type": "speech.audio.done", "usage": {"input_tokens": 2, "output_tokens": 30}}
    assert read(planned, events(done), EVENTS)[0].usage[0].units[units.OUTPUT_AUDIO_TOKENS] == 30
    assert read(planned, {"error": {}}, status=400)[0].usage == []


@pytest.mark.parametrize(
    ("kind", "transcript", "seconds"),
    [
        ("srt", "1\n00:00:01,000 --> 01:02:03,500\nHello\n", 3724),
        ("text", '{"usage":{"type":"duration","seconds":1}}'.ljust(150), 10),
    ],
)
def test_a_transcript_without_usage_shows_how_long_the_recording_was_at_least(kind, transcript, seconds):
    body = form(("model", "whisper-1"), ("response_format", kind))

    reading = read(
        plan("openai", "/v1/audio/transcriptions", body, content_type=FORM), transcript, "text/plain"
    )[0]

    assert (reading.usage, reading.seen.units) == ([], {units.AUDIO_SECONDS: seconds})
