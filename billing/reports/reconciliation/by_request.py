"""Matches the file's lines to our requests by id, in a scratch database, so that memory stays flat."""

import sqlite3
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from billing.ledger import store as ledger
from billing.ledger.rows import Basis
from billing.money import ZERO
from billing.reports.reconciliation import boundaries, prices
from billing.reports.reconciliation.cells import Cause, Cell, Request, Table
from billing.reports.reconciliation.invoice import Label, Line
from billing.reports.reconciliation.ours import Ours, Progress, Stage

# The first of a request's ids that the file has is the one that counts.
_ADD_REQUEST = """
    INSERT INTO requests SELECT coalesce(
        (SELECT id FROM lines WHERE id = ?4 AND ?4 <> ''),
        (SELECT id FROM lines WHERE id = ?3 AND ?3 <> ''),
        (SELECT id FROM lines WHERE id = ?2)
    ), {tenant_id:d}, ?1, ?2, ?5, ?6, ?7, ?8, ?9, ?10
"""


class Billed(NamedTuple):
    """What the file says that one request cost."""

    cell: Cell
    usd: Decimal
    sure: bool  # the id is this request's alone, and no line is there twice


class _Found(NamedTuple):
    id: str | None
    tenant_id: int
    seq: int
    req_id: str
    day: str
    end_day: str
    external: bool
    model: str
    cost_usd: str | None
    basis: str | None


class Matcher:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._parts: dict[tuple[Cell, Label], int] = {}
        self._mispriced: dict[Cell, tuple[Decimal, _Found]] = {}  # their cost with us, and the first of them
        self.rounds = False  # the file has been seen to round a request's cost
        self._db = sqlite3.connect("")  # an empty name is a file that is deleted when it is closed
        self._db.executescript(
            f"""
            PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;
            CREATE TABLE lines (id, part, usd);
            CREATE TABLE requests ({", ".join(_Found._fields)});
            CREATE TABLE billed (tenant_id, req_id, day, model, usd, sure, PRIMARY KEY (tenant_id, req_id));
            """
        )

    def close(self) -> None:
        self._db.close()

    def add(self, lines: Iterable[tuple[Line, Cell]]) -> None:
        parts = self._parts
        self._db.executemany(
            "INSERT INTO lines VALUES (?, ?, ?)",
            (
                (line.request_id, parts.setdefault((cell, line.label), len(parts)), str(line.usd))
                for line, cell in lines
                if line.request_id
            ),
        )

    def match(self, ours: Ours, stage: Stage) -> bool:
        """Fill in our side, and explain each request that differs. Does nothing if no id is one of ours."""
        if not self._parts:
            return False
        self._db.execute("CREATE INDEX by_id ON lines (id, part, usd)")
        for tenant_id, briefs in ours.briefs(stage("Reading the ledger", " rows", ours.size)):
            self._db.executemany(_ADD_REQUEST.format(tenant_id=tenant_id), briefs)
        (matches,) = self._db.execute("SELECT count(id) FROM requests").fetchone()
        if not matches:
            return False

        parts = list(self._parts)
        for requests, lines in self._groups(stage("Matching ids", " requests", matches)):
            self._compare(requests, [parts[part] + (Decimal(usd),) for _, part, usd in lines], ours)  # noqa: RUF005
        self._explain_prices()
        for found in map(_Found._make, self._db.execute("SELECT * FROM requests WHERE id IS NULL")):
            if found.cost_usd and not found.external and (usd := Decimal(found.cost_usd)):
                self._explain_absent(found, usd, Request(ours.slugs[found.tenant_id], found.req_id))
        return True

    def billed(self, tenant_id: int, req_id: str) -> Billed | None:
        """For a request whose cost we do not know."""
        query = "SELECT day, model, usd, sure FROM billed WHERE tenant_id = ? AND req_id = ?"
        for day, model, usd, sure in self._db.execute(query, (tenant_id, req_id)):
            return Billed(self._cell(day, model), Decimal(usd), bool(sure))
        return None

    def _groups(self, progress: Progress) -> Iterator[tuple[list[_Found], list[Any]]]:
        """The requests and the lines of each id that both sides have, by one pass over each in order."""
        lines = self._db.execute("SELECT id, part, usd FROM lines ORDER BY id")
        requests = self._db.execute("SELECT * FROM requests WHERE id IS NOT NULL ORDER BY id")
        of_each = groupby(lines, itemgetter(0))
        for number, (wanted, found) in enumerate(groupby(requests, itemgetter(0)), 1):
            for id, billed in of_each:
                if id == wanted:
                    yield list(map(_Found._make, found)), list(billed)
                    break
            if not number % 1000:
                progress(1000)

    def _compare(self, requests: list[_Found], lines: list[tuple[Cell, Label, Decimal]], ours: Ours) -> None:
        """Requests that share an id are compared together, under the first one's model."""
        first, billed_usd, cost_usd = requests[0], ZERO, ZERO
        cell = self._table.own_cell(lines[0][0].day, first.model)
        for source, label, usd in lines:
            source.take(label, usd)
            billed_usd += usd
        cell.file_usd += billed_usd

        def request(found: _Found = first) -> Request:
            return Request(ours.slugs[found.tenant_id], found.req_id)

        sure = len(requests) == 1
        if len(lines) > 1 and (twice := billed_usd - sum(usd for *_, usd in set(lines))):
            text = "The file has the same line for a request more than once. Ask the provider if it billed twice."
            cell.explain(Cause.REPEATED, twice, text, request())
            billed_usd, sure = billed_usd - twice, False

        in_doubt = []
        for found in requests:
            if found.cost_usd is None and found.basis != Basis.ZERO:
                in_doubt.append(found)
            elif usd := Decimal(found.cost_usd or 0):
                booked = cell if found.day == cell.day.isoformat() else self._cell(found.day, first.model)
                booked.our_usd += usd
                cost_usd += usd
                if booked is not cell:
                    boundaries.move(booked, cell, usd, boundaries.DATED_OTHERWISE, request(found))

        difference = billed_usd - cost_usd
        for found in in_doubt:
            billed = (found.tenant_id, found.req_id, cell.day.isoformat(), first.model, str(difference), sure)
            self._db.execute("INSERT INTO billed VALUES (?, ?, ?, ?, ?, ?)", billed)
            difference = ZERO
        if not difference:
            return
        if abs(difference) <= self._table.slack(billed_usd, len(lines)):
            self.rounds = True
            cell.explain(Cause.ROUNDING, difference, "")
        else:
            cell.explain(Cause.PRICE, difference, "", request())
            earlier_usd, example = self._mispriced.get(cell, (ZERO, first))
            self._mispriced[cell] = earlier_usd + cost_usd, example if earlier_usd else first

    def _explain_prices(self) -> None:
        for cell, (cost_usd, example) in self._mispriced.items():
            (row,) = ledger.select(example.tenant_id, f"seq = {example.seq:d}", limit=1)
            prices.describe_requests(cell.explanations[Cause.PRICE], cost_usd, row.items)

    def _explain_absent(self, found: _Found, usd: Decimal, request: Request) -> None:
        cell = self._table.cell(date.fromisoformat(found.day), found.model)
        cell.our_usd += usd
        if date.fromisoformat(found.end_day) > self._table.last:
            cell.explain(Cause.DAY_BOUNDARY, -usd, boundaries.RAN_PAST_MIDNIGHT, request)
        elif not cell.has_lines_without_id:
            text = "The file has no line for these requests. It may be filtered or made too early."
            cell.explain(Cause.NOT_BILLED, -usd, text, request)

    def _cell(self, day: str, model: str) -> Cell:
        return self._table.own_cell(date.fromisoformat(day), model)
