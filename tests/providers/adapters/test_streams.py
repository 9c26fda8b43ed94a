"""Streams in any framing, split anywhere, cut short or garbled."""

import contextlib
import json
from random import Random

import pytest

from providers.adapters.base import BadRequest, Request
from providers.adapters.bodies import Form
from providers.usage import Usage
from tests.support.wire import (
    EVENTS,
    FORM,
    JSON,
    SYNCHRONOUS,
    counts,
    encode,
    events,
    form,
    plan,
    plan_chat,
    plan_content,
    plan_message,
    plan_response,
    read,
    recorded_request,
)

TRICKY = 'é "error" data: [DONE] total_tokens" "message_stop" "finishReason" } \\'
USAGE = {"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 9}}
ERROR = {"type": "error", "error": {"type": "overloaded", "message": "It quotes the prompt."}}


def word(text):
    return {"choices": [{"delta": {"content": text}}], "usage": None}


def gemini(text, made=None, **candidate):
    usage = {"promptTokenCount": 30 if made else 99, "candidatesTokenCount": made}
    return {"candidates": [{"content": {"parts": [{"text": text}]}, **candidate}], "usageMetadata": usage}


def counted(made, stop_reason=None):
    return {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": made}}


# For each format: its plan, an opening, content, what comes before the closing event, and that event.
FORMATS = {
    "chat": (
        plan_chat(stream=True, stream_options={"include_usage": True}),
        word(""),
        word(TRICKY),
        [USAGE],
        "[DONE]",
    ),
    "responses": (
        plan_response(stream=True),
        {"type": "response.created", "response": {"id": "resp_1", "error": None}},
        {"type": "response.output_text.delta", "delta": TRICKY},
        [{"type": "response.output_text.delta", "delta": "error"}],
        {"type": "response.incomplete", "response": {"usage": {"input_tokens": 30, "output_tokens": 9}}},
    ),
    "messages": (
        plan_message(stream=True),
        {"type": "message_start", "message": {"usage": {"input_tokens": 30, "output_tokens": 1}}},
        {"type": "content_block_delta", "delta": {"text": TRICKY}},
        [counted(4), counted(9, "end_turn")],
        {"type": "message_stop"},
    ),
    "gemini": (
        plan_content("streamGenerateContent"),
        gemini(""),
        gemini(TRICKY),
        [],
        gemini("", 9, finishReason="STOP"),
    ),
}
every_format = pytest.mark.parametrize(
    ("planned", "opening", "content", "ending", "closing"), FORMATS.values(), ids=list(FORMATS)
)
FRAMINGS = {
    "lf": lambda data: b"data: " + data + b"\n\n",
    "crlf": lambda data: b"event: any\r\ndata: " + data + b"\r\n\r\n",
    "cr": lambda data: b"data:" + data + b"\r\r",
    "mixed": lambda data: b": a comment\r\nid: 1\ndata: " + data + b"\r\n\n",
    "many lines": lambda data: b"data: " + data.replace(b", ", b",\ndata: ") + b"\n\r\n",
}


@every_format
@pytest.mark.parametrize("frame", FRAMINGS.values(), ids=list(FRAMINGS))
def test_all_but_the_closing_event_is_relayed_in_any_framing_split_anywhere(
    frame, planned, opening, content, ending, closing
):
    before = b"\xef\xbb\xbf" + b"".join(frame(encode(item)) for item in (opening, content, *ending))
    last = frame(encode(closing))
    body = before + last

    for cuts in (range(len(body)), *([at] for at in range(len(body)))):
        reading, relayed, withheld = read(planned, body, EVENTS, cuts=cuts)
        assert (relayed, withheld) == (before, last)
        assert reading.usage == [Usage(input_tokens=30, output_tokens=9)]
        assert (reading.complete, reading.error) == (True, "")


@every_format
def test_an_event_is_relayed_as_soon_as_it_is_whole(planned, opening, content, ending, closing):
    reader = planned.reader(200, {"content-type": EVENTS})

    assert [reader.feed(events(item)) for item in (opening, content)] == [events(opening), events(content)]
    assert reader.feed(events(closing)) == reader.feed(b": more\n\n") == b""


@every_format
def test_a_last_event_without_its_blank_line_is_read(planned, opening, content, ending, closing):
    reading, _, _ = read(planned, events(opening, content, *ending, closing).rstrip(), EVENTS)

    assert reading.complete
    assert reading.usage


@every_format
@pytest.mark.parametrize("written", [0, 2])
def test_an_error_event_says_whether_content_came_first(written, planned, opening, content, ending, closing):
    reading, _, withheld = read(planned, events(opening, *[content] * written, ERROR), EVENTS)

    assert (reading.error, reading.usage, reading.content_seen) == ("overloaded", [], bool(written))
    assert withheld == events(ERROR)


@every_format
def test_a_long_stream_that_is_cut_says_about_how_much_was_written(
    planned, opening, content, ending, closing
):
    body = events(opening) + events(content) * 2_000

    reading, _, _ = read(planned, body, EVENTS, cuts=range(0, len(body), 5_000))

    assert (reading.complete, reading.usage) == (False, [])
    assert reading.seen.output_tokens == pytest.approx(2_000 * len(json.dumps(TRICKY)) / 4, rel=0.1)


def test_a_cut_anthropic_stream_keeps_the_input_that_it_reported():
    planned, opening, *_ = FORMATS["messages"]

    reading, _, _ = read(planned, events(opening, counted(40)), EVENTS)

    assert (reading.usage, reading.seen) == ([], Usage(input_tokens=30, output_tokens=40))


def test_the_usage_chunk_that_we_asked_for_is_not_relayed():
    reading, relayed, withheld = read(plan_chat(stream=True), events(word("a"), USAGE, "[DONE]"), EVENTS)

    assert relayed + withheld == events(word("a"), "[DONE]")
    assert reading.usage == [Usage(input_tokens=30, output_tokens=9)]


def test_running_counts_are_final_only_once_the_stream_ends():
    running = [
        word("a") | {"usage": {"prompt_tokens": 30, "completion_tokens": made}} for made in (2, 40, 90)
    ]

    cut, relayed, _ = read(plan_chat(stream=True), events(*running), EVENTS)
    ended, _, _ = read(plan_chat(stream=True), events(*running, "[DONE]"), EVENTS)

    assert relayed == events(*running)
    assert (cut.usage, [cut.seen]) == ([], ended.usage)
    assert ended.usage == [Usage(input_tokens=30, output_tokens=90)]


def test_empty_counts_after_the_real_ones_do_not_replace_them():
    empty = {"choices": [], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}

    reading, _, _ = read(plan_chat(stream=True), events(USAGE, empty, "[DONE]"), EVENTS)

    assert reading.usage == [Usage(input_tokens=30, output_tokens=9)]


def test_a_stream_is_read_whatever_its_content_type_and_so_is_a_plain_reply_to_one():
    assert read(plan_chat(stream=True), events(USAGE), "text/plain")[0].usage
    assert read(plan_chat(stream=True), USAGE, JSON)[0].usage


def test_gemini_closes_when_every_candidate_has_finished():
    planned = plan_content("streamGenerateContent", generationConfig={"candidateCount": 2})
    first, second = gemini("a", 4, finishReason="STOP"), gemini("b", 9, finishReason="STOP", index=1)

    reading, _, withheld = read(planned, events(first, second), EVENTS)

    assert (withheld, reading.usage[0].output_tokens) == (events(second), 9)


@pytest.mark.parametrize("indent", [None, 2])
def test_geminis_array_is_relayed_by_the_element_split_anywhere(indent):
    planned, opening, content, _, closing = FORMATS["gemini"]
    body = json.dumps([opening, content, closing], indent=indent).encode()

    for cuts in (range(len(body)), *([at] for at in range(len(body)))):
        reading, relayed, withheld = read(planned, body, JSON, cuts=cuts)
        assert json.loads(relayed + b"]") == [opening, content]
        assert relayed + withheld == body
        assert reading.usage == [Usage(input_tokens=30, output_tokens=9)]


SPLINTERS = [
    b"\n",
    b"\r",
    b"\n\n",
    b'"',
    b"\\",
    b"{",
    b"}",
    b"[",
    b"-",
    b"\xff",
    b"\x00",
    b"data: ",
    b"--cut",
]
VALUES = [None, True, -1, 0, 7, 1.5, 10**40, "", "7", "\ud800", [], [None], [[]], {}, {"a": {}}]


def garble(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 4)):
        at = random.randrange(len(data) + 1)
        data[at : at + random.choice([0, 1, 30])] = random.choice([b"", *SPLINTERS])
    return bytes(data)


def swap(random, value):
    """The same JSON, with some of its values of another type."""
    if random.random() < 0.06:
        return random.choice(VALUES)
    if isinstance(value, dict):
        return {key: swap(random, inner) for key, inner in value.items()}
    return [swap(random, inner) for inner in value] if isinstance(value, list) else value


def retype(random, body):
    if not body.lstrip().startswith((b"{", b"[")):
        lines = [line.partition(b"data: ") for line in body.split(b"\n")]
        return b"\n".join(a + b + (retype(random, c) if c.startswith(b"{") else c) for a, b, c in lines)
    return encode(json.dumps(swap(random, json.loads(body))))


def samples():
    for name, (planned, opening, content, ending, closing) in FORMATS.items():
        yield pytest.param(planned, events(opening, content, *ending, closing), EVENTS, id=name)
    planned, opening, content, _, closing = FORMATS["gemini"]
    yield pytest.param(planned, encode([opening, content, closing]), JSON, id="gemini array")
    for name, recording in SYNCHRONOUS.items():
        if len(recording["body"]) < 6_000 and "without-usage" not in name:
            sent, kind = recorded_request(recording)
            planned = plan(recording["provider"], recording["path"], sent, content_type=kind)
            yield pytest.param(planned, recording["body"].encode(), recording["content_type"], id=name)


ROUNDS = 30


@pytest.mark.parametrize(("planned", "body", "kind"), list(samples()))
def test_a_garbled_reply_is_relayed_exactly_and_never_reads_as_negative(planned, body, kind):
    random = Random(body)
    for mutate in [garble, retype] * ROUNDS:
        garbled = mutate(random, body)
        cuts = [random.randrange(len(garbled) + 1) for _ in range(4)]

        reading, relayed, withheld = read(planned, garbled, kind, cuts=cuts)

        assert relayed + withheld == garbled or b'"include_usage":true' in planned.body
        for part in [*reading.usage, *filter(None, [reading.seen])]:
            assert min([*counts(part).values(), *part.units.values()]) >= 0
            assert 0 <= part.reasoning_tokens <= part.output_tokens
        assert all(
            any(counts(part).values()) or part.units or len(reading.usage) > 1 for part in reading.usage
        )
        assert (reading.reported_usd or 0) >= 0


@pytest.mark.parametrize(
    "recording", [r for r in SYNCHRONOUS.values() if r["request"]], ids=lambda r: r["id"]
)
def test_a_garbled_request_is_sized_or_refused(recording):
    random, body = Random(recording["id"]), encode(recording["request"])
    for mutate in [garble, retype] * ROUNDS:
        with contextlib.suppress(BadRequest):
            for demand in plan(recording["provider"], recording["path"], mutate(random, body)).demands:
                assert demand.model
                assert min(demand.input_tokens, demand.output_limit or 0, demand.choices - 1) >= 0


def test_a_garbled_form_is_read_or_refused():
    random, body = Random(1), form(("model", "whisper-1"), ("n", 2), file=b"sound" * 9)
    read_whole = 0
    for _ in range(100 * ROUNDS):
        kind = random.choice([FORM, garble(random, FORM.encode()).decode("latin-1")])
        with contextlib.suppress(BadRequest):
            parsed = Form(Request("POST", "/", "", {"content-type": kind}, garble(random, body)))
            read_whole += parsed.get("model") == "whisper-1"
    assert read_whole
