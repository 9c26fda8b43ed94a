"""Generated content in its three forms (whole, as events, as one array sent piecemeal), and embeddings."""

import re
from collections import Counter
from typing import Any

from msgspec import Raw, Struct

from providers import units
from providers.adapters.counts import (
    ABSENT,
    Count,
    Counts,
    CountsDecoder,
    shares_of,
    uncached,
    units_of,
)
from providers.adapters.replies import decode, decoder_for, error_name, identify, note
from providers.adapters.streams import (
    EventReader,
    OutputGauge,
    Verdict,
    fall_back_on_seen,
    text_under,
    tokens_in,
)
from providers.usage import Reading, Usage

_OUTPUT = text_under("text", "name", "mimeType")
_TIERS = {"ON_DEMAND_FLEX": "flex", "ON_DEMAND_PRIORITY": "priority"}
_SHARES = {
    "AUDIO": (units.INPUT_AUDIO_TOKENS, units.CACHE_READ_AUDIO_TOKENS, units.OUTPUT_AUDIO_TOKENS),
    "IMAGE": (units.INPUT_IMAGE_TOKENS, units.CACHE_READ_IMAGE_TOKENS, units.OUTPUT_IMAGE_TOKENS),
    "VIDEO": (units.INPUT_VIDEO_TOKENS, units.CACHE_READ_VIDEO_TOKENS, units.OUTPUT_VIDEO_TOKENS),
}


class Modality(Counts, rename="camel"):
    modality: str | None = None
    token_count: Count = None


class Metadata(Counts, rename="camel"):
    prompt_token_count: Count = None
    cached_content_token_count: Count = None
    tool_use_prompt_token_count: Count = None
    candidates_token_count: Count = None
    thoughts_token_count: Count = None
    total_token_count: Count = None
    prompt_tokens_details: list[Modality] | None = None
    prompt_token_details: list[Modality] | None = None  # its name in embeddings
    cache_tokens_details: list[Modality] | None = None
    tool_use_prompt_tokens_details: list[Modality] | None = None
    candidates_tokens_details: list[Modality] | None = None
    service_tier: str | None = None
    traffic_type: str | None = None


class Source(Struct, gc=False):
    maps: Any = None


class Grounding(Struct, rename="camel", gc=False):
    web_search_queries: list[str] | None = None
    image_search_queries: list[str] | None = None
    grounding_chunks: list[Source] | None = None


class Candidate(Struct, rename="camel", gc=False):
    index: int = 0
    finish_reason: Any = None
    grounding_metadata: Grounding | None = None


class Feedback(Struct, rename="camel", gc=False):
    block_reason: Any = None


class Content(Struct, rename="camel", gc=False):
    """A whole reply, or one chunk of a stream."""

    response_id: Any = None
    model_version: Any = None
    candidates: list[Candidate] | None = None
    prompt_feedback: Feedback | None = None
    usage_metadata: Raw = ABSENT
    error: Any = None


_CONTENT = decoder_for(Content)
_decode_metadata = CountsDecoder(Metadata, "usageMetadata")


def _by_modality(*lists: list[Modality] | None) -> Counter[str | None]:
    counts: Counter[str | None] = Counter()
    for entry in (entry for entries in lists for entry in entries or ()):
        if entry.modality in _SHARES:
            counts[entry.modality] += entry.token_count or 0
    return counts


def _normalise(counts: Metadata, reading: Reading) -> Usage:
    prompt, cached = counts.prompt_token_count or 0, counts.cached_content_token_count or 0
    tools, thoughts = counts.tool_use_prompt_token_count or 0, counts.thoughts_token_count or 0
    usage = Usage(
        input_tokens=uncached(prompt, cached, 0, reading) + tools,
        output_tokens=(counts.candidates_token_count or 0) + thoughts,
        cache_read_tokens=cached,
        reasoning_tokens=thoughts,
    )
    if counts.total_token_count and (
        beyond := counts.total_token_count - prompt - tools - usage.output_tokens
    ):
        note(reading, f"counts disagreed: they differ by {abs(beyond)} from the total")
        if prompt:
            usage.output_tokens += max(0, beyond)
        else:
            usage.input_tokens += max(0, beyond - cached)
    given = _by_modality(
        counts.prompt_tokens_details, counts.prompt_token_details, counts.tool_use_prompt_tokens_details
    )
    read, made = _by_modality(counts.cache_tokens_details), _by_modality(counts.candidates_tokens_details)
    wholes = (usage.input_tokens, cached, usage.output_tokens)
    if given or read or made:
        for side, (whole, found) in enumerate(zip(wholes, (given - read, read, made), strict=True)):
            usage.units |= shares_of(whole, {names[side]: found[m] for m, names in _SHARES.items()}, reading)
    return usage


class Tally:
    """What the chunks of one reply add up to."""

    def __init__(self, reading: Reading, candidates: int = 1) -> None:
        self._reading, self._candidates = reading, candidates
        self._metadata = ABSENT  # the last, not the largest: the prompt's count can fall
        self._finished: set[int] = set()
        self._queries: set[str] = set()
        self._used_maps = self._counted_at_end = False

    def add(self, data: bytes, *, whole: bool = False) -> bool:
        """Whether the reply is over."""
        reading = self._reading
        if (chunk := decode(data, _CONTENT)) is None:
            return False
        identify(reading, chunk.response_id, chunk.model_version)
        if chunk.error:
            reading.error = error_name(chunk.error)
            return True
        for candidate in chunk.candidates or ():
            if candidate.finish_reason:
                self._finished.add(candidate.index)
            if grounding := candidate.grounding_metadata:
                queries = [*(grounding.web_search_queries or ()), *(grounding.image_search_queries or ())]
                self._queries.update(query for query in queries if query.strip())
                self._used_maps |= any(source.maps for source in grounding.grounding_chunks or ())
        if blocked := bool(chunk.prompt_feedback and chunk.prompt_feedback.block_reason):
            note(reading, "the provider blocked the prompt")
        reading.complete |= whole or blocked or len(self._finished) >= self._candidates
        if chunk.usage_metadata != ABSENT:
            self._metadata, self._counted_at_end = chunk.usage_metadata, reading.complete
        return reading.complete

    def end(self) -> None:
        reading = self._reading
        reading.model = reading.model.removeprefix("models/")
        if (counts := _decode_metadata(self._metadata, reading)) is None:
            return
        reading.service_tier = counts.service_tier or _TIERS.get(counts.traffic_type or "", "")
        usage = _normalise(counts, reading)
        usage.units |= units_of(
            {
                units.SEARCH_QUERIES: len(self._queries),
                units.GROUNDED_PROMPTS: int(bool(self._queries)),
                units.MAPS_QUERIES: int(self._used_maps),
            }
        )
        counted = usage.output_tokens or (
            self._counted_at_end and usage.input_tokens + usage.cache_read_tokens
        )
        # A count that could not be read is not a count of zero, unless the total makes up for it.
        legible = counts.total_token_count or not any("Count was unreadable" in n for n in reading.notes)
        if reading.complete and counted and legible:
            reading.usage = [usage]
        else:
            reading.seen = usage


def read_content(body: bytes, reading: Reading) -> None:
    tally = Tally(reading)
    tally.add(body, whole=True)
    tally.end()
    if not reading.usage:
        fall_back_on_seen(reading, tokens_in(body, _OUTPUT))


class ContentEvents(EventReader):
    marks = (b'"finishReason"', b'"groundingMetadata"', b'"error"')
    last_mark = b'"usageMetadata"'
    output = _OUTPUT

    def __init__(self, candidates: int) -> None:
        super().__init__()
        self._tally = Tally(self.reading, candidates)

    def event(self, data: bytes) -> Verdict:
        return Verdict.CLOSE if self._tally.add(data) else Verdict.RELAY

    def end(self) -> None:
        self._tally.end()


_TO_BRACE = re.compile(rb'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)
_TO_QUOTE = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)


class ContentArray:
    """Relays each element of a JSON array once it is whole, up to the one that ends the reply."""

    def __init__(self, candidates: int) -> None:
        self.reading = Reading()
        self._tally = Tally(self.reading, candidates)
        self._gauge = OutputGauge(_OUTPUT)
        self._pending = bytearray()
        self._scanned = self._start = self._depth = 0
        self._in_string = self._over = False

    def feed(self, chunk: bytes) -> bytes:
        self._pending += chunk
        cut = 0
        while (element := self._next_element()) is not None:
            self._gauge.add(element + b"\n\n")
            self._over |= self._tally.add(element)
            cut = cut if self._over else self._scanned
        relayed = bytes(self._pending[:cut])
        del self._pending[:cut]
        self._scanned, self._start = self._scanned - cut, self._start - cut
        return relayed

    def finish(self) -> bytes:
        if self._depth:
            self._gauge.add(bytes(self._pending[self._start :]))
        self._tally.end()
        fall_back_on_seen(self.reading, self._gauge.tokens())
        return bytes(self._pending)

    def _next_element(self) -> bytes | None:
        data = self._pending
        while found := (_TO_QUOTE if self._in_string else _TO_BRACE).match(data, self._scanned):
            at = self._scanned = found.end()
            stop = data[at : at + 1]
            if stop in (b"", b"\\"):  # an escape that is cut in two is scanned again
                break
            self._scanned += 1
            if stop == b'"':
                self._in_string = not self._in_string
            elif stop == b"{":
                self._start = self._start if self._depth else at
                self._depth += 1
            elif self._depth:
                self._depth -= 1
                if not self._depth:
                    return bytes(data[self._start : at + 1])
        return None
