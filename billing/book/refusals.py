"""Why the book says no. A refused operation changes nothing."""

from enum import StrEnum

from billing.text import clean


class Reason(StrEnum):
    """The code that a caller sees, with its HTTP status."""

    status: int

    def __new__(cls, code: str, status: int) -> Reason:
        reason = str.__new__(cls, code)
        reason._value_, reason.status = code, status
        return reason

    INVALID_REQUEST = "invalid_request", 400
    MODEL_UNPRICED = "model_unpriced", 400
    INVALID_KEY = "invalid_key", 401
    KEY_EXPIRED = "key_expired", 401
    INSUFFICIENT_CREDITS = "insufficient_credits", 402
    BUDGET_EXCEEDED = "budget_exceeded", 402
    TENANT_INACTIVE = "tenant_inactive", 403
    SCOPE_NOT_ALLOWED = "scope_not_allowed", 403
    UPSTREAM_NOT_ALLOWED = "upstream_not_allowed", 403
    MODEL_NOT_ALLOWED = "model_not_allowed", 403
    JOBS_OFF = "jobs_off", 403
    NOT_FOUND = "not_found", 404
    UNKNOWN_UPSTREAM = "unknown_upstream", 404
    UNKNOWN_ROUTE = "unknown_route", 404
    REQUEST_TIMEOUT = "request_timeout", 408
    CONFLICT = "conflict", 409
    REQUEST_TOO_LARGE = "request_too_large", 413
    WEBSOCKET = "websocket", 426
    CREDITS_HELD = "credits_held", 429
    RATE_LIMITED = "rate_limited", 429
    TOO_MANY_IN_FLIGHT = "too_many_in_flight", 429
    INTERNAL_ERROR = "internal_error", 500
    PROVIDER_UNREACHABLE = "provider_unreachable", 502
    JOB_FAILED = "job_failed", 502
    NO_ANSWER = "no_answer", 502
    UPSTREAM_UNAVAILABLE = "upstream_unavailable", 503
    METER_UNAVAILABLE = "meter_unavailable", 503
    STALE_QUOTE = "stale_quote", 503
    ACCOUNT_BUSY = "account_busy", 503
    PROVIDER_TIMEOUT = "provider_timeout", 504
    JOB_PENDING = "job_pending", 504


class Refused(Exception):
    def __init__(self, reason: Reason, message: str, retry_after_seconds: int | None = None) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.retry_after_seconds = retry_after_seconds

    def __str__(self) -> str:
        return self.message


def reused_key() -> Refused:
    return Refused(
        Reason.CONFLICT, "This Idempotency-Key was used with another body. Send that body, or use a new key."
    )


def unpriced(model: str) -> Refused:
    return Refused(
        Reason.MODEL_UNPRICED,
        f"The model {clean(model)} has no price here, so it cannot be metered. "
        "Use another model, or ask the operator to price it.",
    )


def meter_unavailable() -> Refused:
    return Refused(
        Reason.METER_UNAVAILABLE,
        "Credits cannot be checked just now, so nothing was sent and nothing is charged. Try again shortly.",
        retry_after_seconds=2,
    )
