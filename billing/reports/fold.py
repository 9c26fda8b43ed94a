"""The fold: a request counts once, at the time it started.

Each row becomes a *fact* that adds it. A settlement or a correction also becomes a second fact, which takes
away the row that it stands in for. So any stretches of a ledger can be summed apart and then added up, which
is how rollups and the rows after them make one exact answer.

This module only writes SQL. Every value in it goes through `quote`.
"""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import msgspec
from django.db import connection
from psycopg.sql import quote

from billing.ledger import store as ledger
from billing.ledger.rows import REQUEST_KINDS, Kind
from billing.reports.filters import Filters
from providers.outcomes import Unpriced

TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")

# What a fact adds. `n` is 1, -1 for a row taken away, or 0 for a row that is no request.
MEASURES = {
    "requests": "n",
    **{count: f"n * {count}" for count in TOKENS},
    "cache_saved_usd": "CASE WHEN cache_saved_usd <> 0 THEN n * cache_saved_usd END",
    "cache_saved_credits": "CASE WHEN cache_saved_usd <> 0 THEN round(n * cache_saved_usd * credits_per_usd, 9) END",
    "runner_saved_usd": "n * runner_saved_usd",
    "cost_usd": "n * cost_usd",
    "credits": "charged",
    "refunded_credits": "CASE WHEN kind = 'refund' THEN -charged END",
    "floors": "CASE WHEN basis = 'floor' THEN n END",
    "floor_credits": "CASE WHEN basis = 'floor' THEN charged END",
    "exempt_cost_usd": "CASE WHEN exempt THEN n * cost_usd END",
    "exempt_credits": "CASE WHEN exempt THEN charged END",
    **{reason.value: f"CASE WHEN unpriced_reason = '{reason}' THEN n END" for reason in Unpriced},
}
# What a line item of a fact adds. It keeps more places than money has, so that only a report rounds.
ITEM_USD = "n * (item->>1)::numeric * (item->>2)::numeric"
ITEM_MEASURES = {
    "cost_usd": f"CASE WHEN unpriced_reason IS NULL AND item->>4 IS DISTINCT FROM 'true' THEN round({ITEM_USD}, 24) END",
    "credits": f"round({ITEM_USD} * credits_per_usd, 24)",
}
FLOOR_UNIT = "estimate"

# Dimensions that have few values in one tenant's day.
DETAILS = (
    "model",
    "provider",
    "upstream",
    "status",
    "kind",
    "venue",
    "basis",
    "unpriced_reason",
    "requested_model",
    "credits_per_usd",
)
# Dimensions that may have thousands, or several for one row: each one's value, and the join that it needs.
FACETS = {
    "user": ('"user"', ""),
    "tag": (
        "coalesce(tag.key || '=' || tag.value, '')",
        "LEFT JOIN LATERAL jsonb_each_text(tags) tag ON true",
    ),
    "key": ("key_id", ""),
    "unit": (
        f"CASE WHEN item->>4 = 'true' THEN '{FLOOR_UNIT}' ELSE item->>0 END",
        "CROSS JOIN LATERAL jsonb_array_elements(items) item",
    ),
}
# Ranking thousands of values over a month would read too many daily rollups, so these have weekly ones too.
WEEKLY_FACETS = ("user", "tag")

# The only rows with unpriced facts. They are few, and have an index of their own.
UNUSUAL = "(unpriced_reason IS NOT NULL OR supersedes IS NOT NULL)"

_COLUMNS = ", ".join(
    [
        *DETAILS,
        *TOKENS,
        'started_at, key_id, "user", tags, exempt, cost_usd, cache_saved_usd, items',
        "CASE WHEN venue = 'runner' THEN (extra->>'saved_usd')::numeric END AS runner_saved_usd",
    ]
)
# PostgreSQL reads these names as fixed offsets, where Python gives them summer time.
_ZONES = {"CET": "Europe/Brussels", "MET": "Europe/Brussels", "EET": "Europe/Athens", "WET": "Europe/Lisbon"}

_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def facts(stretches: Iterable[tuple[int, str]]) -> str:
    """The facts of some rows: for each tenant's id, those that meet a condition. `seq` is the row behind a fact."""
    return " UNION ALL ".join(_facts(tenant_id, rows) for tenant_id, rows in stretches)


def _facts(tenant_id: int, rows: str) -> str:
    # The charge of a row that is taken away moves to its stand-in, so `charged` still sums to the amounts.
    table = ledger.table(tenant_id)
    return f"""
        SELECT {tenant_id:d} AS tenant_id, seq,
            CASE WHEN kind IN {listed(set(REQUEST_KINDS) - {Kind.REFUND})} THEN 1 ELSE 0 END AS n,
            CASE WHEN kind = 'correction' THEN (SELECT credits FROM {table} WHERE seq = e.supersedes) - amount
                 WHEN kind IN {listed(REQUEST_KINDS)} THEN -amount END AS charged,
            {_COLUMNS}
        FROM {table} e WHERE {rows}
        UNION ALL
        SELECT {tenant_id:d}, later.seq, -1, earlier.* FROM (
            SELECT seq, supersedes FROM {table}
            WHERE supersedes IS NOT NULL AND kind IN ('settlement', 'correction') AND ({rows})
        ) later, LATERAL (SELECT -credits, {_COLUMNS} FROM {table} WHERE seq = later.supersedes LIMIT 1) earlier
    """


def unpriced_counts(stretches: Iterable[tuple[int, int, int]]) -> str:
    """What some rows add to each tenant's counts of unpriced and pending rows. A stretch is an id and two seqs."""
    source = facts(
        (tenant, f"seq BETWEEN {first} AND {last} AND {UNUSUAL}") for tenant, first, last in stretches
    )
    return f"""
        SELECT tenant_id, sum(n), sum(CASE WHEN unpriced_reason = '{Unpriced.SETTLEMENT_PENDING}' THEN n ELSE 0 END)
        FROM ({source}) facts WHERE unpriced_reason IS NOT NULL GROUP BY tenant_id
    """


def detail_conditions(filters: Filters) -> list[str]:
    """Like the dates, these read the same on a row, a fact and a rollup."""
    conditions = [f"{name} = {quote(value)}" for name in DETAILS if (value := getattr(filters, name, ""))]
    if filters.unpriced:
        conditions.append(f"unpriced_reason IN {listed(filters.unpriced)}")
    return conditions


def date_conditions(filters: Filters) -> list[str]:
    bounds = {">=": filters.since, "<": filters.until}
    return [f"started_at {sign} {quote(moment)}" for sign, moment in bounds.items() if moment]


def facet_values(filters: Filters) -> list[tuple[str, str]]:
    """The facets that are filtered on, with the likely rarest first."""
    asked = [("user", filters.user), *(("tag", tag) for tag in filters.tags), ("key", filters.key)]
    return [(facet, value) for facet, value in asked if value]


def condition(filters: Filters) -> str:
    """All the filters but the search, for a row or a fact."""
    conditions = detail_conditions(filters) + date_conditions(filters)
    for facet, value in facet_values(filters):
        if facet == "tag":
            name, _, value = value.partition("=")
            conditions.append(f"tags->>{quote(name)} = {quote(value)}")
        else:
            conditions.append(f"{FACETS[facet][0]} = {quote(value)}")
    return every(conditions)


def search(identifier: str) -> str:
    return f"(req_id = {quote(identifier)} OR job_id = {quote(identifier)})"


def every(conditions: Sequence[str]) -> str:
    return " AND ".join(conditions) or "true"


def listed(texts: Iterable[str]) -> str:
    return f"({', '.join(sorted(quote(str(text)) for text in texts))})"


def zone(name: str) -> str:
    return quote(_ZONES.get(name, name))


def fetch(*selects: str) -> list[list[list[Any]]]:
    """The rows of several queries. They run as one statement, and so see one snapshot."""
    parts = ", ".join(f"(SELECT coalesce(json_agg(r), '[]') FROM ({select}) q (r))" for select in selects)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT json_build_array({parts})::text")
        return _decode(cursor.fetchone()[0])


def columns(*expressions: str) -> str:
    """The select list of a query for `fetch`."""
    return f"json_build_array({', '.join(expressions)})"
