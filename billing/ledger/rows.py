"""A ledger row in memory. `models.Entry` is the same row as a table."""

from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any

from msgspec import Struct

from billing.money import ZERO
from providers.outcomes import Item, PriceStamp, Unpriced


class Kind(StrEnum):
    CALL = "call"
    SUBMIT = "submit"
    SETTLEMENT = "settlement"
    CORRECTION = "correction"
    REFUND = "refund"
    TOP_UP = "top_up"
    REVERSAL = "reversal"
    EXPIRY = "expiry"
    ADJUSTMENT = "adjustment"


# The kinds that belong to a request. Their amounts add up to what the request was charged.
REQUEST_KINDS = (Kind.CALL, Kind.SUBMIT, Kind.SETTLEMENT, Kind.CORRECTION, Kind.REFUND)


class Basis(StrEnum):
    ACTUAL = "actual"
    FLOOR = "floor"
    ZERO = "zero"


class Row(Struct, kw_only=True, gc=False):
    seq: int = 0
    kind: Kind
    req_id: str
    op_id: str = ""  # tells apart the rows of one kind that a request may have several of
    fingerprint: str = ""  # of the body that came with an Idempotency-Key
    supersedes: int | None = None  # the seq of the row that this one stands in for in usage reports
    ts: datetime
    started_at: datetime
    duration_ms: int | None = None

    key_id: str = ""
    user: str = ""
    tags: dict[str, str] = {}
    actor: str = ""
    reference: str = ""
    exempt: bool = False

    upstream: str = ""
    provider: str = ""
    endpoint: str = ""
    venue: str = ""  # gateway, cloud (a queued call on a worker), runner or external
    provider_request_id: str = ""
    requested_model: str = ""
    model: str = ""
    service_tier: str = ""
    http_status: int | None = None
    job_id: str = ""
    status: str = ""
    attempts: int | None = None
    detail: str = ""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    usage_source: str = "absent"

    cost_usd: Decimal | None = None
    cache_saved_usd: Decimal = ZERO
    pricing_key: str = ""
    pricing_snapshot: str = ""
    price_stamp: PriceStamp | None = None  # kept only where a correction may follow
    estimated: bool = False
    unpriced_reason: Unpriced | None = None
    items: list[Item] = []  # all of them make the charge; those that are no floor make the cost

    credits: Decimal = ZERO
    basis: Basis | None = None
    credits_per_usd: Decimal | None = None
    hold: Decimal | None = None
    estimate: Decimal | None = None

    amount: Decimal = ZERO
    balance_after: Decimal = ZERO
    # What only some rows have: usage units and modifiers, a top-up's terms, the lot of an expiry.
    extra: dict[str, Any] = {}
