"""Adds up facts: from the rollups as far as they can answer, and from the ledger for the rest."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from types import MappingProxyType
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from psycopg.sql import quote

from billing import periods
from billing.reports import fold
from billing.reports.filters import Filters
from billing.reports.fold import columns, every, fetch

# A statement locks each ledger that it names, with its indexes, and the server has room for only so many locks.
LEDGERS_AT_ONCE = 50

Sums = dict[tuple[Any, ...], dict[str, Any]]


class Question(Struct, frozen=True):
    tenant_id: int | None  # None is all of them
    filters: Filters
    by: Sequence[str]  # details, facets, "day", or SQL over `tenant_id`
    measures: Mapping[str, str] = MappingProxyType(fold.MEASURES)
    among: Sequence[str] = ()  # keep only these values of the first dimension


class Whereabouts(Struct):
    """Where a tenant's matching rows may be."""

    ranges: list[tuple[int, int]]  # first and last seq, in order and apart
    seqs: list[int]  # outside the ranges

    def condition(self) -> str:
        among = [f"seq = ANY ('{{{','.join(map(str, self.seqs))}}}')"] if self.seqs else []
        return f"({' OR '.join([*among, *(f'seq BETWEEN {a} AND {b}' for a, b in self.ranges)]) or 'false'})"


def sums(question: Question) -> Sums:
    """Each group's measures, exact to the last committed row. Groups in which all cancels out are left out."""
    found: Sums = {}
    width = len(question.by)
    for filters in _cut_at_midnights(question.filters):
        for line in _lines(replace(question, filters=filters)):
            key, amounts = tuple(line[:width]), zip(question.measures, line[width:], strict=True)
            if earlier := found.get(key):
                amounts = ((name, earlier[name] + amount) for name, amount in amounts)  # type: ignore[assignment]
            found[key] = dict(amounts)
    return {key: amounts for key, amounts in found.items() if any(amounts.values())}


def whereabouts(tenant_id: int | None, filters: Filters) -> dict[int, Whereabouts]:
    """Narrow a scan to the rows that the rollups say may match, and those after the rollups."""
    facets = fold.facet_values(filters)[:1]
    details = fold.detail_conditions(filters)
    # A rollup that began up to a day before `since` may reach into the range.
    dates = fold.date_conditions(replace(filters, since=filters.since and filters.since - timedelta(days=1)))
    cells = _cells(
        tenant_id, facets[0][0] if facets else "all", bool(facets or details), facets, details + dates
    )
    dense, sparse, tails = fetch(
        f"""SELECT {columns("tenant_id", "lower(span)", "upper(span) - 1")} FROM (
            SELECT tenant_id, unnest(range_agg(int8range(first_seq, last_seq, '[]'))) AS span
            FROM {cells} AND seqs IS NULL GROUP BY tenant_id
        ) spans""",
        f"""SELECT {columns("tenant_id", "string_agg(seqs, ',')")}
            FROM {cells} AND seqs IS NOT NULL GROUP BY tenant_id""",
        _tails(tenant_id),
    )
    found: dict[int, Whereabouts] = {}
    for tenant, first, last in sorted(dense + tails):
        found.setdefault(tenant, Whereabouts([], [])).ranges.append((first, last))
    for tenant, seqs in sparse:
        place = found.setdefault(tenant, Whereabouts([], []))
        unseen = set(map(int, seqs.split(",")))
        for first, last in place.ranges:
            unseen = {seq for seq in unseen if not first <= seq <= last}
        place.seqs = sorted(unseen)
    return found


def _lines(question: Question) -> Iterator[list[Any]]:
    tenant_id, filters = question.tenant_id, question.filters
    if filters.q:
        (tenants,) = fetch(f"SELECT {columns('tenant_id')} FROM billing_account WHERE {_of(tenant_id)}")
        stretches = [(tenant, fold.search(filters.q)) for (tenant,) in tenants]
    elif selects := _from_rollups(question):
        lines, tails = fetch(*selects)
        yield from lines
        stretches = [(tenant, f"seq BETWEEN {first} AND {last}") for tenant, first, last in tails]
    else:
        stretches = [(tenant, place.condition()) for tenant, place in whereabouts(tenant_id, filters).items()]

    # Rows never change, so these later statements agree with the snapshot that named them.
    facets = [fold.FACETS[name] for name in question.by if name in fold.FACETS]
    keys = [fold.FACETS[name][0] if name in fold.FACETS else _key(name, filters) for name in question.by]
    for start in range(0, len(stretches), LEDGERS_AT_ONCE):
        facts = fold.facts(stretches[start : start + LEDGERS_AT_ONCE])
        source = f"({facts}) facts {' '.join(join for _, join in facets)} WHERE {fold.condition(filters)}"
        yield from fetch(_grouped(question, keys, list(question.measures.values()), source))[0]


def _from_rollups(question: Question) -> tuple[str, str] | None:
    """The queries for the rolled-up part and for what comes after it, if one grain has the answer."""
    tenant_id, filters, by = question.tenant_id, question.filters, question.by
    values, details = fold.facet_values(filters), fold.detail_conditions(filters)
    facets = {name for name in by if name in fold.FACETS} | {facet for facet, _ in values}
    bounds = [moment for moment in (filters.since, filters.until) if moment]
    if (
        len(facets) > 1
        or len(values) > 1
        or (filters.tags and "tag" in by)
        or "cost_usd" in by
        or not all(_is_cut(moment, filters.time_zone) for moment in bounds)
    ):
        return None

    conditions, cut_alike = details + fold.date_conditions(filters), "true"
    if filters.time_zone != "UTC" and (bounds or "day" in by):
        cut_alike = f"time_zone = {quote(filters.time_zone)}"
        conditions.append(f"tenant_id IN (SELECT tenant_id FROM billing_rollupmark WHERE {cut_alike})")
    detailed = bool(details) or any(name in fold.DETAILS for name in by)
    cells = _cells(tenant_id, next(iter(facets), "all"), detailed, values, conditions)
    keys = ["value" if name in fold.FACETS else _key(name, filters) for name in by]
    return _grouped(question, keys, list(question.measures), cells), _tails(tenant_id, cut_alike)


def _cells(
    tenant_id: int | None, facet: str, detailed: bool, values: list[tuple[str, str]], conditions: list[str]
) -> str:
    grain = quote(facet + "+" * detailed)
    matches = [f"value = {quote(value)}" for _, value in values]
    return f"billing_rollup WHERE {every([f'grain = {grain}', _of(tenant_id), *matches, *conditions])}"


def _tails(tenant_id: int | None, usable: str = "true") -> str:
    return f"""
        SELECT {columns("tenant_id", "coalesce(mark.seq, 0) + 1", "account.seq")} FROM billing_account account
        LEFT JOIN (SELECT * FROM billing_rollupmark WHERE {usable}) mark USING (tenant_id)
        WHERE account.seq > coalesce(mark.seq, 0) AND {_of(tenant_id)}
    """


def _grouped(question: Question, keys: list[str], amounts: list[str], source: str) -> str:
    among = f"AND {keys[0]} IN {fold.listed(question.among)}" if question.among else ""
    totals = [f"trim_scale(coalesce(sum({amount}), 0)::numeric)" for amount in amounts]
    return f"SELECT {columns(*keys, *totals)} FROM {source} {among} GROUP BY {', '.join(keys) or '()'}"


def _key(name: str, filters: Filters) -> str:
    return f"(started_at AT TIME ZONE {fold.zone(filters.time_zone)})::date" if name == "day" else name


def _of(tenant_id: int | None) -> str:
    return "true" if tenant_id is None else f"tenant_id = {tenant_id:d}"


def _is_cut(moment: datetime, time_zone: str) -> bool:
    return any(periods.bounds("day", zone, moment)[0] == moment for zone in ("UTC", time_zone))


def _cut_at_midnights(filters: Filters) -> list[Filters]:
    """The whole days of a range, which rollups can answer, apart from the hours before and after them."""
    since, until, time_zone = filters.since, filters.until, filters.time_zone
    first = periods.bounds("day", time_zone, since)[1] if since and not _is_cut(since, time_zone) else since
    last = periods.bounds("day", time_zone, until)[0] if until and not _is_cut(until, time_zone) else until
    if first and last and first >= last:
        return [filters]
    edges = [(start, end) for start, end in ((since, first), (last, until)) if start != end]
    return [replace(filters, since=start, until=end) for start, end in [(first, last), *edges]]
