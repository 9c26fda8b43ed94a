"""Keeps the rollups near the ledger, off the call path. It reads accounts and rows, and locks neither.

No answer depends on how near they are: a report adds the rows after them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.db import connection, transaction
from psycopg.sql import quote

from billing.ledger.rows import Row
from billing.models import Account, Rollup, RollupMark
from billing.reports import fold
from billing.reports.sums import LEDGERS_AT_ONCE

# A tenant waits for either of these, so that many quiet tenants cost a tick no more than a few busy ones.
MAX_ROWS_BEHIND = 500
MAX_SECONDS_BEHIND = 30
ROWS_AT_ONCE = 10_000  # an old snapshot would keep the dead versions of busy accounts from being cleared
FEW_FACTS = 100  # up to this many, a rollup lists its rows
ROLLER_LOCK = 0x726F6C6C

_DETAILS = ", ".join(fold.DETAILS)
_KEY = ("grain", "tenant_id", "started_at", "digest")
_COLUMNS = (*_KEY, "value", *fold.DETAILS, *fold.MEASURES, "facts", "first_seq", "last_seq", "seqs")
# The planner expects a hundred tags and items in each row, and so would sort where hashing is far cheaper.
_SETTINGS = """
    SET LOCAL enable_sort = off; SET LOCAL work_mem = '64MB';
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL jit = off
"""

_idle_at_changes = 0


class Stretch(NamedTuple):
    tenant_id: int
    time_zone: str
    after: int
    last: int


def tick() -> None:
    """While no account or tenant changes, this reads one counter, however many tenants there are."""
    global _idle_at_changes
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_stat_get_tuples_updated('billing_account'::regclass)"
            " + pg_stat_get_tuples_updated('tenants_tenant'::regclass)"
        )
        (changes,) = cursor.fetchone()
    if changes and changes == _idle_at_changes:
        return
    if not _behind("true"):
        _idle_at_changes = changes
        return
    due = f"""mark.seq IS NULL OR account.seq - mark.seq >= {MAX_ROWS_BEHIND}
        OR rolled_at < now() - interval '{MAX_SECONDS_BEHIND} s'"""
    # One step for each tenant in turn, so that a long backlog cannot hold up the others.
    stretches = _behind(due)
    while stretches:
        stretches = _step(stretches, ROWS_AT_ONCE)


def catch_up(tenant_id: int | None = None, rows_at_once: int = ROWS_AT_ONCE) -> None:
    """Roll up every row that is booked by now."""
    stretches = _behind("true" if tenant_id is None else f"tenant.id = {tenant_id:d}")
    while stretches:
        stretches = _step(stretches, rows_at_once)


@transaction.atomic
def discard(tenant_id: int) -> None:
    _take_turn()
    Rollup.objects.filter(tenant_id=tenant_id).delete()
    RollupMark.objects.filter(tenant_id=tenant_id).delete()


class RollupsAgree:
    """A check for `tollbook verify`."""

    columns = ()

    def __init__(self, account: Account) -> None:
        self.mark = RollupMark.objects.filter(tenant_id=account.tenant_id).first()
        self.tenant_id = account.tenant_id

    def see(self, rows: list[Row]) -> Iterator[str]:
        yield from ()

    def finish(self) -> Iterator[str]:
        mark = self.mark or RollupMark(seq=0, time_zone="UTC", unpriced_rows=0, pending_settlement_rows=0)
        stretch = Stretch(self.tenant_id, mark.time_zone, 0, mark.seq)
        kept, fresh = (_comparable(side) for side in ("kept", "fresh"))
        with connection.cursor() as cursor:
            cursor.execute(_SETTINGS)
            cursor.execute(
                f"""
                SELECT count(*), min(started_at) FROM ({_rollups([stretch])}) fresh
                FULL JOIN (SELECT * FROM billing_rollup WHERE tenant_id = {self.tenant_id:d}) kept USING ({", ".join(_KEY)})
                WHERE {kept} IS DISTINCT FROM {fresh}
                """
            )
            wrong, first = cursor.fetchone()
            cursor.execute(_counts([stretch]))
            counts = (cursor.fetchone() or (self.tenant_id, 0, 0))[1:]
        repair = "run `tollbook verify --rebuild-rollups`"
        if wrong:
            yield f"{wrong:,} rollups differ from their rows, the first on {first:%Y-%m-%d}; {repair}"
        if counts != (mark.unpriced_rows, mark.pending_settlement_rows):
            yield f"the counts of unpriced and pending rows differ from the ledger; {repair}"


def _behind(condition: str) -> list[Stretch]:
    """Rollups that were cut in a time zone which the tenant has since left count for nothing."""
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            SELECT tenant.id, tenant.time_zone, coalesce(mark.seq, 0), account.seq
            FROM billing_account account JOIN tenants_tenant tenant ON tenant.id = account.tenant_id
            LEFT JOIN billing_rollupmark mark ON (mark.tenant_id, mark.time_zone) = (tenant.id, tenant.time_zone)
            WHERE account.seq > coalesce(mark.seq, 0) AND ({condition})
            ORDER BY account.seq - coalesce(mark.seq, 0)
            """
        )
        return [Stretch(*row) for row in cursor.fetchall()]


def _step(waiting: list[Stretch], rows_at_once: int) -> list[Stretch]:
    """Roll up the front of a queue, and return the queue with any unfinished stretch at its back."""
    taken: list[Stretch] = []
    for stretch in waiting[:LEDGERS_AT_ONCE]:
        if rows_at_once > 0:
            taken.append(stretch._replace(last=min(stretch.last, stretch.after + rows_at_once)))
            rows_at_once -= stretch.last - stretch.after
    with transaction.atomic():
        _take_turn()
        marks = RollupMark.objects.in_bulk([stretch.tenant_id for stretch in taken])
        todo = []
        for stretch in taken:
            mark = marks.get(stretch.tenant_id)
            if mark and mark.time_zone != stretch.time_zone:
                discard(stretch.tenant_id)
                mark = None
            # Another worker may have come further, or discarded them, since the queue was read.
            if (after := mark.seq if mark else 0) < stretch.last:
                todo.append(stretch._replace(after=after))
        if todo:
            _roll(todo)
    cut = waiting[len(taken) - 1]._replace(after=taken[-1].last)
    return waiting[len(taken) :] + [cut] * (cut.after < cut.last)


def _take_turn() -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [ROLLER_LOCK])


def _roll(stretches: Sequence[Stretch]) -> None:
    added = [
        f"{name} = coalesce(r.{name} + excluded.{name}, r.{name}, excluded.{name})" for name in fold.MEASURES
    ]
    marks = ", ".join(f"({s.tenant_id}, {s.last}, {quote(s.time_zone)})" for s in stretches)
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            SET LOCAL synchronous_commit = off;  -- what a crash loses is rolled up again
            {_SETTINGS};

            INSERT INTO billing_rollup AS r ({", ".join(_COLUMNS)}) {_rollups(stretches)}
            ON CONFLICT ({", ".join(_KEY)}) DO UPDATE SET {", ".join(added)},
                facts = r.facts + excluded.facts, last_seq = excluded.last_seq,
                seqs = CASE WHEN r.facts + excluded.facts <= {FEW_FACTS} THEN r.seqs || ',' || excluded.seqs END;

            INSERT INTO billing_rollupmark AS mark
                (tenant_id, seq, time_zone, rolled_at, unpriced_rows, pending_settlement_rows)
            SELECT tenant_id, seq, time_zone, now(), coalesce(unpriced, 0), coalesce(pending, 0)
            FROM (VALUES {marks}) reached (tenant_id, seq, time_zone)
            LEFT JOIN ({_counts(stretches)}) counts (tenant_id, unpriced, pending) USING (tenant_id)
            ON CONFLICT (tenant_id) DO UPDATE SET seq = excluded.seq, rolled_at = excluded.rolled_at,
                unpriced_rows = mark.unpriced_rows + excluded.unpriced_rows,
                pending_settlement_rows = mark.pending_settlement_rows + excluded.pending_settlement_rows
            """
        )


def _counts(stretches: Sequence[Stretch]) -> str:
    return fold.unpriced_counts((s.tenant_id, s.after + 1, s.last) for s in stretches)


def _rollups(stretches: Sequence[Stretch]) -> str:
    """Every grain's rollups of some rows. The rows are first summed finely, so most are handled only once."""
    facts = fold.facts((s.tenant_id, f"seq BETWEEN {s.after + 1} AND {s.last}") for s in stretches)
    zones = ", ".join(f"({s.tenant_id}, {fold.zone(s.time_zone)})" for s in stretches)
    of_requests = {"all": ("''::text", ""), **fold.FACETS}
    unit, items = of_requests.pop("unit")
    grains = [_grains(facet, value, f"requests {join}") for facet, (value, join) in of_requests.items()]
    return f"""
        WITH facts AS NOT MATERIALIZED ({facts}), zones (tenant_id, zone) AS (VALUES {zones}),
            requests AS ({_finely("facts", 'key_id, "user", tags', fold.MEASURES)}),
            units AS ({_finely(f"facts {items}, LATERAL (SELECT {unit}) u (unit)", "unit", fold.ITEM_MEASURES)})
        {" UNION ALL ".join([*grains, _grains("unit", "unit", "units")])}
    """


def _finely(source: str, keys: str, measures: dict[str, str]) -> str:
    amounts = ", ".join(f"sum({measures.get(name, 'NULL::int')}) AS {name}" for name in fold.MEASURES)
    starts = ", ".join(
        f"greatest(date_trunc('{period}', quarter, 'UTC'), date_trunc('{period}', quarter, zone)) AS {period}"
        for period in ("day", "week")
    )
    # Every time zone's midnight falls on a quarter of an hour.
    return f"""
        SELECT *, {starts} FROM (
            SELECT tenant_id, date_bin('15 min', started_at, '2000-01-01Z') AS quarter, {_DETAILS}, {keys},
                {amounts}, count(*) AS facts, min(seq) AS first_seq, max(seq) AS last_seq,
                string_agg(seq::text, ',') AS seqs
            FROM {source} GROUP BY tenant_id, quarter, {_DETAILS}, {keys}
        ) sums JOIN zones USING (tenant_id)
    """


def _grains(facet: str, value: str, source: str) -> str:
    amounts = ", ".join(f"nullif(sum({name}), 0) AS {name}" for name in fold.MEASURES)
    weekly = facet in fold.WEEKLY_FACETS
    return f"""
        SELECT '{facet}' || CASE grouping(day, model) WHEN 0 THEN '_details' WHEN 1 THEN '' ELSE '_weeks' END AS grain,
            tenant_id, coalesce(day{", week" * weekly}) AS started_at,
            md5(ROW({value}, {_DETAILS})::text)::uuid AS digest, {value} AS value, {_DETAILS}, {amounts},
            sum(facts) AS facts, min(first_seq) AS first_seq, max(last_seq) AS last_seq,
            CASE WHEN grouping(model) = 0 AND sum(facts) <= {FEW_FACTS} THEN string_agg(seqs, ',') END AS seqs
        FROM {source} GROUP BY tenant_id, {value}, GROUPING SETS ((day, {_DETAILS}), (day){", (week)" * weekly})
    """


def _comparable(side: str) -> str:
    columns = [f"{side}.{name}" for name in ("value", *fold.DETAILS, "facts", "first_seq", "last_seq")]
    amounts = [f"coalesce({side}.{name}, 0)" for name in fold.MEASURES]
    # A list's order depends on how its rows were batched. Few lists differ in order, so only those are sorted.
    seqs = f"CASE WHEN kept.seqs IS DISTINCT FROM fresh.seqs THEN ARRAY(SELECT string_to_table({side}.seqs, ',') ORDER BY 1) END"
    return f"({', '.join([*columns, *amounts, seqs])})"
