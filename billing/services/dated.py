"""Rows that apply from a moment on, until a later one takes their place."""

from typing import Any

from django.db.models import Case, Exists, OuterRef, Q, QuerySet, Value, When
from django.db.models.functions import Greatest, Now


def with_states(rows: QuerySet[Any], *scope: str) -> QuerySet[Any]:
    """Give each a `state`: scheduled, in_force or superseded. Rows compete if they agree on `scope`."""
    starts = OuterRef("effective_at")
    successors = rows.filter(
        Q(effective_at__gt=starts) | Q(effective_at=starts, pk__gt=OuterRef("pk")),
        effective_at__lte=Greatest(starts, Now()),
        **{name: OuterRef(name) for name in scope},
    )
    return rows.annotate(
        state=Case(
            When(Exists(successors), then=Value("superseded")),
            When(effective_at__gt=Now(), then=Value("scheduled")),
            default=Value("in_force"),
        )
    )
