"""Sizing requests, finding the ids in them, and refusing those that we could misread."""

import json

import pytest

from providers import units
from providers.adapters.base import BadRequest
from providers.adapters.prompts import IMAGE_TOKENS, MEDIA_TOKENS
from providers.usage import Ref
from tests.support.wire import (
    CHAT_PATHS,
    FORM,
    GEMINI,
    HELLO,
    form,
    plan,
    plan_chat,
    plan_content,
    plan_message,
    plan_response,
)

CHAT = CHAT_PATHS["openai"]
BLOB = "A" * 400_000


def saying(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"model":"m"', "not valid JSON"),
        (b'\xef\xbb\xbf{"model":"m"}', "not valid JSON"),
        (b"\x1f\x8b\x08", "uncompressed"),
        (b'{"model":"\xff"}', "UTF-8"),
        ("[]", "object"),
        ("{}", "names no model"),
        ('{"model":"dear","model":"cheap"}', "twice"),
        ('{ "model": "dear", "mod\\u0065l": "cheap" }', "twice"),
        ('{"model":"m","n":9,"n":1,"\\u003a":0}', "ambiguous"),
        ('{"model":"cheap","Model":"dear"}', "ambiguous"),
        ('{"model":"m","max_to\u212aens":9}', "ambiguous"),
        (
            '{"model":"m","stream":true,"stream_options":{"include_usage":false,"include_usage":true}}',
            "twice",
        ),
        ('{"model":"m","messages":[{"content":[{"file":{"file_id":"theirs","file_id":null}}]}]}', "twice"),
        ('{"model":"m","messages":[{"content":[{"file":{"file_\\u0069d":"f"}}],"content":""}]}', "twice"),
        ('{"model":"m","stream":"true"}', "stream"),
        ('{"model":"m","max_tokens":-1}', "max_tokens"),
        ('{"model":"m","max_tokens":1.5}', "max_tokens"),
        ('{"model":"m","max_tokens":"9"}', "max_tokens"),
        ('{"model":"m","max_tokens":1e400}', "max_tokens"),
        ('{"model":"m","n":0}', r"\.n"),
        ('{"model":"m","a":' + "[" * 10**6 + "]" * 10**6 + "}", "nested too deeply"),
        ('{"model":"m","messages":[' + "{}," * 600_000 + "{}]}", "objects"),
        ('{"model":"m","deferred":true}', "deferred"),
        ('{"model":"m","plugins":[{"id":"fusion"}]}', "fusion"),
        ('{"model":"m","tools":[{"type":"openrouter:advisor"}]}', "advisor"),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_a_request_that_we_could_misread_is_refused_with_its_cause(body, cause):
    with pytest.raises(BadRequest, match=cause):
        plan("openai", CHAT, body)


def test_an_escaped_key_is_read_as_the_provider_reads_it():
    [demand] = plan("openai", CHAT, '{"mod\\u0065l":"m","\\u006e":3,"Custom":1}').demands

    assert (demand.model, demand.choices) == ("m", 3)


def test_half_a_surrogate_pair_is_text_like_any_other():
    body = rb'{"model":"m\\ud83d","messages":[{"content":"cut \ud83d"},{"content":"\ud83d\ude00 \ude00"}]}'

    planned = plan("openai", CHAT, body)

    assert (planned.body, planned.demands[0].model) == (body, r"m\ud83d")


def test_a_body_is_sent_byte_for_byte():
    body = b'{ "model" : "m",\n"stream":true, "stream_options": {"include_usage": true}, "top_p": 0.10 }'

    assert plan("openai", CHAT, body).body is body


@pytest.mark.parametrize(
    "options", [{}, {"stream_options": None}, {"stream_options": {"include_usage": False}}]
)
def test_a_stream_is_always_asked_for_its_usage(options):
    sent = json.loads(plan_chat(stream=True, **options).body)

    assert sent == {
        "model": "gpt-4o-mini",
        "messages": HELLO,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_other_stream_options_are_kept_and_hosts_that_need_none_get_none():
    sent = json.loads(plan_chat(stream=True, stream_options={"include_obfuscation": False}).body)

    assert sent["stream_options"] == {"include_obfuscation": False, "include_usage": True}
    assert b"stream_options" not in plan_chat("mistral", stream=True).body


@pytest.mark.parametrize(
    ("provider", "asked", "limit"),
    [
        ("openai", {"max_tokens": 5, "max_completion_tokens": 90}, 90),
        ("openai", {"max_tokens": 90, "max_completion_tokens": 5}, 90),
        ("openai", {"max_tokens": 0}, None),
        ("deepseek", {"max_completion_tokens": 5}, None),
    ],
)
def test_the_output_limit_is_the_largest_that_the_host_could_apply(provider, asked, limit):
    assert plan_chat(provider, **asked).demands[0].output_limit == limit


def test_a_request_cannot_claim_the_batch_discount():
    assert plan_chat(service_tier="Batch").demands[0].service_tier == ""
    assert plan_content(serviceTier="flex").demands[0].service_tier == "flex"


@pytest.mark.parametrize(
    ("planned", "tokens"),
    [
        (lambda: plan_chat(messages=saying({"type": "text", "text": BLOB})), 100_000),
        (lambda: plan_chat(messages=saying({"type": "text", "text": "data:;base64," + BLOB})), 100_000),
        (lambda: plan_chat(messages=saying({"type": "image_url", "image_url": {"url": BLOB}})), IMAGE_TOKENS),
        (lambda: plan_chat(messages=saying({"type": "file", "file": {"file_data": BLOB}})), MEDIA_TOKENS),
        (lambda: plan_response(input=saying({"type": "input_image", "image_url": BLOB})), IMAGE_TOKENS),
        (lambda: plan_message(messages=saying({"type": "document", "source": {"data": BLOB}})), MEDIA_TOKENS),
        (
            lambda: plan_message(
                messages=saying({"type": "document", "source": {"type": "text", "data": BLOB}})
            ),
            100_000,
        ),
        (
            lambda: plan_message(messages=saying({"content": [{"type": "image", "source": {"data": BLOB}}]})),
            IMAGE_TOKENS,
        ),
        (
            lambda: plan_content(
                contents={"parts": {"inline_data": {"mimeType": "image/png", "data": BLOB}}}
            ),
            IMAGE_TOKENS,
        ),
    ],
)
def test_text_is_sized_by_length_and_inline_media_by_an_allowance(planned, tokens):
    assert tokens <= planned().demands[0].input_tokens < tokens + 60


@pytest.mark.parametrize(
    ("planner", "asked", "refs"),
    [
        (plan_chat, {"messages": saying({"type": "file", "file": {"file_id": "x"}})}, ["file"]),
        (plan_chat, {"messages": [{"role": "assistant", "audio": {"id": "x"}}]}, ["audio"]),
        (plan_chat, {"audio": {"voice": {"id": "x"}}}, ["voice"]),
        (plan_chat, {"extra_body": {"google": {"cached_content": "x"}}}, ["cached_content"]),
        (
            plan_response,
            {"previous_response_id": "x", "conversation": {"id": "x"}},
            ["response", "conversation"],
        ),
        (plan_response, {"prompt_cache_options": {"comparison_response_id": "x"}}, ["response"]),
        (plan_response, {"prompt": {"id": "x", "variables": {"a": {"file_id": "x"}}}}, ["prompt", "file"]),
        (plan_response, {"input": [{"id": "x"}]}, ["item"]),
        (plan_response, {"input": [{"type": "item_reference", "id": "x", "content": "a"}]}, ["item"]),
        (plan_response, {"input": [{"type": "reasoning", "id": "x", "summary": []}]}, ["item"]),
        (plan_response, {"input": [{"type": "reasoning", "id": "x", "encrypted_content": "a"}]}, []),
        (plan_response, {"input": [{"type": "function_call", "id": "x", "call_id": "c"}]}, []),
        (plan_response, {"input": [{"call_id": "c", "output": [{"file_id": "x"}]}]}, ["file"]),
        (plan_response, {"tools": [{"type": "file_search", "vector_store_ids": ["x"]}]}, ["vector_store"]),
        (plan_response, {"tools": [{"type": "code_interpreter", "container": "x"}]}, ["container"]),
        (
            plan_response,
            {"tools": [{"type": "code_interpreter", "container": {"file_ids": ["x"]}}]},
            ["file"],
        ),
        (
            plan_response,
            {"input": [{"tools": [{"type": "shell", "environment": {"container_id": "x"}}]}]},
            ["container"],
        ),
        (plan_response, {"tools": [{"type": "function", "parameters": {"file_id": "x"}}]}, []),
        (plan_message, {"messages": saying({"type": "image", "source": {"file_id": "x"}})}, ["file"]),
        (plan_message, {"messages": saying({"type": "container_upload", "file_id": "x"})}, ["file"]),
        (plan_message, {"messages": saying({"type": "tool_use", "id": "t", "input": {"file_id": "x"}})}, []),
        (plan_message, {"container": {"id": "x", "skills": [{"skill_id": "x"}]}}, ["container", "skill"]),
        (plan_message, {"container": {"skills": [{"skill_id": "pdf", "type": "anthropic"}]}}, []),
        (plan_message, {"thread": {"type": "continue", "previous_message_id": "x"}}, ["message"]),
        (plan_content, {"cached_content": "x"}, ["cached_content"]),
        (plan_content, {"systemInstruction": {"parts": [{"file_data": {"fileUri": "x"}}]}}, ["file"]),
        (plan_content, {"contents": [{"parts": [{"fileData": {"fileUri": "https://youtu.be/a"}}]}]}, []),
        (
            plan_content,
            {"tools": [{"file_search": {"file_search_store_names": ["x"]}}]},
            ["file_search_store"],
        ),
    ],
)
def test_every_id_that_the_provider_would_open_must_be_owned(planner, asked, refs):
    assert planner(**asked).refs == [Ref(kind, "x") for kind in refs]


@pytest.mark.parametrize(
    "part",
    [
        '{"type": "image_url", "image_url": {"url": "%s"}}',
        '{"type": "image_url", "image_url": "%s"}',
        '{"type": "file", "file": {"file_data": "%s"}}',
        '{"type": "input_audio", "input_audio": {"format": "wav", "data": "%s"}}',
    ],
)
def test_a_file_uri_on_geminis_openai_path_must_be_owned(part):
    def refs(uri):
        asked = {"model": "m", "messages": saying(json.loads(part % uri))}
        return plan("gemini", CHAT_PATHS["gemini"], asked).refs

    for uri in ("https://generativelanguage.googleapis.com/v1beta/files/x", "files/x", "gs://bucket/x"):
        assert refs(uri) == [Ref("file", uri)]
    assert refs("https://example.com/a.png") == refs("data:image/png;base64,AAAA") == refs(BLOB) == []


def test_a_repeated_key_cannot_hide_a_file_uri_on_geminis_openai_path():
    part = '{"type": "image_url", "image_url": {"url": "files/x", "url": "data:,"}}'

    with pytest.raises(BadRequest, match="twice"):
        plan("gemini", CHAT_PATHS["gemini"], '{"model": "m", "messages": [{"content": [' + part + "]}]}")


def test_ids_count_on_free_routes_and_in_a_models_name():
    uri = "https://generativelanguage.googleapis.com/v1beta/files/x"
    inner = {"contents": [{"parts": [{"fileData": {"fileUri": uri}}]}]}

    assert plan_content("countTokens", generate_content_request=inner).refs == [Ref("file", uri)]
    assert plan("openai", "/v1/responses/input_tokens", {"conversation": "x"}).refs == [
        Ref("conversation", "x")
    ]
    assert plan("openai", "/v1/responses/x", method="DELETE").refs == [Ref("response", "x")]
    assert plan_chat(model="ft:gpt-4o:them::1").refs == [Ref("model", "ft:gpt-4o:them::1")]


def test_every_model_that_may_answer_is_demanded_so_that_limits_and_prices_apply_to_it():
    advisor = {"type": "advisor_20260301", "model": "advisor"}
    for planned, others in [
        (plan_chat("openrouter", models=["gpt-4o-mini", "dear"]), ["dear"]),
        (plan_message(tools=[advisor], fallbacks=[{"model": "dear"}]), ["advisor", "dear"]),
        (plan_response(tools=[{"type": "image_generation", "model": "painter"}]), ["painter"]),
    ]:
        assert [(d.model, d.contingent) for d in planned.demands[1:]] == [(model, True) for model in others]
    with pytest.raises(BadRequest, match="List them"):
        plan_message(fallbacks="default")


def test_the_hold_covers_tool_fees_and_cache_writes():
    search = {"type": "web_search_20250305", "max_uses": 8}
    demand = plan_message(tools=[search], cache_control={"ttl": "1h"}).demands[0]

    assert demand.max_units == {units.WEB_SEARCHES: 8, units.CACHE_WRITE_1H_TOKENS: demand.input_tokens}
    searching = plan_response(tools=[{"type": "web_search_preview"}], max_tool_calls=2)
    assert searching.demands[0].max_units == {units.WEB_SEARCHES: 2}
    assert plan_content(tools={"google_search": {}}).demands[0].max_units[units.GROUNDED_PROMPTS] == 1


def test_gemini_is_read_in_either_spelling_but_not_in_both():
    [demand] = plan_content(generation_config={"max_output_tokens": 70, "candidateCount": 3}).demands

    assert (demand.model, demand.output_limit, demand.choices) == ("gemini-2.5-flash", 70, 3)
    with pytest.raises(BadRequest, match="both"):
        plan_content(generationConfig={"maxOutputTokens": 1, "max_output_tokens": 9000})
    with pytest.raises(BadRequest, match="alt"):
        plan("gemini", f"{GEMINI}:generateContent?alt=proto", {})


def test_on_azure_the_deployment_in_the_path_names_the_model():
    path, names = "/openai/deployments/prod/chat/completions", {"prod": "gpt-4o"}

    assert plan("azure", path, {"model": "gpt-4o-mini"}, model_names=names).demands[0].model == "gpt-4o"


def test_an_image_edit_is_sized_from_its_form():
    body = form(("model", "gpt-image-1"), ("n", 2), ("size", "512x512"), ("quality", "low"))

    [demand] = plan("openai", "/v1/images/edits", body, content_type=FORM).demands

    assert (demand.units[units.IMAGES], demand.units[units.INPUT_IMAGES]) == (2, 1)
    assert demand.modifiers == {units.SIZE: "512x512", units.QUALITY: "low"}


HIDDEN = b'a\n--cut\nContent-Disposition: form-data; name="model"\n\ndear'


@pytest.mark.parametrize(
    ("body", "kind", "cause"),
    [
        (form(("model", "m")), "application/json", "multipart/form-data"),
        (form(("model", "m"))[:-12], FORM, "cannot be read"),
        (form(("model", "dear"), ("model", "cheap")), FORM, "twice"),
        (form(("model", "cheap"), file=HIDDEN), FORM, "boundary"),
        (form(("model", "m"), ("stream", "maybe")), FORM, "stream"),
        (form(("model", "m"), file=b""), FORM, "no recording"),
        (form(*[("a", "b")] * 501), FORM, "cannot be read"),
        (form(), FORM, "names no model"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_form_that_we_could_misread_is_refused_with_its_cause(body, kind, cause):
    with pytest.raises(BadRequest, match=cause):
        plan("openai", "/v1/audio/transcriptions", body, content_type=kind)
