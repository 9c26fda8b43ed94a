"""Keeps one bad operation from failing the others that share its transaction."""

import json
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import msgspec
from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError, connection, transaction
from psycopg.errors import LockNotAvailable

from billing.book import store
from billing.book.operations import EndAttempt, EndJob, Operation, Own, Restore, Settle, Submit
from billing.book.refusals import Reason, Refused, meter_unavailable
from billing.models import ParkedOperation

# These report what has already happened, so they may wait but must never be dropped.
Fact = Restore | Submit | Settle | EndJob | EndAttempt | Own

SHORT_WAIT_MS = 500

decode = msgspec.json.Decoder(Fact).decode

logger = logging.getLogger(__name__)


def encode(fact: Operation) -> bytes:
    # Other people's text can hold a lone surrogate, which msgspec would neither write nor read.
    return json.dumps(msgspec.to_builtins(fact), ensure_ascii=False).encode(errors="replace")


def apply_apart(operations: Sequence[Operation], lock_wait_ms: int = store.LOCK_WAIT_MS) -> list[Any]:
    """As `apply`, but never raises. Where the database failed, the result is its error.

    An operation that fails even alone is refused, and parked if it is a fact.
    """
    try:
        # Inside a caller's transaction, a failure must undo only itself.
        with transaction.atomic() if connection.in_atomic_block else nullcontext():
            results = store.apply(operations, lock_wait_ms=lock_wait_ms)
    except Exception as error:
        if _is_outage(error):
            if connection.connection and connection.connection.closed:
                connection.close()
            return [error] * len(operations)
        if len(operations) > 1:
            half = len(operations) // 2
            return apply_apart(operations[:half], lock_wait_ms) + apply_apart(operations[half:], lock_wait_ms)
        return [_set_aside(operations[0], error)]
    for position, result in enumerate(results):
        if isinstance(result, Refused) and result.reason is Reason.NOT_FOUND:
            results[position] = _follow_parked(operations[position], result)
    return results


def apply_around_locks(operations: Sequence[Operation]) -> list[Any]:
    """As `apply_apart`, for a sweep: an account that stays locked is refused as busy and the rest go ahead."""
    results = apply_apart(operations, SHORT_WAIT_MS)
    return apply_apart(operations, 0) if timed_out(results[0]) else results


def timed_out(result: Any) -> bool:
    return isinstance(result, DatabaseError) and isinstance(result.__cause__, LockNotAvailable)


def is_busy(result: Any) -> bool:
    return isinstance(result, Refused) and result.reason is Reason.ACCOUNT_BUSY


def must_wait(result: Any) -> bool:
    """Whether a fact with this result is neither booked nor parked."""
    return is_busy(result) or (isinstance(result, Exception) and not isinstance(result, Refused))


def park(tenant_id: int, req_id: str, fact: bytes, error: Exception) -> None:
    """Once, though a sweep brings the same fact again at each pass."""
    same = {"tenant_id": tenant_id, "req_id": req_id, "operation": fact}
    if not ParkedOperation.objects.filter(**same).exists():
        ParkedOperation.objects.create(**same, error=_summary(error))


def retry_parked() -> None:
    """Try each parked operation again, oldest first. Those that work leave the list."""
    for parked in ParkedOperation.objects.order_by("id").iterator():
        retry(parked)


def retry(parked: ParkedOperation) -> bool:
    """Whether it is now booked."""
    listed = ParkedOperation.objects.filter(pk=parked.pk)
    try:
        store.apply_one(decode(parked.operation))
    except Exception as error:
        listed.update(error=_summary(error))
        return False
    listed.delete()
    return True


def _is_outage(error: Exception) -> bool:
    # Class 54 is "program limit exceeded": the fault of one operation, which no wait would cure.
    too_large = (getattr(error.__cause__, "sqlstate", None) or "").startswith("54")
    return isinstance(error, OperationalError | InterfaceError) and not too_large


def _set_aside(operation: Operation, error: Exception) -> Refused | DatabaseError:
    name = type(operation).__name__
    logger.error("%s failed: %s", name, _summary(error), extra={"req_id": operation.req_id})
    if isinstance(operation, Fact):
        try:
            park(operation.tenant_id, operation.req_id, encode(operation), error)
        except DatabaseError as failure:
            return failure
    return meter_unavailable()


def _follow_parked(operation: Operation, unknown: Refused) -> Refused | DatabaseError:
    """The end of a reservation that is itself parked waits behind it."""
    try:
        behind = ParkedOperation.objects.filter(req_id=operation.req_id).exists()
    except DatabaseError as failure:
        return failure
    return _set_aside(operation, unknown) if behind else unknown


def _summary(error: Exception) -> str:
    # The later lines of a database error quote the rows.
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
