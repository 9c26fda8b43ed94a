"""What can be asked of the book. Each has an id, and a repeat returns the first result."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct

from billing.book.state import Reservation
from billing.money import ZERO
from providers.outcomes import Outcome, Quote
from providers.usage import Ref

DEFAULT_DEADLINE_SECONDS = 2 * 3600


class Operation(Struct, kw_only=True, tag=True, omit_defaults=True):
    tenant_id: int
    req_id: str


class Caller(Struct, kw_only=True, omit_defaults=True):
    """Who asks, and through which door."""

    key_id: str = ""  # a tenant's key, whose limits apply; empty for an operator or a signed-in owner
    scope: str = "call"
    venue: str = "gateway"
    user: str = ""
    tags: dict[str, str] = {}
    actor: str = ""
    reference: str = ""


class Admit(Operation, kw_only=True):
    """Let through a request that costs nothing. → None"""

    caller: Caller
    upstream: str
    new_work: bool = True  # False for reading or ending work that the tenant already has
    pricing_version: int | None = None


class Reserve(Operation, kw_only=True):
    """Hold credits for a call. → Reservation, or the Row that settled it if this is a late repeat"""

    caller: Caller
    quote: Quote
    upstream: str = ""
    provider: str = ""
    endpoint: str = ""
    pricing_version: int | None = None  # of the catalog behind the quote, if the quote depends on one
    deadline_seconds: float = DEFAULT_DEADLINE_SECONDS
    process_id: str = ""  # whose heartbeat keeps the hold alive; without one, only the deadline ends it
    fingerprint: str = ""  # set when the id comes from an Idempotency-Key and may therefore be a repeat
    withdrawn: bool = False  # set, from another thread, once nobody waits for the answer


class Restore(Operation, kw_only=True):
    """Enter a reservation that the exempt tenant made while the database was away. → None"""

    reservation: Reservation


class JobTerms(Struct, kw_only=True):
    """What the poller needs in order to follow a job."""

    upstream_id: int
    ref: Ref
    handle: str  # as JSON
    quote: Quote
    first_poll_seconds: float
    provider_state: str = ""
    manifest: str = ""


class Submit(Operation, kw_only=True):
    """The provider took a job: write its submit row and hand its hold to the poller. → Row"""

    job_id: str
    outcome: Outcome  # what the acknowledgement said; its status and cost are not used
    duration_ms: int | None = None
    terms: JobTerms | None = None  # without them no job is recorded, and the caller must settle


class Settle(Operation, kw_only=True):
    """End a reservation, or correct the floor that ended it. → Row"""

    outcome: Outcome
    duration_ms: int | None = None
    attempts: int | None = None
    actor: str = ""
    extra: dict[str, Any] = {}


class EndJob(Settle, kw_only=True):
    """Settle a job and mark it ended. → Row"""

    job_id: str


class Answer(Struct, kw_only=True):
    """What a queued call's attempt brought back."""

    message: str = ""
    http_status: int | None = None
    output: str | None = None  # as JSON


class EndAttempt(Settle, kw_only=True):
    """Settle an attempt at a queued call and, under its lease, end the call or queue its retry. → Row"""

    task_id: str
    lease_token: str
    error: str = ""  # empty if it succeeded
    answer: Answer | None = None  # None leaves the last one standing
    retry_seconds: float | None = None


class Correct(Operation, kw_only=True):
    """Correct several settled requests, with the tenant's lots looked at once, after the last. → list[Row]"""

    settlements: list[Settle | EndJob]


class Reap(Operation, kw_only=True):
    """Settle at the floor a reservation that nobody else will. → Row, or None if somebody just did"""

    why: str


class Own(Operation, kw_only=True):
    """Record whose an id is, when no ledger row comes with it. → None"""

    upstream: str
    refs: list[Ref]
    input_tokens: int = 0
    facts: dict[str, Any] = {}


class TopUp(Operation, kw_only=True):
    """Add a lot of credits. → Row"""

    credits: Decimal
    source: str = "purchase"
    paid_usd: Decimal = ZERO
    priority: int = 0
    expires_at: datetime | None = None
    reference: str = ""
    actor: str = ""
    fingerprint: str = ""


class Adjust(Operation, kw_only=True):
    """Add or take credits by hand, for a stated reason. → Row"""

    credits: Decimal
    reason: str
    actor: str
    reference: str = ""
    fingerprint: str = ""


class Refund(Operation, kw_only=True):
    """Give back what request `req_id` was charged, to the lots that it drew. → Row"""

    op_id: str  # a request can be refunded in parts, so each refund has an id of its own
    credits: Decimal | None = None  # None is all that is left
    reason: str
    actor: str
    reference: str = ""
    fingerprint: str = ""


class RefundFloors(Operation, kw_only=True):
    """Refund what is left of those of some requests that still stand at a floor. → the new Rows"""

    floors: list[str]
    reason: str
    actor: str


class Reverse(Operation, kw_only=True):
    """Take back top-up `req_id`, as after a chargeback. Credits already spent become debt. → Row"""

    reason: str
    actor: str
    reference: str = ""


class SetClock(Operation, kw_only=True):
    """Move on a clock that `clock.set_to` has set, so that one transaction can write hours of history. → None"""

    moment: datetime


class Tend(Operation, kw_only=True):
    """Book the expiries and allowances that are due. Any other operation does so too. → None"""
