"""Settles at the floor each reservation that is past its deadline, or whose process has gone silent."""

from datetime import datetime, timedelta

from django.db import connection
from django.db.models import QuerySet

from billing.book import parking
from billing.book.operations import Reap
from billing.ledger.rows import Row
from billing.models import Heartbeat, Reservation

BEAT_SECONDS = 5
SILENCE = timedelta(minutes=2)
# After an outage every process looks silent. The living get this long to beat again.
GRACE = timedelta(seconds=6 * BEAT_SECONDS)
BATCH = 500


def beat(process_id: str, spooled: int = 0) -> tuple[datetime, datetime]:
    """Say that a process lives. Returns the database's time, and when its unbroken run of beats began."""
    with connection.cursor() as cursor:
        cursor.execute(
            """
            INSERT INTO billing_heartbeat AS h (process_id, seen_at, awake_since, spooled)
            VALUES (%s, now(), now(), %s)
            ON CONFLICT (process_id) DO UPDATE SET seen_at = now(), spooled = excluded.spooled,
                awake_since = CASE WHEN h.seen_at < now() - %s * interval '1 s' THEN now() ELSE h.awake_since END
            RETURNING seen_at, awake_since
            """,
            [process_id, spooled, GRACE.seconds],
        )
        return cursor.fetchone()


def reap() -> int:
    """Returns how many reservations it settled."""
    now, awake_since = beat("reaper")
    reaped = _reap(overdue(now), "It was not settled by its deadline.")
    if now - awake_since >= GRACE:
        reaped += _reap(orphaned(now), "Its process went silent.")
        Heartbeat.objects.filter(seen_at__lt=now - timedelta(days=1)).delete()
    return reaped


def overdue(now: datetime) -> QuerySet[Reservation]:
    return Reservation.objects.filter(deadline__lte=now)


def orphaned(now: datetime) -> QuerySet[Reservation]:
    living = Heartbeat.objects.filter(seen_at__gt=now - SILENCE).values("process_id")
    calls = Reservation.objects.filter(deadline__gt=now, started_at__lte=now - SILENCE)
    return calls.exclude(process_id="").exclude(process_id__in=living)


def stranded(now: datetime) -> QuerySet[Reservation]:
    return overdue(now) | orphaned(now)


def _reap(holds: QuerySet[Reservation], why: str) -> int:
    # One pass in id order, so that holds which cannot be settled now do not hide those behind them.
    reaped, after, ids = 0, "", holds.order_by("req_id").values_list("tenant_id", "req_id")
    while page := list(ids.filter(req_id__gt=after)[:BATCH]):
        after = page[-1][1]
        ops = [Reap(tenant_id=tenant_id, req_id=req_id, why=why) for tenant_id, req_id in page]
        reaped += sum(isinstance(result, Row) for result in parking.apply_around_locks(ops))
    return reaped
