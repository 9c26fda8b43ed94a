"""Keeps one bad operation from failing the others that share its transaction."""

import logging
from collections.abc import Sequence
from typing import Any

import msgspec
from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError, connection
from psycopg.errors import LockNotAvailable

from billing.book import store
from billing.book.operations import EndJob, Operation, Own, Restore, Settle, Submit
from billing.book.refusals import Reason, Refused, meter_unavailable
from billing.models import ParkedOperation

# These report what has already happened, so they may wait but must never be dropped.
Fact = Restore | Submit | Settle | EndJob | Own

SHORT_WAIT_MS = 500

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Fact).decode

logger = logging.getLogger(__name__)


def apply_apart(operations: Sequence[Operation], lock_wait_ms: int = store.LOCK_WAIT_MS) -> list[Any]:
    """As `apply`, but never raises. Where the database failed, the result is its error.

    An operation that fails even alone is refused, and parked if it is a fact.
    """
    try:
        return store.apply(operations, lock_wait_ms=lock_wait_ms)
    except (OperationalError, InterfaceError) as error:
        if connection.connection and connection.connection.closed:
            connection.close()
        return [error] * len(operations)
    except Exception as error:
        if len(operations) > 1:
            half = len(operations) // 2
            return apply_apart(operations[:half], lock_wait_ms) + apply_apart(operations[half:], lock_wait_ms)
        return [_park(operations[0], error)]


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


def retry_parked() -> None:
    """Try each parked operation again, oldest first. Those that work leave the list."""
    for parked in ParkedOperation.objects.order_by("id")[: store.MAX_OPERATIONS]:
        try:
            store.apply_one(decode(parked.operation))
        except Exception as error:
            ParkedOperation.objects.filter(pk=parked.pk).update(error=_summary(error))
        else:
            parked.delete()


def _park(operation: Operation, error: Exception) -> Refused | DatabaseError:
    name = type(operation).__name__
    logger.error("%s failed: %s", name, _summary(error), extra={"req_id": operation.req_id})
    if isinstance(operation, Fact):
        try:
            ParkedOperation.objects.create(
                tenant_id=operation.tenant_id,
                req_id=operation.req_id,
                operation=encode(operation),
                error=_summary(error),
            )
        except DatabaseError as failure:
            return failure
        except UnicodeError:
            logger.error("%s cannot be kept, so the reaper will settle it.", operation.req_id)
    return meter_unavailable()


def _summary(error: Exception) -> str:
    # The later lines of a database error quote the rows.
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
