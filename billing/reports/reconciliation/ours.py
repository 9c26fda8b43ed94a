"""Our side: an upstream's rows over some days, as they stood at one moment."""

from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
from django.db import connection, models
from msgspec import Struct
from psycopg.sql import quote

from billing.ledger import store as ledger
from billing.ledger.rows import REQUEST_KINDS, Kind, Row
from billing.money import ZERO
from billing.reports import fold
from billing.reports.filters import Filters
from billing.reports.sums import Whereabouts, whereabouts
from tenants.models import Tenant

ROWS_AT_ONCE = 10_000
_CHARGING = fold.listed(set(REQUEST_KINDS) - {Kind.REFUND})
_ENDED_AT = "started_at + coalesce(duration_ms, 0) * interval '1 ms'"

Progress = Callable[[int], object]
# Starts a stage, given its name, its unit and its size, and returns the function that advances it.
Stage = Callable[[str, str, int], Progress]


class Sum(Struct, array_like=True):
    """Our items that are alike in all but their quantity."""

    hour: datetime  # in which their requests started
    day: date
    end_day: date
    external: bool
    model: str
    unit: str
    unit_usd: Decimal
    floor: bool
    quantity: Decimal


class Brief(Struct, array_like=True, gc=False):
    """A request, for matching by id."""

    id: str  # the likeliest that a file would name it by
    other_ids: tuple[str, ...]
    tenant_id: int
    seq: int
    req_id: str
    day: date
    end_day: date
    external: bool
    model: str
    cost_usd: Decimal | None
    basis: str | None


class Unsettled(NamedTuple):
    tenant_id: int
    row: Row
    refunded_credits: Decimal


class Ours:
    def __init__(self, filters: Filters, upstream: str) -> None:
        """`filters` may let in spend that was metered over REST, which has a provider and no upstream."""
        self.zone = ZoneInfo(filters.time_zone)
        self._places = dict(sorted(whereabouts(None, filters).items()))
        self.slugs = dict(Tenant.objects.filter(pk__in=self._places).values_list("id", "slug"))
        self._filtered = fold.condition(filters)
        self._own = f"upstream = {quote(upstream)}" if upstream else "true"
        self._start_day, self._end_day = (
            f"(({moment}) AT TIME ZONE {fold.zone(filters.time_zone)})::date"
            for moment in ("started_at", _ENDED_AT)
        )

    @property
    def size(self) -> int:
        """How many rows `sums` or `briefs` goes through."""
        return sum(rows for tenant_id in self._places for _, rows in self._stretches(tenant_id))

    def sums(self, progress: Progress) -> Iterator[Sum]:
        selects = (
            f"""
            SELECT hour, day, end_day, external, coalesce(nullif(item->>3, ''), model), item->>0, item->>2,
                coalesce(item->>4 = 'true', false), sum((item->>1)::numeric)::text
            FROM (
                SELECT date_bin('1 hour', started_at, '2000-01-01Z') AS hour, {self._start_day} AS day,
                    {self._end_day} AS end_day, upstream = '' AS external, model, items
                FROM {source} AND cost_usd IS NOT NULL AND kind IN {_CHARGING} OFFSET 0
            ) priced, jsonb_array_elements(items) item
            GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
            """
            for _, source in self._sources(progress)
        )
        return _fetch(Sum, selects)

    def briefs(self, progress: Progress) -> Iterator[Brief]:
        selects = (
            f"""
            SELECT ids[1], ids[2:], {tenant_id:d}, seq, req_id, {self._start_day}, {self._end_day},
                upstream = '', model, cost_usd::text, basis
            FROM (
                SELECT *, array_remove(ARRAY[job_id, provider_request_id, req_id], '') AS ids FROM {source}
                    AND kind IN {_CHARGING} AND (cost_usd IS NOT NULL OR {self._standing(tenant_id)})
            ) requests
            """
            for tenant_id, source in self._sources(progress)
        )
        return _fetch(Brief, selects)

    def in_doubt(self) -> Iterator[Unsettled]:
        """The floors and pending jobs that still stand."""
        for tenant_id, place in self._places.items():
            condition = f"""
                unpriced_reason IS NOT NULL AND (basis = 'floor' OR kind = '{Kind.SUBMIT}')
                AND {place.condition()} AND {self._filtered} AND {self._own} AND {self._standing(tenant_id)}
            """
            after = 0
            while rows := ledger.select(tenant_id, f"seq > {after} AND {condition}", limit=1000):
                refunds = models.Q(kind=Kind.REFUND, req_id__in=[row.req_id for row in rows])
                refunded = {
                    found["req_id"]: found["given"]
                    for found in ledger.grouped(tenant_id, ["req_id"], refunds, given=models.Sum("amount"))
                }
                yield from (Unsettled(tenant_id, row, refunded.get(row.req_id, ZERO)) for row in rows)
                after = rows[-1].seq

    def days_of(self, row: Row, margin: timedelta = timedelta()) -> tuple[date, date]:
        ended_at = row.started_at + timedelta(milliseconds=row.duration_ms or 0) + margin
        return row.started_at.astimezone(self.zone).date(), ended_at.astimezone(self.zone).date()

    def _standing(self, tenant_id: int) -> str:
        """A row with no cost counts until a later one stands in for it."""
        place = self._places[tenant_id]
        last = max([*place.seqs, *(last for _, last in place.ranges)])
        return f"""NOT EXISTS (
            SELECT FROM {ledger.table(tenant_id)} later
            WHERE later.req_id = entry.req_id AND later.supersedes = entry.seq AND later.seq <= {last} OFFSET 0
        )"""

    def _sources(self, progress: Progress) -> Iterator[tuple[int, str]]:
        for tenant_id in self._places:
            for stretch, rows in self._stretches(tenant_id):
                conditions = f"{stretch} AND {self._filtered} AND ({self._own} OR upstream = '')"
                yield tenant_id, f"{ledger.table(tenant_id)} entry WHERE {conditions}"
                progress(rows)

    def _stretches(self, tenant_id: int) -> Iterator[tuple[str, int]]:
        """Conditions that each take in a bounded number of rows."""
        place = self._places[tenant_id]
        for start in range(0, len(place.seqs), ROWS_AT_ONCE):
            seqs = place.seqs[start : start + ROWS_AT_ONCE]
            yield Whereabouts([], seqs).condition(), len(seqs)
        for first, last in place.ranges:
            for start in range(first, last + 1, ROWS_AT_ONCE):
                end = min(last, start + ROWS_AT_ONCE - 1)
                yield f"seq BETWEEN {start} AND {end}", end - start + 1


def _fetch(shape: Any, selects: Iterator[str]) -> Iterator[Any]:
    """The server runs the next query while the caller, who must run none, goes through the last one's rows."""
    names = ", ".join(f'"{name}"' for name in shape.__struct_fields__)
    decode, page = msgspec.json.Decoder(list[shape]).decode, "[]"
    for select in selects:
        with connection.cursor() as cursor:
            with connection.wrap_database_errors, connection.connection.pipeline():
                # The planner expects a hundred items in each row, and so would compile every query.
                cursor.execute("SELECT set_config('jit', 'off', true)")
                cursor.execute(
                    f"SELECT coalesce(json_agg({fold.columns(names)}), '[]')::text FROM ({select}) q ({names})"
                )
                yield from decode(page)
            (page,) = cursor.fetchone()
    yield from decode(page)
