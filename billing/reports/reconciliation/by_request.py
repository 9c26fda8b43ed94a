"""Matches the file's lines to our requests by id, in a scratch database, so that memory stays flat."""

import sqlite3
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import msgspec

from billing.ledger import store as ledger
from billing.ledger.rows import Basis
from billing.money import ZERO
from billing.reports.reconciliation import boundaries, prices
from billing.reports.reconciliation.cells import Cause, Cell, Request, Table
from billing.reports.reconciliation.ours import Brief, Ours, Progress, Stage

# The first of a request's ids that the file has is the one that counts.
_ADD_REQUEST = """
    INSERT INTO requests VALUES (coalesce(
        (SELECT id FROM lines WHERE id = nullif(?, '')),
        (SELECT id FROM lines WHERE id = nullif(?, '')),
        (SELECT id FROM lines WHERE id = ?)
    ), ?)
"""

_decode_brief = msgspec.json.Decoder(Brief).decode


class Billed(NamedTuple):
    """What the file says that one request cost."""

    cell: Cell
    usd: Decimal
    sure: bool  # the id is this request's alone, and no line is there twice


class Matcher:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._mispriced: dict[Cell, tuple[Decimal, Brief]] = {}  # their cost with us, and the first of them
        self._slugs: dict[int, str] = {}
        self.rounds = False  # the file has been seen to round a request's cost
        self._db = sqlite3.connect("")  # an empty name is a file that is deleted when it is closed
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;
            CREATE TABLE lines (id, part, usd);
            CREATE TABLE requests (id, brief);
            CREATE TABLE billed (tenant_id, req_id, day, model, usd, sure, PRIMARY KEY (tenant_id, req_id));
            """
        )

    def close(self) -> None:
        self._db.close()

    def add(self, lines: Iterable[tuple[str, int, str]]) -> None:
        """Each is an id, the number of its part in the table, and dollars."""
        self._db.executemany("INSERT INTO lines VALUES (?, ?, ?)", lines)

    def match(self, ours: Ours, stage: Stage) -> bool:
        """Fill in our side, and explain each request that differs. Does nothing if no id is one of ours."""
        if not self._db.execute("SELECT 1 FROM lines").fetchone():
            return False
        self._db.execute("CREATE INDEX by_id ON lines (id, part, usd)")
        for briefs in ours.briefs(stage("Reading the ledger", " rows", ours.size)):
            self._db.executemany(_ADD_REQUEST, briefs)
        (matches,) = self._db.execute("SELECT count(id) FROM requests").fetchone()
        if not matches:
            return False

        self._slugs = ours.slugs
        self._compare_all(stage("Matching ids", " requests", matches))
        self._explain_prices()
        for (brief,) in self._db.execute("SELECT brief FROM requests WHERE id IS NULL"):
            if (found := _decode_brief(brief)).cost_usd and not found.external:
                self._explain_absent(found, found.cost_usd)
        return True

    def billed(self, tenant_id: int, req_id: str) -> Billed | None:
        """For a request whose cost we do not know."""
        query = "SELECT day, model, usd, sure FROM billed WHERE tenant_id = ? AND req_id = ?"
        for day, model, usd, sure in self._db.execute(query, (tenant_id, req_id)):
            return Billed(self._table.own_cell(date.fromisoformat(day), model), Decimal(usd), bool(sure))
        return None

    def _compare_all(self, progress: Progress) -> None:
        """Each id that both sides have, by one pass over each in order. Every request's id is among the lines."""
        lines = self._db.execute("SELECT id, part, usd FROM lines ORDER BY id")
        requests = self._db.execute("SELECT id, brief FROM requests WHERE id IS NOT NULL ORDER BY id")
        line, request, number = next(lines), next(requests), 0
        while (id := request[0]) is not None:
            ours, theirs = [], []
            while request[0] == id:
                ours.append(_decode_brief(request[1]))
                request = next(requests, (None,))
            while line[0] != id:
                line = next(lines)
            while line[0] == id:
                theirs.append((line[1], Decimal(line[2])))
                line = next(lines, (None,))
            self._compare(ours, theirs)
            if not (number := number + 1) % 1000:
                progress(1000)

    def _compare(self, requests: list[Brief], lines: list[tuple[int, Decimal]]) -> None:
        """Requests that share an id are compared together, under the first one's model."""
        table, first, billed_usd, cost_usd = self._table, requests[0], ZERO, ZERO
        cell = table.own_cell(table.parts[lines[0][0]][0].day, first.model)
        for number, usd in lines:
            source, part = table.parts[number]
            part.usd, part.lines, billed_usd = part.usd - usd, part.lines - 1, billed_usd + usd
            if source is not cell:
                source.file_usd, cell.file_usd = source.file_usd - usd, cell.file_usd + usd

        sure = len(requests) == 1
        if len(lines) > 1 and (twice := billed_usd - sum(usd for _, usd in set(lines))):
            text = "The file has the same line for a request more than once. Ask the provider if it billed twice."
            cell.explain(Cause.REPEATED, twice, text, self._named(first))
            billed_usd, sure = billed_usd - twice, False

        in_doubt = []
        for found in requests:
            if found.cost_usd:
                booked = cell if found.day == cell.day else table.own_cell(found.day, first.model)
                booked.our_usd += found.cost_usd
                cost_usd += found.cost_usd
                if booked is not cell:
                    boundaries.move(
                        booked, cell, found.cost_usd, boundaries.DATED_OTHERWISE, self._named(found)
                    )
            elif found.cost_usd is None and found.basis != Basis.ZERO:
                in_doubt.append(found)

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
            cell.explain(Cause.PRICE, difference, "", self._named(first))
            earlier_usd, example = self._mispriced.get(cell, (ZERO, first))
            self._mispriced[cell] = earlier_usd + cost_usd, example if earlier_usd else first

    def _explain_prices(self) -> None:
        for cell, (cost_usd, example) in self._mispriced.items():
            (row,) = ledger.select(example.tenant_id, f"seq = {example.seq:d}", limit=1)
            prices.describe_requests(cell.explanations[Cause.PRICE], cost_usd, row.items)

    def _explain_absent(self, found: Brief, usd: Decimal) -> None:
        cell, request = self._table.cell(found.day, found.model), self._named(found)
        cell.our_usd += usd
        if found.end_day > self._table.last:
            cell.explain(Cause.DAY_BOUNDARY, -usd, boundaries.RAN_PAST_MIDNIGHT, request)
        elif not cell.has_lines_without_id:
            text = "The file has no line for these requests. It may be filtered or made too early."
            cell.explain(Cause.NOT_BILLED, -usd, text, request)

    def _named(self, found: Brief) -> Request:
        return Request(self._slugs[found.tenant_id], found.req_id)
