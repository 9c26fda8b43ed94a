"""What a call may cost and how it ended, in US dollars."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from enum import StrEnum

from msgspec import Struct

from providers.usage import Demand, Ref, Usage

ZERO = Decimal(0)


class Status(StrEnum):
    SUCCEEDED = "succeeded"
    PROVIDER_ERROR = "provider_error"
    UNRESOLVED = "unresolved"
    NEVER_DISPATCHED = "never_dispatched"
    # The other endings of a job.
    FAILED = "failed"
    CANCELED = "canceled"
    EXPIRED = "expired"
    ABANDONED = "abandoned"


class Unpriced(StrEnum):
    UNIT_MISSING = "unit_missing"
    MODEL_UNKNOWN = "model_unknown"
    OUTCOME_UNKNOWN = "outcome_unknown"
    SETTLEMENT_PENDING = "settlement_pending"
    SETTLEMENT_TERMINAL = "settlement_terminal"


class Item(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One line of a sum."""

    unit: str
    quantity: Decimal
    unit_usd: Decimal
    model: str = ""  # set only where it differs from the row's
    floor: bool = False  # our estimate: charged, but no part of the provider's cost


def total_usd(items: Iterable[Item]) -> Decimal:
    return sum([item.quantity * item.unit_usd for item in items], ZERO)


class Cost(Struct, kw_only=True, omit_defaults=True):
    """What the provider bills. A reported cost is a single item of quantity 1."""

    items: list[Item]
    pricing_key: str = ""
    pricing_snapshot: str = ""
    estimated: bool = False  # priced from a unit that only approximates the provider's own
    cache_saved_usd: Decimal = ZERO  # what caching saved against the plain input price; may be negative


class PriceStamp(Struct, frozen=True, array_like=True):
    """Names the prices as they stood at one moment, so that a settlement can use them later."""

    snapshot: str
    last_override_id: int
    at: datetime


class Quote(Struct, kw_only=True, omit_defaults=True):
    """The size of a reservation."""

    hold_usd: Decimal
    estimate_usd: Decimal
    stamp: PriceStamp
    demands: list[Demand] = []  # what it was sized from, with recorded input sizes added
    unpriced_model: str | None = None  # a model among the demands that has no price
    # With these two, a refusal can say which output limit would fit.
    output_limit: int = 0
    output_usd_per_token: Decimal = ZERO


class Outcome(Struct, kw_only=True, omit_defaults=True):
    """The facts of an ending. The book turns them into a charge."""

    status: Status
    cost: Cost | None = None  # set whenever the cost is known, whatever the status
    missing: Unpriced | None = None  # why work that was billed has no cost
    work_began: bool = False  # an error came after content, or a canceled or expired job may have run
    floor: list[Item] | None = None  # a floor from what was seen; None leaves it at the estimate
    usage: Usage | None = None  # all parts added up
    usage_source: str = "absent"  # provider, request, seen, caller or absent
    provider: str = ""  # only for spend outside the gateway, whose reservation may not have named one
    model: str = ""
    service_tier: str = ""
    provider_request_id: str = ""
    http_status: int | None = None
    detail: str = ""
    created: list[Ref] = []
    unknown_fields: list[str] = []
