"""The comparison's table: one cell for each day and model, with both sides and what explains their difference."""

from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from enum import StrEnum

from msgspec import Struct

from billing.money import ZERO, plain
from billing.reports.reconciliation.invoice import Label, Line, unreadable
from billing.reports.reconciliation.names import (
    ALL_MODELS,
    NO_MODEL,
    TOOLS,
    model_and_unit,
    model_key,
    token_unit,
)
from billing.text import clean
from providers.prices import undated
from providers.prices.fields import TOKEN_UNITS

MAX_DAYS = 400
MAX_PARTS = 100_000  # a day's lines with one label are one part
MAX_EXAMPLES = 3
FLOAT_ERROR = Decimal("1e-9")  # of a sum that a spreadsheet has kept to ten digits


class Cause(StrEnum):
    PENDING_JOBS = "pending_jobs"
    FLOORS = "floors"
    UNPRICED_ROWS = "unpriced_rows"
    PRICE = "price"
    DAY_BOUNDARY = "day_boundary"
    BYPASSED = "bypassed"
    EXTERNAL = "external"
    NOT_BILLED = "not_billed"
    REPEATED = "repeated"
    ROUNDING = "rounding"


class ImpliedPrice(Struct, frozen=True):
    unit: str
    per: int
    our_usd: Decimal | None
    implied_usd: Decimal


class Request(Struct, frozen=True):
    tenant: str
    req_id: str


class Explanation(Struct):
    cause: Cause
    usd: Decimal = ZERO  # its share of the file's amount less ours
    text: str = ""
    count: int = 0  # of the requests or lines behind it, where those are known
    requests: list[Request] = []  # the first few
    implied_prices: list[ImpliedPrice] = []


class Part(Struct):
    """The lines of one label, or our items of one unit."""

    unit: str
    usd: Decimal = ZERO
    quantity: Decimal = ZERO
    counted: bool = True  # every line gave its quantity
    lines: int = 0
    unit_prices: set[Decimal] = set()


class Doubt(Struct):
    """Requests whose cost is not known."""

    count: int = 0
    likely_usd: Decimal = ZERO
    most_usd: Decimal = ZERO
    requests: list[Request] = []
    tokens: dict[str, int] = {}


class Cell(Struct, eq=False):
    day: date
    key: str
    model: str
    file_usd: Decimal = ZERO
    our_usd: Decimal = ZERO
    external_usd: Decimal = ZERO  # metered over REST at this provider, under no upstream
    has_lines_without_id: bool = False
    # These three leave out whatever was matched by id.
    billed: list[Part] = []
    booked: dict[str, Part] = {}
    doubts: dict[Cause, Doubt] = {}
    explanations: dict[Cause, Explanation] = {}

    @property
    def left(self) -> Decimal:
        """What is not explained yet."""
        return self.file_usd - self.our_usd - sum(found.usd for found in self.explanations.values())

    @property
    def most_in_doubt(self) -> Decimal:
        return sum((doubt.most_usd for doubt in self.doubts.values()), ZERO)

    def explain(self, cause: Cause, usd: Decimal, text: str, request: Request | None = None) -> Explanation:
        found = self.explanations.get(cause) or self.explanations.setdefault(cause, Explanation(cause))
        found.usd += usd
        found.text = found.text or text
        if request:
            count_in(found, request)
        return found

    def book(self, unit: str, quantity: Decimal, unit_usd: Decimal) -> None:
        """Note one of our items."""
        unit = token_unit(unit) if unit in TOKEN_UNITS else unit
        part = self.booked.setdefault(unit, Part(unit))
        part.usd += quantity * unit_usd
        part.quantity += quantity
        part.unit_prices.add(unit_usd)

    def billed_for(self, unit: str) -> Part:
        whole = Part(unit)
        for part in self.billed:
            if part.unit == unit:
                whole.usd, whole.quantity = whole.usd + part.usd, whole.quantity + part.quantity
                whole.lines, whole.counted = whole.lines + part.lines, whole.counted and part.counted
        return whole


class Table:
    def __init__(self) -> None:
        self.cells: dict[tuple[date, str], Cell] = {}
        self.first, self.last = date.max, date.min
        self.step = ZERO  # the last place that the file's amounts have
        self.names_no_model = False  # then each day has one cell
        self.named: set[str] = set()  # the keys of the file's models
        self.lines = 0
        self.parts: list[tuple[Cell, Part]] = []
        self._numbers: dict[tuple[date, Label], int] = {}
        self.today = self._whole_until = date.min

    def __iter__(self) -> Iterator[Cell]:
        """The cells of the file's days, in order."""
        return (self.cells[at] for at in sorted(self.cells) if self.covers(at[0]))

    def covers(self, day: date) -> bool:
        return self.first <= day <= self.last

    def reach(self, day: date) -> None:
        self.first, self.last = min(self.first, day), max(self.last, day)
        if (self.last - self.first).days >= MAX_DAYS:
            raise unreadable(f"The file runs from {self.first} to {self.last}. Give at most {MAX_DAYS} days.")

    def finish(self, step: Decimal, today: date, complete: bool) -> None:
        """The file has been read."""
        self.step, self.today, self.named = step, today, {key for _, key in self.cells}
        self._whole_until = self.last if complete else min(self.last, today) - timedelta(days=1)
        if self.named <= {model_key(NO_MODEL)}:
            self.names_no_model, self.named = True, {key := model_key(ALL_MODELS)}
            self.cells = {(cell.day, key): cell for cell in self.cells.values()}
            for cell in self.cells.values():
                cell.key, cell.model = key, ALL_MODELS

    def is_whole(self, day: date) -> bool:
        """Whether the file can be taken to hold all of the day's spend."""
        return day <= self._whole_until

    def cell_of_item(self, day: date, model: str, unit: str) -> Cell:
        return self.cell(day, TOOLS[unit] if TOOLS.get(unit) in self.named else model)

    def cell(self, day: date, model: str) -> Cell:
        return self.own_cell(day, ALL_MODELS if self.names_no_model else model)

    def own_cell(self, day: date, model: str) -> Cell:
        key = model_key(model or NO_MODEL)
        if (cell := self.cells.get((day, key))) is None:
            cell = self.cells[day, key] = Cell(day, key, clean(undated(model or NO_MODEL)))
        return cell

    def add(self, line: Line, usd: Decimal) -> int:
        """Returns the number of the line's part."""
        if (number := self._numbers.get((line.day, line.label))) is None:
            number = self._numbers[line.day, line.label] = self._new_part(line.day, line.label)
        cell, part = self.parts[number]
        self.lines += 1
        cell.file_usd += usd
        part.usd += usd
        part.lines += 1
        if not line.request_id:
            cell.has_lines_without_id = True
        if line.tokens is None:
            part.counted = False
        else:
            part.quantity += line.tokens
        return number

    def _new_part(self, day: date, label: Label) -> int:
        if len(self.parts) >= MAX_PARTS:
            raise unreadable(
                f"The file has over {MAX_PARTS:,} pairs of a day and a line item. Give a shorter period."
            )
        self.reach(day)
        model, unit = model_and_unit(label)
        cell, part = self.cell(day, model), Part(unit)
        cell.billed.append(part)
        self.parts.append((cell, part))
        return len(self.parts) - 1

    def slack(self, usd: Decimal, lines: int = 1) -> Decimal:
        """How far rounding alone can take a sum of lines."""
        return self.step / 2 * max(lines, 1) + abs(usd) * FLOAT_ERROR

    def slack_of(self, cell: Cell) -> Decimal:
        return self.slack(cell.file_usd, sum(part.lines for part in cell.billed))


def count_in(group: Explanation | Doubt, request: Request) -> None:
    group.count += 1
    if len(group.requests) < MAX_EXAMPLES:
        group.requests.append(request)


def dollars(usd: Decimal) -> str:
    """For a sentence: six digits, and at least the cents."""
    whole, _, places = plain(round(usd, max(2, 5 - usd.adjusted()))).partition(".")
    return f"${whole}.{places:0<2}"
