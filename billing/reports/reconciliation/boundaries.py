"""Spend that the file has on one day and Tollbook, which goes by when a request started, on another."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from billing.money import ZERO
from billing.reports.reconciliation.cells import Cause, Cell, Request, Table

DAY = timedelta(days=1)
OFFSETS = sorted(range(-12, 15), key=abs)  # hours east of UTC
CELLS_TO_SHOW_A_ZONE = 3

DATED_OTHERWISE = "The file dates these requests on another day than the one on which they started."
RAN_PAST_MIDNIGHT = "Requests that ran past midnight are billed on the day that they ended."
_CANCELS_OUT = "The day beside this one differs by the same amount, the other way."


def move(source: Cell, target: Cell, usd: Decimal, text: str, request: Request | None = None) -> None:
    source.explain(Cause.DAY_BOUNDARY, -usd, text, request)
    target.explain(Cause.DAY_BOUNDARY, usd, text, request)


class Boundaries:
    """Our cost by the hour, and by the days that its requests ran across."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._hours: dict[tuple[datetime, str], Decimal] = defaultdict(Decimal)
        self._crossings: dict[tuple[Cell, date], Decimal] = defaultdict(Decimal)
        self._passed_on: dict[Cell, Decimal] = defaultdict(Decimal)

    def add(self, cell: Cell, hour: datetime, end_day: date, usd: Decimal) -> None:
        self._hours[hour, cell.key] += usd
        if end_day != cell.day:
            self._crossings[cell, end_day] += usd
            self._passed_on[cell] += usd

    def explain(self) -> None:
        if not self._by_time_zone():
            self._by_ending()
            self._by_neighbours()

    def _by_time_zone(self) -> bool:
        cells = list(self._table)

        def fitting(shifts: dict[Cell, Decimal]) -> int:
            return sum(self._fits(cell, cell.left - shifts.get(cell, ZERO)) for cell in cells)

        needed = max(fitting({}) + CELLS_TO_SHOW_A_ZONE, len(cells) // 2)
        if needed > len(cells):
            return False
        offset = max(OFFSETS, key=lambda offset: fitting(self._shifts(cells, offset)))
        if fitting(shifts := self._shifts(cells, offset)) < needed:
            return False
        text = (
            f"The file's days seem to begin at midnight in UTC{offset:+}. Compare again with its time zone."
        )
        for cell, usd in shifts.items():
            if abs(usd) > self._table.slack(ZERO):
                cell.explain(Cause.DAY_BOUNDARY, usd, text)
        return True

    def _shifts(self, cells: list[Cell], offset: int) -> dict[Cell, Decimal]:
        days: dict[tuple[date, str], Decimal] = defaultdict(Decimal)
        for (hour, key), usd in self._hours.items():
            days[(hour.astimezone(UTC) + timedelta(hours=offset)).date(), key] += usd
        return {cell: days[cell.day, cell.key] - cell.our_usd for cell in cells}

    def _by_ending(self) -> None:
        table = self._table
        for (source, end_day), usd in sorted(self._crossings.items(), key=lambda pair: pair[0][0].day):
            target = table.cell(end_day, source.model)
            # What the source day takes in from the day before has been moved already, and the target's has not.
            lacks_it = source.left + usd <= source.most_in_doubt + table.slack_of(source)
            has_it = target.left + self._passed_on[target] - usd >= -table.slack_of(target)
            if (lacks_it or not table.covers(source.day)) and (has_it or not table.covers(end_day)):
                seen = [cell for cell in (source, target) if table.covers(cell.day)]
                if not all(self._fits(cell, cell.left) for cell in seen):
                    move(source, target, usd, RAN_PAST_MIDNIGHT)

    def _by_neighbours(self) -> None:
        table = self._table
        for cell in table:
            for day in (cell.day + DAY, cell.day - DAY):
                other, short_usd = table.cells.get((day, cell.key)), -cell.left
                if not other or not table.covers(day) or short_usd <= table.slack_of(cell):
                    continue
                if not self._fits(other, other.left) and self._fits(other, other.left - short_usd, cell):
                    move(cell, other, short_usd, _CANCELS_OUT)

    def _fits(self, cell: Cell, left: Decimal, *others: Cell) -> bool:
        """Whether rounding and the requests in doubt could account for that much."""
        slack = sum(map(self._table.slack_of, (cell, *others)), ZERO)
        return -slack <= left <= cell.most_in_doubt + slack
