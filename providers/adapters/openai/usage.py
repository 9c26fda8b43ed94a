"""The `usage` object of OpenAI's routes, with what other hosts add to it."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from msgspec import Raw, Struct

from providers import units
from providers.adapters.counts import (
    ABSENT,
    Count,
    Counts,
    CountsDecoder,
    Ignored,
    amount,
    flag,
    shares_of,
    uncached,
)
from providers.adapters.replies import note
from providers.usage import Reading, Ref, Usage

MAX_REPORTED_USD = 100_000
TICKS_PER_USD = 10**10


class Lifetimes(Counts):
    ttl_12h_tokens: Count = None
    ttl_30m_tokens: Count = None


class Details(Counts):
    cached_tokens: Count = None
    cache_write_tokens: Count = None
    cache_write_tokens_details: Lifetimes | None = None
    reasoning_tokens: Count = None
    audio_tokens: Count = None
    image_tokens: Count = None
    video_tokens: Count = None
    text_tokens: Count = None
    accepted_prediction_tokens: Ignored = ABSENT
    rejected_prediction_tokens: Ignored = ABSENT


class Tokens(Counts):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None
    total_tokens: Count = None
    # The names on routes other than chat and embeddings.
    input_tokens: Count = None
    output_tokens: Count = None
    input_tokens_details: Details | None = None
    input_token_details: Details | None = None
    output_tokens_details: Details | None = None
    type: Ignored = ABSENT
    seconds: Any = None
    # DeepSeek, Mistral and Together.
    prompt_cache_hit_tokens: Count = None
    prompt_cache_miss_tokens: Ignored = ABSENT
    num_cached_tokens: Count = None
    cached_tokens: Count = None
    reasoning_tokens: Count = None
    service_tier: str | None = None
    # Groq's and Azure's timings.
    queue_time: Ignored = ABSENT
    prompt_time: Ignored = ABSENT
    completion_time: Ignored = ABSENT
    total_time: Ignored = ABSENT
    latency_checkpoint: Ignored = ABSENT
    # OpenRouter and xAI, whose costs cover whatever else they count.
    cost: Any = None
    cost_details: Any = None
    is_byok: Any = None
    cost_in_usd_ticks: Any = None
    context_details: Ignored = ABSENT


def openrouter_cost(tokens: Tokens) -> Decimal | None:
    fee = amount(tokens.cost, MAX_REPORTED_USD)
    if tokens.is_byok is not True:
        return fee
    # With our own key at the model's host, `cost` is only OpenRouter's fee, and the host bills the rest.
    details = tokens.cost_details if isinstance(tokens.cost_details, dict) else {}
    inference = amount(details.get("upstream_inference_cost"), MAX_REPORTED_USD)
    return inference + (fee or 0) if inference else None


def xai_cost(tokens: Tokens) -> Decimal | None:
    ticks = amount(tokens.cost_in_usd_ticks, MAX_REPORTED_USD * TICKS_PER_USD)
    return None if ticks is None else ticks / TICKS_PER_USD


class Dialect(Struct, frozen=True, kw_only=True):
    """How one host departs from OpenAI's format."""

    cost: Callable[[Tokens], Decimal | None] | None = None  # the one reported cost that we trust
    needs_price: bool = True  # false where the table knows few of the host's models, and `cost` stands in
    ask_for_usage: bool = True  # a chat stream has usage only with `include_usage`
    only_max_tokens: bool = False  # it may ignore `max_completion_tokens`
    thoughts_in_total: bool = False  # reasoning shows nowhere but in `total_tokens`
    files_in: Callable[[bytes, list[Raw]], list[Ref]] | None = None  # where media may be our files' URIs


OPENAI = Dialect()

decode_tokens = CountsDecoder(Tokens)
_NO_DETAILS = Details()


def read_usage(dialect: Dialect, raw: Raw, reading: Reading, *, writes: bool = True) -> Tokens | None:
    """Take a reply's `usage` as final. `writes` is false on a route whose replies need have no output count."""
    tokens = decode_tokens(raw, reading)
    if tokens is None:
        return None
    if dialect.cost and (usd := dialect.cost(tokens)) is not None:
        reading.reported_usd = usd
        reading.unknown_fields.clear()
    elif not dialect.cost and (tokens.cost or tokens.cost_in_usd_ticks):
        flag(reading, "usage.cost" if tokens.cost else "usage.cost_in_usd_ticks")
    reading.service_tier = tokens.service_tier or reading.service_tier
    usage, whole = normalise(dialect, tokens, reading, writes=writes)
    if whole:
        reading.usage, reading.seen = [usage], None
    elif not reading.usage:
        reading.seen = usage
    return tokens


def normalise(
    dialect: Dialect, tokens: Tokens, reading: Reading, *, writes: bool = True
) -> tuple[Usage, bool]:
    """The counts, and whether they are whole enough to price the call by."""
    prompt = tokens.input_tokens if tokens.prompt_tokens is None else tokens.prompt_tokens
    output = tokens.output_tokens if tokens.completion_tokens is None else tokens.completion_tokens
    total = tokens.total_tokens
    if output is None and not writes:
        output = 0
    if total and prompt is None and output is not None and total >= output:
        prompt = total - output
    if total and output is None and prompt is not None and total >= prompt:
        output = total - prompt
    whole = prompt is not None and output is not None and bool(prompt or output or total)
    prompt, output = prompt or 0, output or 0

    given = tokens.prompt_tokens_details or tokens.input_tokens_details or tokens.input_token_details
    made = tokens.completion_tokens_details or tokens.output_tokens_details or _NO_DETAILS
    given = given or _NO_DETAILS
    read = given.cached_tokens or tokens.prompt_cache_hit_tokens or tokens.num_cached_tokens
    read = read or tokens.cached_tokens or 0
    written = given.cache_write_tokens or 0
    reasoning = made.reasoning_tokens or tokens.reasoning_tokens or 0

    # Hosts differ on what the two counts leave out, so the total decides.
    beyond = total - prompt - output if total else reasoning * (reasoning > output)
    if beyond > 0 and beyond == read + written != reasoning:
        prompt += beyond
    elif beyond > 0:
        if beyond != reasoning and not dialect.thoughts_in_total:
            note(reading, f"counts disagreed: {prompt} in and {output} out, of a total of {total}")
        output, reasoning = output + beyond, max(reasoning, beyond)
    elif beyond < 0 or reasoning > output:
        note(reading, f"counts disagreed: {prompt} in, {output} out, {reasoning} reasoning, {total} in total")

    usage = Usage(
        input_tokens=uncached(prompt, read, written, reading),
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=min(reasoning, output),
    )
    if given.audio_tokens or given.image_tokens or given.video_tokens:
        usage.units |= _input_shares(usage, given, reading)
    if made.audio_tokens or made.image_tokens:
        shares = {units.OUTPUT_AUDIO_TOKENS: made.audio_tokens, units.OUTPUT_IMAGE_TOKENS: made.image_tokens}
        usage.units |= shares_of(output, shares, reading)
    if lifetimes := given.cache_write_tokens_details:
        usage.units |= shares_of(written, {units.CACHE_WRITE_12H_TOKENS: lifetimes.ttl_12h_tokens}, reading)
    return usage, whole


def _input_shares(usage: Usage, given: Details, reading: Reading) -> dict[str, Decimal]:
    """The details do not say which media was cached, so only what exceeds the uncached input is taken to be."""
    fresh: dict[str, int | None] = {}
    cached: dict[str, int | None] = {}
    room = usage.input_tokens
    for count, unit, cached_unit in (
        (given.audio_tokens or 0, units.INPUT_AUDIO_TOKENS, units.CACHE_READ_AUDIO_TOKENS),
        (given.video_tokens or 0, units.INPUT_VIDEO_TOKENS, units.CACHE_READ_VIDEO_TOKENS),
        (given.image_tokens or 0, units.INPUT_IMAGE_TOKENS, units.CACHE_READ_IMAGE_TOKENS),
    ):
        fresh[unit], cached[cached_unit] = min(count, room), max(0, count - room - usage.cache_write_tokens)
        room = max(0, room - count)
    return shares_of(usage.input_tokens, fresh, reading) | shares_of(usage.cache_read_tokens, cached, reading)
