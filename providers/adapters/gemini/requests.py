"""Requests for content and embeddings. The API takes each key in camelCase or snake_case, so we do too."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any
from urllib.parse import unquote

from msgspec import Raw, Struct, field, json

from providers import units
from providers.adapters.base import BadRequest, Plan, Reader
from providers.adapters.bodies import Choices, Limit, read_json, read_object, with_members
from providers.adapters.counts import ABSENT
from providers.adapters.gemini.replies import ContentArray, ContentEvents, read_content
from providers.adapters.media import strings_in
from providers.adapters.prompts import (
    IMAGE_TOKENS,
    MAX_OUTPUT_MEDIA_TOKENS,
    MEDIA_TOKENS,
    TOOL_USES,
    distinct,
    guard_ids,
    tier_asked,
    tokens_for,
    tool_results,
)
from providers.adapters.replies import RelayReader, Replies
from providers.usage import Demand, Ref

_SNAKE = re.compile(r"_([a-z])")
# The provider fetches these from the open web. Any other URI may name a file in our account.
_PUBLIC_URL = re.compile(
    r"https://(?![^/]*google(?:apis)?\.com)[a-z0-9.-]+/(?!(?:v1\w*/)?files/)", re.IGNORECASE
)
_URI = re.compile(r"\s*(?:[a-z]+:|/?(?:v1\w*/)?files/)", re.IGNORECASE)  # and not bare base64
_OUTPUT_MEDIA = {"IMAGE": units.OUTPUT_IMAGE_TOKENS, "AUDIO": units.OUTPUT_AUDIO_TOKENS}


class Media(Struct, gc=False):
    data: Raw = ABSENT
    mime_type: str | None = None
    mime_type_camel: str | None = field(name="mimeType", default=None)
    file_uri: str | None = None
    file_uri_camel: str | None = field(name="fileUri", default=None)


class Part(Struct, gc=False):
    """A turn, one of its parts, or a function's result, which may have parts of its own."""

    parts: list[Part] | Part | None = None
    content: Part | None = None
    inline_data: Media | None = None
    inline_data_camel: Media | None = field(name="inlineData", default=None)
    file_data: Media | None = None
    file_data_camel: Media | None = field(name="fileData", default=None)
    function_response: Part | None = None
    function_response_camel: Part | None = field(name="functionResponse", default=None)


class Config(Struct, rename="camel", gc=False):
    max_output_tokens: Limit | None = None
    candidate_count: Choices | None = None
    response_modalities: list[str] | str | None = None


class ContentRequest(Struct, rename="camel", gc=False):
    contents: list[Part] | Part | None = None
    system_instruction: Part | str | None = None
    generation_config: Raw = ABSENT
    tools: list[dict[str, Raw]] | dict[str, Raw] | None = None
    cached_content: str | None = None
    service_tier: str | None = None
    generate_content_request: Raw = ABSENT  # in a token count
    content: Part | None = None  # in embeddings
    requests: list[Part] | Part | None = None


_REQUEST = json.Decoder(ContentRequest)
_CONFIG = json.Decoder(Config)
_ANYTHING = json.Decoder(Any)


def _camel(name: str) -> str:
    return _SNAKE.sub(lambda found: found[1].upper(), name)


def _read[T](body: bytes, decoder: json.Decoder[T]) -> T:
    value, members = read_object(body, decoder)
    if "_" not in "".join(members):
        return value
    renamed = {_camel(name): raw for name, raw in members.items()}
    if len(renamed) < len(members):
        raise BadRequest("The body gives a key in both camelCase and snake_case. Send each key once.")
    return read_json(with_members(renamed), decoder)


def _listed[T](value: list[T] | T | None) -> list[T]:
    """The API takes one element in place of a list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def _files(uris: Iterable[str]) -> list[Ref]:
    return [Ref("file", uri) for uri in uris if not _PUBLIC_URL.match(unquote(uri))]


def files_in_chat(body: bytes, media: list[Raw]) -> list[Ref]:
    """OpenAI's format takes a URI wherever it takes inline media."""
    guard_ids(body, b"_url", b"file_data", b"input_audio")
    values = [read_json(raw, _ANYTHING) for raw in media]
    return _files(text for text in strings_in(values) if _URI.match(text))


def _size_input(body: bytes, asked: ContentRequest, model: str) -> tuple[Demand, list[Ref]]:
    guard_ids(body, b"fileUri", b"file_uri", b"fileSearch", b"file_search")
    system = asked.system_instruction if isinstance(asked.system_instruction, Part) else None
    parts = [*_listed(asked.contents), *_listed(system), *_listed(asked.content), *_listed(asked.requests)]
    refs = [Ref("cached_content", asked.cached_content)] if asked.cached_content else []
    text_bytes, media_tokens, audio_tokens = len(body), 0, 0
    for part in parts:  # which grows as we go
        for inner in (part.parts, part.content, part.function_response, part.function_response_camel):
            if inner:
                parts += _listed(inner)
        for media in (part.inline_data, part.inline_data_camel, part.file_data, part.file_data_camel):
            if media:
                kind = media.mime_type or media.mime_type_camel or ""
                if not kind.startswith("text/") or media.data == ABSENT:
                    text_bytes -= len(media.data)
                    media_tokens += IMAGE_TOKENS if kind.startswith("image/") else MEDIA_TOKENS
                audio_tokens += MEDIA_TOKENS * kind.startswith("audio/")
                refs += _files(filter(None, (media.file_uri, media.file_uri_camel)))
    demand = Demand(model=model, input_tokens=tokens_for(text_bytes) + media_tokens, output_limit=0)
    if audio_tokens:
        demand.units[units.INPUT_AUDIO_TOKENS] = Decimal(audio_tokens)
        demand.max_units[units.INPUT_AUDIO_TOKENS] = Decimal(audio_tokens)
    return demand, refs


def plan_content(body: bytes, model: str, *, stream: bool = False) -> Plan:
    asked = _read(body, _REQUEST)
    config = Config() if asked.generation_config == ABSENT else _read(bytes(asked.generation_config), _CONFIG)
    demand, refs = _size_input(body, asked, model)
    demand.output_limit = config.max_output_tokens or None
    demand.choices = config.candidate_count or 1
    demand.service_tier = tier_asked(asked.service_tier)
    for modality in _listed(config.response_modalities) or ["IMAGE"] * ("-image" in model):
        if unit := _OUTPUT_MEDIA.get(modality.upper()):
            demand.max_units[unit] = MAX_OUTPUT_MEDIA_TOKENS * demand.choices

    tools = [
        (_camel(name), raw) for tool in _listed(asked.tools) for name, raw in tool.items() if raw != ABSENT
    ]
    kinds = {name for name, _ in tools}
    if kinds & {"googleSearch", "googleSearchRetrieval"}:
        demand.max_units |= {units.SEARCH_QUERIES: Decimal(TOOL_USES), units.GROUNDED_PROMPTS: Decimal(1)}
    if "googleMaps" in kinds:
        demand.max_units[units.MAPS_QUERIES] = Decimal(TOOL_USES)
    for name, raw in tools:
        if name in ("fileSearch", "retrieval"):
            refs += [Ref("file_search_store", store) for store in _stores(read_json(raw, _ANYTHING))]
    more = [tool_results(model, TOOL_USES)] if kinds & {"urlContext", "fileSearch"} else []

    replies = Replies(read_content, partial(ContentEvents, demand.choices))

    def reader(status: int, headers: Mapping[str, str]) -> Reader:
        if stream and 200 <= status < 300 and "event-stream" not in headers.get("content-type", ""):
            return ContentArray(demand.choices)
        return replies(status, headers)

    return Plan(body=body, reader=reader, demands=[demand, *more], refs=distinct(refs))


def _stores(settings: Any) -> list[str]:
    """A tool that reads from our account always names an id, so that one we cannot find fails closed."""
    named = settings.items() if isinstance(settings, dict) else ()
    stores = [
        store for key, value in named if _camel(key) == "fileSearchStoreNames" for store in _listed(value)
    ]
    return [str(store) for store in stores] or ["(unnamed)"]


def plan_embeddings(body: bytes, model: str) -> Plan:
    asked = _read(body, _REQUEST)
    demand, refs = _size_input(body, asked, model)
    demand.inputs = len(_listed(asked.requests)) or 1
    return Plan(body=body, reader=Replies(read_content), demands=[demand], refs=distinct(refs))


def plan_token_count(body: bytes, model: str) -> Plan:
    inner = _read(body, _REQUEST).generate_content_request
    refs = plan_content(body, model).refs + (
        plan_content(bytes(inner), model).refs if inner != ABSENT else []
    )
    return Plan(body=body, reader=RelayReader, refs=refs)
