"""Wrong charges that other gateways have shipped, and the requests that coding agents make."""

import gzip
import io
import wave
from decimal import Decimal

import pytest
from aiohttp import web

from providers.prices import set_override
from tests.support.books import key_for, rows_of
from tests.support.wire import CHAT_PATHS, EVENTS, HELLO, JSON, encode, events

PRICES = {
    "input_per_million": 2,
    "input_per_million_flex": 1,
    "output_per_million": 10,
    "cache_read_per_million": "0.2",
    "cache_write_per_million": 5,
    "cache_write_1h_per_million": 8,
    "search_context_cost_per_query": "0.01",
}
ASKED = {"model": "m", "messages": HELLO, "max_tokens": 100}
PATHS = {
    "chat": ("openai", "/v1/chat/completions"),
    "responses": ("openai", "/v1/responses"),
    "messages": ("anthropic", "/v1/messages"),
    "gemini": ("gemini", "/v1beta/models/m:generateContent"),
}


def chat(prompt, completion=0, **more):
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": completion, **more}}


def usage(given, made=0, **more):
    return {"input_tokens": given, "output_tokens": made, **more}


LIFETIMES = {"ephemeral_5m_input_tokens": 10_000, "ephemeral_1h_input_tokens": 20_000}
ROUNDS = [usage(90_000, 2_000, type="compaction"), usage(5_000, 200, type="message")]
RUNNING = events(
    {"type": "message_start", "message": {"usage": usage(0, 2)}},
    *({"type": "message_delta", "usage": {"output_tokens": made}} for made in (40, 90)),
    {"type": "message_stop"},
)
FAULTS = {
    "cached tokens pay once": (
        "chat",
        chat(10_000, prompt_tokens_details={"cached_tokens": 8_000}),
        "0.0056",
    ),
    "cache writes pay by lifetime": (
        "messages",
        {"usage": usage(0, cache_creation_input_tokens=30_000, cache_creation=LIFETIMES)},
        "0.21",
    ),
    "compaction is billed": ("messages", {"usage": usage(5_000, 200, iterations=ROUNDS)}, "0.212"),
    "thoughts are billed": (
        "gemini",
        {"usageMetadata": {"candidatesTokenCount": 100, "thoughtsTokenCount": 900}},
        "0.01",
    ),
    "flex pays its own price": ("chat", chat(100_000) | {"service_tier": "flex"}, "0.1"),
    "Anthropic's searches are billed": (
        "messages",
        {"usage": usage(10_000, server_tool_use={"web_search_requests": 3})},
        "0.05",
    ),
    "OpenAI's searches are billed": (
        "responses",
        {"usage": usage(10_000), "output": [{"type": "web_search_call"}] * 3},
        "0.05",
    ),
    "running totals are not added": ("messages", RUNNING, "0.0009"),
    "a cache beyond the prompt is not negative": (
        "chat",
        chat(7, prompt_tokens_details={"cached_tokens": 163}),
        "0.0000466",
    ),
    "a stray cost of zero is not trusted": ("chat", chat(900, cost_in_usd_ticks=0, cost=0), "0.0018"),
}


@pytest.fixture(autouse=True)
def prices(database):
    set_override("", "m", PRICES)


def test_known_faults_of_pricing_are_absent(server, upstream, tenant, key):
    simulators = {name: upstream(name) for name in ("openai", "anthropic", "gemini")}

    for route, reply, _ in FAULTS.values():
        provider, path = PATHS[route]
        simulators[provider].reply_next(encode(reply), content_type=EVENTS if reply is RUNNING else JSON)
        server.post(f"/p/{provider}{path}", key, ASKED).raise_for_status()

    rows = dict(zip(FAULTS, rows_of(tenant), strict=True))
    assert {name: row.cost_usd for name, row in rows.items()} == {n: Decimal(f[2]) for n, f in FAULTS.items()}
    assert "disagreed" in rows["a cache beyond the prompt is not negative"].detail


def test_every_hosts_stream_is_billed_though_the_caller_asks_for_no_usage(server, upstream, tenant, key):
    for provider, path in CHAT_PATHS.items():
        simulator = upstream(provider)
        simulator.input_tokens, simulator.output_tokens = 300, 50

        reply = server.post(f"/p/{provider}{path}", key, ASKED | {"stream": True})

        assert reply.text.endswith("data: [DONE]\n\n")
        assert '"choices": []' not in reply.text
    assert [(row.input_tokens, row.output_tokens) for row in rows_of(tenant)] == [(300, 50)] * len(CHAT_PATHS)


def wav(seconds):
    with wave.open(file := io.BytesIO(), "wb") as recording:
        recording.setparams((2, 2, 44_100, 0, "NONE", ""))
        recording.writeframes(bytes(176_400 * seconds))
    return file.getvalue()


def test_a_transcript_without_usage_pays_for_the_length_that_it_or_its_recording_shows(
    server, provider, tenant, key
):
    minute = bytes(960_000)  # if it is at 128 kbit/s
    cases = [
        ("srt", minute, "1\n00:00:00,000 --> 00:00:23,400\nHello\n", 24),
        ("vtt", minute, "WEBVTT\n\n01:00.000 --> 01:30.000\nHello\n", 90),
        ("srt", minute, "1\n00:00:00,000 --> 00:00:01,000\nNo recording is so dense.\n", 5),
        ("text", minute, "Hello", 61),
        ("text", minute, "The caller chose to say --> 00:00:09,000", 61),
        ("text", wav(seconds=5), "Hello", 6),
    ]

    for kind, recording, transcript, _ in cases:
        provider.reply_next(transcript, content_type="text/plain")
        server.http.post(
            "/p/openai/v1/audio/transcriptions",
            data={"model": "whisper-1", "response_format": kind},
            files={"file": ("a", recording)},
            headers={"authorization": f"Bearer {key}"},
        ).raise_for_status()

    expected = [("floor", seconds * Decimal("0.01")) for *_, seconds in cases]
    assert [(row.basis, row.credits) for row in rows_of(tenant)] == expected


def test_a_stream_that_the_provider_rejects_is_free(server, provider, tenant, key):
    provider.reply_next(encode({"error": {"message": "No."}}), 400)

    assert server.chat(key, stream=True).status_code == 400
    assert [(row.status, row.credits) for row in rows_of(tenant)] == [("provider_error", 0)]


def test_a_compressed_stream_is_read(server, upstream, tenant, key):
    async def compressed(request):
        return web.Response(
            body=gzip.compress(RUNNING), content_type=EVENTS, headers={"content-encoding": "gzip"}
        )

    upstream("anthropic").script.append(compressed)

    assert server.post("/p/anthropic/v1/messages", key, ASKED | {"stream": True}).content == RUNNING
    assert rows_of(tenant)[0].output_tokens == 90


def test_no_key_in_a_url_reaches_the_provider_a_reply_or_the_log(server, upstream, key, caplog):
    gemini = upstream("gemini")
    gemini.reply_next(encode({"error": {"message": f"Failed for {gemini.credential}."}}), 500)

    reply = server.http.post(f"/p/gemini/v1beta/models/m:generateContent?key={key}", json={"contents": []})

    assert (reply.status_code, gemini.received[0].query) == (500, "")
    ours = " ".join(record.getMessage() for record in caplog.records if not record.name.startswith("http"))
    assert all(secret not in reply.text + ours for secret in (key, gemini.credential))


def test_a_wrong_credential_is_a_503_even_where_the_provider_calls_it_a_bad_request(server, upstream, key):
    upstream("gemini").credential = "another"

    reply = server.post("/p/gemini/v1beta/models/m:generateContent", key, {"contents": []})

    assert (reply.status_code, reply.json()["error"]["status"]) == (503, "UNAVAILABLE")


def test_a_fallback_model_cannot_dodge_a_keys_models(server, upstream, tenant):
    openrouter, key = upstream("openrouter"), key_for(tenant, models=["m"])

    reply = server.post("/p/openrouter/api/v1/chat/completions", key, ASKED | {"models": ["dear"]})

    assert (reply.status_code, list(openrouter.received)) == (403, [])


def test_a_request_shaped_like_claude_codes_passes_unchanged(server, upstream, tenant, key):
    anthropic, cached = upstream("anthropic"), {"cache_control": {"type": "ephemeral"}}
    said = [
        {"type": "thinking", "thinking": "Hm", "signature": "abc"},
        {"type": "tool_use", "id": "toolu_1", "name": "Drive", "input": {"file_id": "theirs", "content": 5}},
    ]
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [{"type": "text", "text": "Done"}]}
    asked = ASKED | {
        "system": [{"type": "text", "text": "You write code.", **cached}],
        "messages": [*HELLO, {"role": "assistant", "content": said}, {"role": "user", "content": [result]}],
        "tools": [{"name": "Drive", "input_schema": {"properties": {"file_id": {"type": "string"}}}}],
        "metadata": {"user_id": "someone"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
        "stream": True,
    }
    headers = {"x-api-key": key, "anthropic-beta": "a,b", "anthropic-version": "2023-06-01"}

    server.http.post("/p/anthropic/v1/messages?beta=true", content=encode(asked), headers=headers)

    [sent] = anthropic.received
    assert (sent.body, sent.query, sent.headers["anthropic-beta"]) == (encode(asked), "beta=true", "a,b")
    assert rows_of(tenant)[0].basis == "actual"


def test_a_request_shaped_like_codexs_passes_unchanged(server, provider, tenant, key):
    history = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Fix it"}]},
        {"type": "reasoning", "id": "rs_1", "summary": [], "content": None, "encrypted_content": "abc"},
        {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c", "name": "apply_patch", "input": "..."},
        {"type": "custom_tool_call_output", "call_id": "c", "output": "Done"},
        {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "docs"}},
        {"type": "compaction", "encrypted_content": "abc"},
    ]
    tools = [{"type": "custom", "name": "apply_patch", "format": {"type": "grammar"}}, {"type": "web_search"}]
    asked = {"model": "gpt-4o-mini", "input": history, "tools": tools, "store": False, "stream": True}

    reply = server.http.post(
        "/p/openai/v1/responses", content=encode(asked), headers={"authorization": f"Bearer {key}"}
    )

    assert "response.completed" in reply.text
    assert provider.received[0].body == encode(asked)
    assert rows_of(tenant)[0].cost_usd == provider.bill[0].usd
