"""Messages, whole and streamed, and their usage."""

from typing import Any

from msgspec import Raw, Struct, structs

from providers import units
from providers.adapters.counts import ABSENT, Count, Counts, CountsDecoder, Ignored, flag, shares_of, units_of
from providers.adapters.replies import created, decode, decoder_for, error_name, identify, note
from providers.adapters.streams import EventReader, Verdict, fall_back_on_seen, text_under, tokens_in
from providers.usage import Reading, Usage, total

_OUTPUT = text_under("text", "thinking", "partial_json", "name")
_ANSWERING = ("message", "fallback_message")  # the iterations that the top-level counts cover
_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


class Lifetimes(Counts):
    ephemeral_5m_input_tokens: Count = None
    ephemeral_1h_input_tokens: Count = None


class OutputDetails(Counts):
    thinking_tokens: Count = None


class ServerTools(Counts):
    web_search_requests: Count = None
    web_fetch_requests: Ignored = ABSENT  # a fetch costs only its tokens


class Tokens(Counts):
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: Lifetimes | None = None
    output_tokens_details: OutputDetails | None = None


class Iteration(Tokens):
    type: str | None = None
    model: str | None = None


class MessageUsage(Tokens):
    iterations: list[Iteration] | None = None
    server_tool_use: ServerTools | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    fallback_credit: Ignored = ABSENT


class Container(Struct, gc=False):
    id: Any = None


class Message(Struct, gc=False):
    id: Any = None
    model: Any = None
    container: Container | None = None
    stop_reason: Any = None
    usage: Raw = ABSENT
    error: Any = None


class Event(Struct, gc=False):
    type: str = ""
    message: Message | None = None
    delta: Message | None = None
    usage: Raw = ABSENT
    error: Any = None


_MESSAGE = decoder_for(Message)
_EVENT = decoder_for(Event)
_decode_usage = CountsDecoder(MessageUsage)


def read_message(body: bytes, reading: Reading, *, kept: bool = False) -> None:
    """`kept` is for a request that asked the provider to keep the message under its id."""
    if message := decode(body, _MESSAGE):
        _identify(message, reading, kept)
        reading.complete = True
        reading.error = error_name(message.error) if message.error else ""
        if usage := _decode_usage(message.usage, reading):
            _settle(usage, reading, final=True)
    if not reading.usage:
        fall_back_on_seen(reading, tokens_in(body, _OUTPUT))


def _identify(message: Message, reading: Reading, kept: bool) -> None:
    identify(reading, message.id, message.model)
    if kept:
        created(reading, "message", message.id)
    if message.container:
        created(reading, "container", message.container.id)


def _part(tokens: Tokens, reading: Reading) -> Usage:
    output, written = tokens.output_tokens or 0, tokens.cache_creation_input_tokens or 0
    thinking = (tokens.output_tokens_details and tokens.output_tokens_details.thinking_tokens) or 0
    usage = Usage(
        input_tokens=tokens.input_tokens or 0,
        output_tokens=output,
        cache_read_tokens=tokens.cache_read_input_tokens or 0,
        cache_write_tokens=written,
        reasoning_tokens=min(thinking, output),
    )
    if lifetimes := tokens.cache_creation:
        hourly = lifetimes.ephemeral_1h_input_tokens or 0
        split = hourly + (lifetimes.ephemeral_5m_input_tokens or 0)
        if split > written and tokens.cache_creation_input_tokens is not None:
            note(reading, f"counts disagreed: {split} cache writes by lifetime, of {written}")
        usage.cache_write_tokens = max(written, split)
        if hourly:
            usage.units = shares_of(usage.cache_write_tokens, {units.CACHE_WRITE_1H_TOKENS: hourly}, reading)
    return usage


def _iterations(top: Usage, iterations: list[Iteration], reading: Reading) -> list[Usage]:
    """A part for each model call, since each has its own model and its own size of context."""
    parts, answering = [], []
    for iteration in iterations:
        part = _part(iteration, reading)
        part.model = iteration.model if iteration.model and iteration.model != reading.model else ""
        parts.append(part)
        if iteration.type in _ANSWERING:
            answering.append(part)
        elif iteration.type not in ("compaction", "advisor_message"):
            flag(reading, f"usage.iterations.{iteration.type}")
    if not answering:
        return [top, *parts]
    listed, last = total(answering), answering[-1]
    for count in _COUNTS:
        if (unlisted := getattr(top, count) - getattr(listed, count)) > 0:
            note(reading, "counts disagreed: the iterations add up to less than the message")
            setattr(last, count, getattr(last, count) + unlisted)
    thinking = top.reasoning_tokens - listed.reasoning_tokens
    for part in answering:
        share = max(0, min(thinking, part.output_tokens - part.reasoning_tokens))
        part.reasoning_tokens, thinking = part.reasoning_tokens + share, thinking - share
    return [last, *(part for part in parts if part is not last)]


def _settle(tokens: MessageUsage, reading: Reading, *, final: bool) -> None:
    reading.service_tier = tokens.service_tier or ""
    top = _part(tokens, reading)
    parts = _iterations(top, tokens.iterations, reading) if tokens.iterations else [top]
    if tokens.server_tool_use:
        parts[0].units |= units_of({units.WEB_SEARCHES: tokens.server_tool_use.web_search_requests})
    for part in parts:
        if tokens.speed and not part.model:
            part.modifiers[units.SPEED] = tokens.speed
        if tokens.inference_geo and tokens.inference_geo != "not_available":
            part.modifiers[units.REGION] = tokens.inference_geo
    counted = tokens.input_tokens is not None and tokens.output_tokens is not None
    if final and counted and any(getattr(part, count) for part in parts for count in _COUNTS):
        reading.usage = parts
    else:
        reading.seen = total(parts)


class MessageStream(EventReader):
    marks = (b'"message_', b'"error"')
    output = _OUTPUT

    def __init__(self, *, kept: bool = False) -> None:
        super().__init__()
        self._kept = kept
        self._usage = MessageUsage()
        self._counted = self._stopped = False

    def event(self, data: bytes) -> Verdict:
        reading = self.reading
        if (event := decode(data, _EVENT)) is None:
            return Verdict.RELAY
        if event.type == "message_start" and event.message:
            _identify(event.message, reading, self._kept)
            self._usage = _decode_usage(event.message.usage, reading) or self._usage
        elif event.type == "message_delta":
            if event.delta:
                _identify(event.delta, reading, self._kept)
                self._stopped |= bool(event.delta.stop_reason)
            if later := _decode_usage(event.usage, reading):
                # The counts are running totals, so each replaces the one before.
                given = {name: value for name, value in structs.asdict(later).items() if value is not None}
                self._usage = structs.replace(self._usage, **given)
                self._counted |= later.output_tokens is not None
        elif event.type == "message_stop":
            reading.complete = self._stopped = True
            return Verdict.CLOSE
        elif event.type == "error" or event.error:
            reading.error = error_name(event.error)
            return Verdict.CLOSE
        return Verdict.RELAY

    def end(self) -> None:
        _settle(self._usage, self.reading, final=self._counted and self._stopped)
