"""Counts of things that leave no row, gathered in memory so that a flood of them costs the database nothing."""

import threading
from collections import Counter

import msgspec
from django.db import connection

from billing.models import Tally
from billing.text import clean
from providers.outcomes import Outcome

MAX_SUBJECTS = 1000  # between two flushes; callers choose model names, so the rest are counted without one

_pending: Counter[tuple[str, str, str, int | None]] = Counter()
_lock = threading.Lock()


def count(kind: str, name: str, subject: str = "", tenant_id: int | None = None) -> None:
    with _lock:
        _pending[kind, clean(name), clean(subject) if len(_pending) < MAX_SUBJECTS else "", tenant_id] += 1


def count_unknown_usage(provider: str, outcome: Outcome) -> None:
    for field in outcome.unknown_fields:
        count(Tally.Kind.UNKNOWN_USAGE, field, f"{provider}/{outcome.model}")


def flush() -> None:
    with _lock:
        counted = [[*key, n] for key, n in _pending.items()]
        _pending.clear()
    if not counted:
        return
    with connection.cursor() as cursor:
        cursor.execute(
            """
            INSERT INTO billing_tally AS tally (day, kind, name, subject, tenant_id, count, last_at)
            SELECT current_date, t->>0, t->>1, t->>2, (t->>3)::bigint, (t->>4)::bigint, now()
            FROM json_array_elements(%s) t ORDER BY 2, 3, 4, 5
            ON CONFLICT ON CONSTRAINT one_tally_a_day
            DO UPDATE SET count = tally.count + excluded.count, last_at = excluded.last_at
            """,
            [msgspec.json.encode(counted).decode()],
        )
