"""Adds up facts: from the rollups as far as they can answer, and from the ledger for the rest."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import chain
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
    dated: bool = False  # add "first_day" to each group: when its first measure was first other than 0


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
    width, names = len(question.by), [*question.measures, *["first_day"] * question.dated]
    for filters in chain(*_cut("day", question.filters)):
        for line in _lines(replace(question, filters=filters)):
            key, amounts = tuple(line[:width]), dict(zip(names, line[width:], strict=True))
            for name, earlier in found.get(key, {}).items():
                amounts[name] = (
                    min(amounts[name], earlier) if name == "first_day" else amounts[name] + earlier
                )
            found[key] = amounts
    return {key: amounts for key, amounts in found.items() if any(map(amounts.get, question.measures))}


def whereabouts(tenant_id: int | None, filters: Filters) -> dict[int, Whereabouts]:
    """Narrow a scan to the rows that the rollups say may match, and those after the rollups."""
    facets = fold.facet_values(filters)[:1]
    # A rollup that began up to a day before `since` may reach into the range.
    reach = replace(filters, since=filters.since and filters.since - timedelta(days=1))
    cells = _cells(tenant_id, f"{facets[0][0] if facets else 'all'}_details", reach)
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
    values = fold.facet_values(filters)
    facets = {name for name in by if name in fold.FACETS} | {facet for facet, _ in values}
    bounds = [moment for moment in (filters.since, filters.until) if moment]
    if (
        len(facets) > 1
        or len(values) > 1
        or (filters.tags and "tag" in by)
        or "cost_usd" in by
        or not all(_begins("day", moment, filters.time_zone) for moment in bounds)
    ):
        return None

    facet = next(iter(facets), "all")
    if fold.detail_conditions(filters) or any(name in fold.DETAILS for name in by):
        grains = [(f"{facet}_details", filters)]
    elif facet in fold.WEEKLY_FACETS and "day" not in by and not question.dated:
        weeks, days = _cut("week", filters)
        grains = [(f"{facet}_weeks", part) for part in weeks] + [(facet, part) for part in days]
    else:
        grains = [(facet, filters)]
    cells = " UNION ALL ".join(f"SELECT * FROM {_cells(tenant_id, *grain)}" for grain in grains)

    usable = cut_alike = "true"
    if filters.time_zone != "UTC" and (bounds or "day" in by or question.dated):
        cut_alike = f"time_zone = {quote(filters.time_zone)}"
        usable = f"tenant_id IN (SELECT tenant_id FROM billing_rollupmark WHERE {cut_alike})"
    keys = ["value" if name in fold.FACETS else _key(name, filters) for name in by]
    rolled = _grouped(question, keys, list(question.measures), f"({cells}) cells WHERE {usable}")
    return rolled, _tails(tenant_id, cut_alike)


def _cells(tenant_id: int | None, grain: str, filters: Filters) -> str:
    conditions = [f"grain = {quote(grain)}", _of(tenant_id)]
    conditions += [f"value = {quote(value)}" for _, value in fold.facet_values(filters)[:1]]
    return f"billing_rollup WHERE {every(conditions + fold.detail_conditions(filters) + fold.date_conditions(filters))}"


def _tails(tenant_id: int | None, usable: str = "true") -> str:
    return f"""
        SELECT {columns("tenant_id", "coalesce(mark.seq, 0) + 1", "account.seq")} FROM billing_account account
        LEFT JOIN (SELECT * FROM billing_rollupmark WHERE {usable}) mark USING (tenant_id)
        WHERE account.seq > coalesce(mark.seq, 0) AND {_of(tenant_id)}
    """


def _grouped(question: Question, keys: list[str], amounts: list[str], source: str) -> str:
    among = f"AND {keys[0]} IN {fold.listed(question.among)}" if question.among else ""
    totals = [f"trim_scale(coalesce(sum({amount}), 0)::numeric)" for amount in amounts]
    if question.dated:
        first = f"coalesce(min(started_at) FILTER (WHERE {amounts[0]} <> 0), 'infinity')"
        totals.append(_day(first, question.filters))
    return f"SELECT {columns(*keys, *totals)} FROM {source} {among} GROUP BY {', '.join(keys) or '()'}"


def _key(name: str, filters: Filters) -> str:
    return _day("started_at", filters) if name == "day" else name


def _day(moment: str, filters: Filters) -> str:
    return f"({moment} AT TIME ZONE {fold.zone(filters.time_zone)})::date"


def _of(tenant_id: int | None) -> str:
    return "true" if tenant_id is None else f"tenant_id = {tenant_id:d}"


def _begins(period: str, moment: datetime, time_zone: str) -> bool:
    return any(periods.bounds(period, zone, moment)[0] == moment for zone in ("UTC", time_zone))


def _cut(period: str, filters: Filters) -> tuple[list[Filters], list[Filters]]:
    """The whole days or weeks of a range, if it has any, and what is left before and after them."""
    since, until, zone = filters.since, filters.until, filters.time_zone
    first = periods.bounds(period, zone, since)[1] if since and not _begins(period, since, zone) else since
    last = periods.bounds(period, zone, until)[0] if until and not _begins(period, until, zone) else until
    if first and last and first >= last:
        return [], [filters]
    edges = [replace(filters, since=a, until=b) for a, b in ((since, first), (last, until)) if a != b]
    return [replace(filters, since=first, until=last)], edges
