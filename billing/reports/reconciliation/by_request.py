"""Matches the file's lines to our requests by id. Both wait on disk, so that memory stays flat."""

import sqlite3
from datetime import date
from decimal import Decimal
from itertools import chain, groupby
from operator import attrgetter
from tempfile import TemporaryFile
from typing import NamedTuple

from msgspec import Struct

from billing.ledger import store as ledger
from billing.ledger.rows import Basis
from billing.money import ZERO
from billing.reports.reconciliation import boundaries, prices
from billing.reports.reconciliation.cells import Cause, Cell, Request, Table
from billing.reports.reconciliation.ours import Brief, Ours, Progress, Stage
from billing.reports.reconciliation.piles import Piles

FILE_BYTES_A_PILE = 2**17  # so that a pile fits in a processor's cache
MAX_PILES = 1024

_ID = attrgetter("id")


class IdLine(Struct, frozen=True, array_like=True, gc=False):
    id: str
    part: int  # its number in the table
    usd: Decimal


class Billed(NamedTuple):
    """What the file says that one request cost."""

    cell: Cell
    usd: Decimal
    sure: bool  # the id is this request's alone, and no line is there twice


class Matcher:
    def __init__(self, table: Table, file_bytes: int) -> None:
        self._table, self._piles = table, min(file_bytes // FILE_BYTES_A_PILE + 1, MAX_PILES)
        self._file = TemporaryFile()  # noqa: SIM115 (see `close`)
        self._lines = Piles(self._file, self._piles, IdLine)
        self._mispriced: dict[Cell, tuple[Decimal, Brief]] = {}  # their cost with us, and the first of them
        self._slugs: dict[int, str] = {}
        self.rounds = False  # the file has been seen to round a request's cost
        self._db = sqlite3.connect("")  # an empty name is a file that is deleted when it is closed
        self._db.execute(
            "CREATE TABLE billed (tenant_id, req_id, day, model, usd, sure, PRIMARY KEY (tenant_id, req_id))"
        )

    def close(self) -> None:
        self._file.close()
        self._db.close()

    def add(self, id: str, part: int, usd: Decimal) -> None:
        self._lines.add(id, IdLine(id, part, usd))

    def match(self, ours: Ours, stage: Stage) -> bool:
        """Fill in our side, and explain each request that differs. Does nothing if no id is one of ours."""
        if not (lines := self._lines.size):
            return False
        self._slugs, requests, absent = ours.slugs, self._no_requests(), self._no_requests()
        for found in ours.briefs(stage("Reading the ledger", " rows", ours.size)):
            requests.add(found.id, found)
        progress = stage("Matching ids", " requests", requests.size)
        while requests.size:
            requests = self._match_once(requests, absent, progress)
        if self._lines.size == lines:
            return False
        self._explain_prices()
        for found in chain.from_iterable(absent):
            if found.cost_usd and not found.external:
                self._explain_absent(found, found.cost_usd)
        return True

    def billed(self, tenant_id: int, req_id: str) -> Billed | None:
        """For a request whose cost we do not know."""
        query = "SELECT day, model, usd, sure FROM billed WHERE tenant_id = ? AND req_id = ?"
        for day, model, usd, sure in self._db.execute(query, (tenant_id, req_id)):
            return Billed(self._table.own_cell(date.fromisoformat(day), model), Decimal(usd), bool(sure))
        return None

    def _no_requests(self) -> Piles[Brief]:
        return Piles(self._file, self._piles, Brief)

    def _match_once(self, requests: Piles[Brief], absent: Piles[Brief], progress: Progress) -> Piles[Brief]:
        """Returns the requests that have another id to try, and keeps the lines that are left."""
        lines, again = self._lines, self._no_requests()
        self._lines = Piles(self._file, self._piles, IdLine)
        for their_pile, our_pile in zip(lines, requests, strict=True):
            theirs, ours = sorted(their_pile, key=_ID), []
            known = set(map(_ID, theirs))
            for found in our_pile:
                if found.id in known:
                    ours.append(found)
                elif found.other_ids:
                    found.id, found.other_ids = found.other_ids[0], found.other_ids[1:]
                    again.add(found.id, found)
                else:
                    absent.add(found.id, found)
            matched, of_each = set(map(_ID, ours)), groupby(sorted(ours, key=_ID), _ID)
            for id, billed in groupby(theirs, _ID):
                if id in matched:
                    self._compare(list(next(of_each)[1]), list(billed))
                else:
                    for line in billed:
                        self._lines.add(id, line)
            progress(len(ours))
        return again

    def _compare(self, requests: list[Brief], lines: list[IdLine]) -> None:
        """Requests that share an id are compared together, under the first one's model."""
        table, first, billed_usd, cost_usd = self._table, requests[0], ZERO, ZERO
        cell = table.own_cell(table.parts[lines[0].part][0].day, first.model)
        for line in lines:
            (source, part), usd = table.parts[line.part], line.usd
            part.usd, part.lines, billed_usd = part.usd - usd, part.lines - 1, billed_usd + usd
            if source is not cell:
                source.file_usd, cell.file_usd = source.file_usd - usd, cell.file_usd + usd

        sure = len(requests) == 1
        if len(lines) > 1 and (twice := billed_usd - sum(line.usd for line in set(lines))):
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
