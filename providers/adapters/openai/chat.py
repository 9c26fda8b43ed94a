"""Chat completions."""

import re
from decimal import Decimal
from functools import partial
from typing import Any

from msgspec import Raw, Struct, json

from providers import units
from providers.adapters.base import Plan, Request
from providers.adapters.bodies import Choices, Limit, read_object, with_members
from providers.adapters.counts import ABSENT
from providers.adapters.openai.requests import Generation, size
from providers.adapters.openai.usage import Dialect, decode_tokens, normalise, read_usage
from providers.adapters.prompts import MAX_OUTPUT_MEDIA_TOKENS, Part, Prompt, distinct, guard_ids
from providers.adapters.replies import Replies, amend, created, decode, decoder_for, error_name, identify
from providers.adapters.streams import EventReader, Verdict, fall_back_on_seen, text_under, tokens_in
from providers.usage import Reading, Ref

_OUTPUT = text_under(
    "content", "reasoning", "reasoning_content", "arguments", "refusal", "text", "transcript"
)
_AUDIO_ID = re.compile(rb'"id"\s*:\s*"(audio_\w+)"')
_OUTPUT_MEDIA = {"audio": units.OUTPUT_AUDIO_TOKENS, "image": units.OUTPUT_IMAGE_TOKENS}


class StreamOptions(Struct, gc=False):
    include_usage: bool | None = None


class Voice(Struct, gc=False):
    id: str


class Audio(Struct, gc=False):
    voice: str | Voice | None = None


class SearchOptions(Struct, gc=False):
    search_context_size: str | None = None


class Google(Struct, gc=False):
    cached_content: str | None = None
    cachedContent: str | None = None


class ExtraBody(Struct, gc=False):
    google: Google | None = None


class ChatRequest(Generation):
    messages: list[Part] = []
    max_tokens: Limit | None = None
    max_completion_tokens: Limit | None = None
    n: Choices | None = None
    best_of: Choices | None = None
    stream_options: Raw = ABSENT
    modalities: list[str] | None = None
    audio: Audio | None = None
    web_search_options: SearchOptions | None = None
    extra_body: ExtraBody | None = None


class ModelUsage(Struct, gc=False):
    model: str = ""
    usage: Raw = ABSENT


class Breakdown(Struct, gc=False):
    models: list[ModelUsage] | None = None


class Groq(Struct, gc=False):
    usage: Raw = ABSENT
    usage_breakdown: Breakdown | None = None
    error: Any = None


class Completion(Struct, gc=False):
    """A whole reply, or one chunk of a stream."""

    id: Any = None
    model: Any = None
    service_tier: Any = None
    choices: Raw = ABSENT
    usage: Raw = ABSENT
    error: Any = None
    usage_breakdown: Breakdown | None = None
    x_groq: Groq | None = None


class Choice(Struct, gc=False):
    finish_reason: Any = None


_REQUEST = json.Decoder(ChatRequest)
_STREAM_OPTIONS = json.Decoder(StreamOptions)
_COMPLETION = decoder_for(Completion)
_CHOICES = decoder_for(list[Choice])
_NOT_GROQ = Groq()


def plan_chat(dialect: Dialect, request: Request, deployment: str = "") -> Plan:
    body = request.body
    asked, members = read_object(body, _REQUEST)
    limit = asked.max_tokens
    if not dialect.only_max_tokens and asked.max_completion_tokens is not None:
        limit = max(limit or 0, asked.max_completion_tokens)
    prompt = Prompt(body, asked.messages)
    demands, refs = size(asked, deployment, prompt, limit)
    if dialect.files_in:
        refs += dialect.files_in(body, prompt.media)
    demand = demands[0]
    demand.choices = max(asked.n or 1, asked.best_of or 1)
    for modality in asked.modalities or ():
        if modality in _OUTPUT_MEDIA:
            demand.max_units[_OUTPUT_MEDIA[modality]] = MAX_OUTPUT_MEDIA_TOKENS * demand.choices
    if asked.audio and isinstance(asked.audio.voice, Voice):
        refs.append(Ref("voice", asked.audio.voice.id))
    if asked.extra_body and (google := asked.extra_body.google):
        guard_ids(body, b"cached")
        refs += [Ref("cached_content", id) for id in (google.cached_content, google.cachedContent) if id]

    we_ask = False
    if asked.stream and dialect.ask_for_usage:
        options, kept = StreamOptions(), dict[str, Raw]()
        if asked.stream_options != ABSENT:
            options, kept = read_object(bytes(asked.stream_options), _STREAM_OPTIONS)
        if we_ask := not options.include_usage:
            body = with_members(members, stream_options={**kept, "include_usage": True})

    stream = partial(ChatStream, dialect, drop_usage=we_ask, audio=asked.audio is not None)
    replies = Replies(partial(read_chat, dialect), stream, bool(asked.stream))
    plan = Plan(body=body, reader=replies, demands=demands, refs=distinct(refs))
    if dialect.cost is None and "-search-" in demand.model:
        _add_search_fee(plan, asked.web_search_options)
    return plan


def _add_search_fee(plan: Plan, options: SearchOptions | None) -> None:
    """OpenAI's search models search on every call, and their usage does not mention it."""
    fee = {units.WEB_SEARCHES: Decimal(1)}
    context = {units.SEARCH_CONTEXT: (options and options.search_context_size) or "medium"}
    demand = plan.demands[0]
    demand.units, demand.max_units, demand.modifiers = demand.units | fee, demand.max_units | fee, context

    def add(reading: Reading) -> None:
        for usage in reading.usage[:1]:
            usage.units |= fee
            usage.modifiers |= context

    amend(plan, add)


def read_chat(dialect: Dialect, body: bytes, reading: Reading) -> None:
    if completion := decode(body, _COMPLETION):
        _read_completion(dialect, completion, reading)
        reading.complete = True
        if b'"audio_' in body:
            _note_audio(body, reading)
    if not reading.usage:
        fall_back_on_seen(reading, tokens_in(body, _OUTPUT))


def _read_completion(dialect: Dialect, completion: Completion, reading: Reading) -> bool:
    """Whether it held usage."""
    identify(reading, completion.id, completion.model, completion.service_tier)
    groq = completion.x_groq or _NOT_GROQ
    if error := completion.error or groq.error:
        reading.error = error_name(error)
    tokens = read_usage(dialect, groq.usage if completion.usage == ABSENT else completion.usage, reading)
    if (breakdown := completion.usage_breakdown or groq.usage_breakdown) and breakdown.models:
        _split_by_model(dialect, breakdown.models, reading)
    return tokens is not None


def _split_by_model(dialect: Dialect, models: list[ModelUsage], reading: Reading) -> None:
    """Groq's compound systems are billed as the models that they ran."""
    parts = []
    for entry in models:
        if (tokens := decode_tokens(entry.usage, reading)) is None:
            return
        usage, whole = normalise(dialect, tokens, reading)
        usage.model = entry.model
        parts += [usage] * whole
    reading.usage = parts or reading.usage


def _note_audio(data: bytes, reading: Reading) -> None:
    for id in _AUDIO_ID.findall(data):
        created(reading, "audio", id.decode())


class ChatStream(EventReader):
    # Not `"usage"`, which is null in every chunk once usage has been asked for.
    marks: tuple[bytes, ...] = (b'_tokens"', b'"error"', b"[DONE]")
    output = _OUTPUT

    def __init__(self, dialect: Dialect, *, drop_usage: bool = False, audio: bool = False) -> None:
        super().__init__()
        self._dialect, self._drop_usage, self._audio = dialect, drop_usage, audio
        self._running = False  # some hosts put the counts so far in every chunk
        if audio:
            self.marks += (b'"audio_',)

    def event(self, data: bytes) -> Verdict:
        reading = self.reading
        if data.startswith(b"[DONE]"):
            reading.complete = True
            return Verdict.CLOSE
        if (chunk := decode(data, _COMPLETION)) is None:
            return Verdict.RELAY
        if self._audio:
            _note_audio(data, reading)
        if _read_completion(self._dialect, chunk, reading):
            choices = decode(chunk.choices, _CHOICES)
            self._running = bool(choices) and not any(choice.finish_reason for choice in choices or ())
            if self._drop_usage and not choices and not chunk.error:
                return Verdict.DROP
        return Verdict.CLOSE if chunk.error else Verdict.RELAY

    def end(self) -> None:
        reading = self.reading
        ended = reading.complete and not reading.error
        if self._running and reading.usage and not ended and reading.reported_usd is None:
            reading.usage, reading.seen = [], reading.usage[0]
