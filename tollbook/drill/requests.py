"""One request of the drill: what is asked for, and what its caller and its provider each saw of it."""

import re
import threading
from decimal import Decimal
from enum import StrEnum
from random import Random
from typing import Any

from msgspec import Struct

MARK = re.compile(rb"drill-(\d{8})")


class Kind(StrEnum):
    CALL = "calls"
    STREAM = "streams"
    JOB = "jobs"
    QUEUED = "queued calls"
    TOP_UP = "top-ups"


class Twist(StrEnum):
    """What goes wrong with one request, by its provider's doing or by its caller's."""

    TIMEOUT = "timeout"
    RESET = "reset"
    EARLY_RESET = "reset before the work"
    GARBAGE = "garbage"
    NOT_HTTP = "not HTTP"
    ERROR = "error that quotes the credential"
    REJECTION = "rejection that quotes the credential"
    LEAVES = "caller leaves"
    STOPS_READING = "caller stops reading"
    STOPS_SENDING = "caller stops sending"


BY_CALLER = {Twist.LEAVES, Twist.STOPS_READING, Twist.STOPS_SENDING}
# After these, nobody but the provider can know what it billed.
HIDING = {Twist.TIMEOUT, Twist.RESET, Twist.EARLY_RESET, Twist.GARBAGE, Twist.NOT_HTTP}


class Ending(StrEnum):
    """As the caller saw it."""

    ANSWERED = "answered"
    REFUSED = "refused"  # in Tollbook's own words, which say that nothing is charged
    FAILED = "failed"  # any other error, or a reply that was no answer
    CUT_OFF = "cut off"
    LEFT = "left"
    ACCEPTED = "accepted"  # a queued call, until it is known to have succeeded


class Tenant(Struct):
    slug: str
    share: int  # of the requests
    credits_per_usd: int = 100
    exempt: bool = False
    funded: bool = True
    key: str = ""


class Request(Struct, gc=False):
    number: int
    kind: Kind
    tenant: Tenant
    provider: str
    seed: int  # for whatever else varies
    twist: Twist | None = None
    gate: threading.Event | None = None  # the provider answers only once this is set

    # The caller's side.
    sent_at: float = 0
    ended_at: float = 0
    ending: Ending | None = None
    status: int | None = None
    told_credits: str | None = None

    # The provider's side.
    received: int = 0
    bills: tuple[Decimal, ...] = ()

    @property
    def mark(self) -> str:
        """It is in the prompt and in a tag, so both sets of books have it even if no reply came."""
        return f"drill-{self.number:08}"

    @property
    def upstream(self) -> str:
        """Also the name of its engine."""
        return f"{self.provider}-hasty" if self.twist is Twist.TIMEOUT else self.provider

    @property
    def credits(self) -> Decimal:
        """Of a top-up."""
        return Decimal(self.seed % 10**7 + 1) / 1000

    def random(self) -> Random:
        return Random(self.seed)


def wire_form(request: Request) -> tuple[str, dict[str, Any], bytes]:
    """The provider's path, the body, and some bytes that only the end of an answer has."""
    stream, messages = request.kind is Kind.STREAM, [{"role": "user", "content": request.mark}]
    match request.provider:
        case "openai":
            body = {"model": "gpt-4o-mini", "messages": messages, "stream": stream}
            return "/v1/chat/completions", body, b"[DONE]" if stream else b'"usage"'
        case "anthropic":
            body = {"model": "claude-haiku-4-5", "max_tokens": 1000, "messages": messages, "stream": stream}
            return "/v1/messages", body, b"message_stop" if stream else b'"usage"'
        case "gemini":
            method = "streamGenerateContent?alt=sse" if stream else "generateContent"
            body = {"contents": [{"parts": [{"text": request.mark}]}]}
            return f"/v1beta/models/gemini-2.5-flash:{method}", body, b'"STOP"'
    body = {"input": {"prompt": request.mark, "num_outputs": 1 + request.seed % 4}}
    return "/v1/models/black-forest-labs/flux-schnell/predictions", body, b'"urls"'
