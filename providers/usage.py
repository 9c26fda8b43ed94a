"""What a request may use, and what a reply says that it did use. No prices here."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct


class Ref(Struct, frozen=True, array_like=True):
    """The id of something that the provider keeps: a response, file, batch, job or upload."""

    kind: str
    id: str


class Demand(Struct, kw_only=True, omit_defaults=True):
    """One model call as it was asked for: what a hold and an estimate are sized from."""

    model: str
    input_tokens: int = 0  # a guess from the request's length
    output_limit: int | None = None  # None is the model's own limit; 0 is a call that writes no tokens
    choices: int = 1
    inputs: int = 1  # texts that each have the context window to themselves, as in an embeddings request
    contingent: bool = False  # work that may never happen, such as a fallback: in the hold, not the estimate
    service_tier: str = ""
    # Quantities other than plain tokens, named as in `Usage.units`: the likely ones, and the most possible.
    units: dict[str, Decimal] = {}
    max_units: dict[str, Decimal] = {}
    modifiers: dict[str, str] = {}
    cost_reported: bool = False  # the provider will report the cost, so the model needs no price


class Usage(Struct, kw_only=True, omit_defaults=True):
    """Normalised counts. `input_tokens` excludes cache reads and writes; `output_tokens` includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    # Shares of the counts above that have their own price, and units that are not tokens.
    units: dict[str, Decimal] = {}
    # What else chooses among a model's prices, such as speed, region or resolution.
    modifiers: dict[str, str] = {}
    model: str = ""  # set only where this part ran on another model than the reply's


def total(parts: Sequence[Usage]) -> Usage:
    """The parts added up, for the ledger. Price the parts themselves: each has its own model and size."""
    if len(parts) == 1:
        return parts[0]
    whole = Usage()
    for part in parts:
        whole.input_tokens += part.input_tokens
        whole.output_tokens += part.output_tokens
        whole.cache_read_tokens += part.cache_read_tokens
        whole.cache_write_tokens += part.cache_write_tokens
        whole.reasoning_tokens += part.reasoning_tokens
        whole.modifiers |= part.modifiers
        for unit, quantity in part.units.items():
            whole.units[unit] = whole.units.get(unit, 0) + quantity
    return whole


class Reading(Struct, kw_only=True):
    """All that an adapter has learned from a reply so far."""

    model: str = ""
    service_tier: str = ""
    provider_request_id: str = ""
    # Final usage, one part for each model call that is billed. Empty until the provider reports it.
    usage: list[Usage] = []
    usage_from_request: bool = False  # the reply has no place for usage, so the request's size is billed
    reported_usd: Decimal | None = None  # the one reported cost that the adapter trusts
    complete: bool = False  # the reply reached its proper end
    error: str = ""  # an error that came inside a 2xx reply
    content_seen: bool = False
    # For a reply that ends without final usage: input as the provider reported it, and the output seen.
    seen: Usage | None = None
    created: list[Ref] = []  # ids that this reply brought into being
    notes: list[str] = []  # for the row's detail, such as counts that disagreed
    unknown_fields: list[str] = []  # usage fields that we do not know and that might be billable
