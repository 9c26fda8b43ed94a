"""The size of a prompt in OpenAI's and Anthropic's formats, and the ids inside it. No tokenizer is used."""

import re
from decimal import Decimal
from typing import Any

from msgspec import Raw, Struct

from providers.adapters.base import BadRequest
from providers.adapters.bodies import Limit, Name, refuse_repeated_keys
from providers.adapters.counts import ABSENT
from providers.adapters.streams import BYTES_PER_TOKEN
from providers.usage import Demand, Ref

IMAGE_TOKENS = 1_600
MEDIA_TOKENS = 10_000  # a document, a recording or a video
MAX_OUTPUT_MEDIA_TOKENS = Decimal(32_768)

# A tool that the provider runs has no limit of its own, unless the request sets one.
TOOL_USES = 5
TOOL_RESULT_TOKENS = 10_000

MAX_REFS = 2_000

_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")
_ID_KINDS = {
    "container": "container",
    "container_id": "container",
    "file_id": "file",
    "file_ids": "file",
    "skill_id": "skill",
    "tunnel_id": "tunnel",
    "vector_store_ids": "vector_store",
    "collection_ids": "vector_store",
    "library_ids": "vector_store",
}


class Tool(Struct, gc=False):
    type: str | None = None
    # Of tools that the provider runs:
    model: Name | None = None
    max_uses: Limit | None = None
    max_tokens: Limit | None = None
    search_context_size: str | None = None
    container: Any = None
    environment: Any = None
    input_image_mask: Any = None
    tunnel_id: Any = None
    vector_store_ids: Any = None
    collection_ids: Any = None
    library_ids: Any = None

    def refs(self) -> list[Ref]:
        if self.type in (None, "function", "custom"):
            return []
        return ids_in({name: getattr(self, name) for name in self.__struct_fields__})


class Part(Struct, gc=False):
    """A message, an input item or a content block. Text is skipped, and inline media is never copied."""

    type: str | None = None
    role: str | None = None
    id: Any = None
    call_id: Any = None
    encrypted_content: Raw = ABSENT
    content: str | list[Part] | Part | None = None
    output: str | list[Part] | Part | None = None
    source: str | Part | None = None
    file: Part | None = None
    audio: Part | None = None
    tools: list[Tool] | None = None
    file_id: str | None = None
    container_id: str | None = None
    # Whichever of these is set holds media.
    data: Raw = ABSENT
    file_data: Raw = ABSENT
    image_url: Raw = ABSENT
    input_audio: Raw = ABSENT
    video_url: Raw = ABSENT
    document_url: Raw = ABSENT
    result: Raw = ABSENT


_ALLOWANCES = {
    **dict.fromkeys(
        ("image", "image_url", "input_image", "computer_screenshot", "image_generation_call"), IMAGE_TOKENS
    ),
    **dict.fromkeys(
        ("document", "document_url", "file", "input_file", "input_audio", "video_url"), MEDIA_TOKENS
    ),
}


class Prompt:
    """What a walk over a request's parts found."""

    def __init__(self, body: bytes, parts: list[Part]) -> None:
        self.refs: list[Ref] = []
        self.tools: list[Tool] = []  # those that are declared among the input
        self.audio_tokens = 0
        self.media: list[Raw] = []  # each inline or a URL, perhaps inside an object
        self._media_tokens = 0
        self._text_bytes = len(body)
        self._walk(list(parts))
        self.tokens = tokens_for(self._text_bytes) + self._media_tokens
        guard_ids(body, b"file_id")

    def _walk(self, parts: list[Part]) -> None:
        for part in parts:  # which grows as we go
            for inner in (part.content, part.output, part.source, part.file):
                if inner and not isinstance(inner, str):
                    parts += inner if isinstance(inner, list) else [inner]
            if part.type in _ALLOWANCES:
                self._allow(part)
            # What a tool made is replayed with its id, and the provider does not open it.
            if part.file_id and not (part.type or "").endswith("code_execution_output"):
                self.refs.append(Ref("file", part.file_id))
            if part.container_id:
                self.refs.append(Ref("container", part.container_id))
            if part.audio and part.audio.id:
                self.refs.append(Ref("audio", str(part.audio.id)))
            if part.tools:
                self.tools += part.tools

    def _allow(self, part: Part) -> None:
        holder = part.file or (part.source if isinstance(part.source, Part) else part)
        if holder.type in ("text", "content"):  # a document that is plain text
            return
        media = (holder.data, holder.file_data, part.image_url, part.input_audio, part.video_url)
        self.media += (*media, part.document_url)
        self._text_bytes -= max(map(len, (*media, part.document_url, part.result)))
        self._media_tokens += _ALLOWANCES[part.type or ""]
        self.audio_tokens += MEDIA_TOKENS * (part.type == "input_audio")


def tokens_for(text_bytes: int) -> int:
    return max(0, -(-text_bytes // BYTES_PER_TOKEN))


def guard_ids(body: bytes, *keys: bytes) -> None:
    """Refuse a body in which a repeated key could show the provider an id that we did not see."""
    for key in keys:
        if key in body:
            return refuse_repeated_keys(body)
    return refuse_repeated_keys(body) if _ESCAPED_LETTER.search(body) else None


def ids_in(value: Any) -> list[Ref]:
    """The ids anywhere in a tool's or a stored prompt's settings."""
    refs = []
    found: list[tuple[str, Any]] = [("", value)]
    for key, inner in found:
        if isinstance(inner, dict):
            found += inner.items()
        elif isinstance(inner, list):
            found += [(key, item) for item in inner]
        elif key in _ID_KINDS and isinstance(inner, str) and inner != "auto":
            refs.append(Ref(_ID_KINDS[key], inner))
    return refs


def tier_asked(name: str | None) -> str:
    """Only a real batch is billed as one, whatever a request calls its tier."""
    tier = (name or "").lower().removeprefix("service_tier_")
    return "" if tier == "batch" else tier


def tool_results(model: str, uses: int) -> Demand:
    """What the provider's own tools may add to the input."""
    return Demand(model=model, input_tokens=uses * TOOL_RESULT_TOKENS, output_limit=0, contingent=True)


def distinct(refs: list[Ref]) -> list[Ref]:
    if len(refs) > MAX_REFS:
        raise BadRequest(f"The request names over {MAX_REFS:,} stored objects. Split it.")
    return refs and list(dict.fromkeys(refs))
