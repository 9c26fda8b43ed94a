"""CSV files: the consoles' cost exports, and any table with a date, a model and an amount."""

import csv
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import lru_cache, partial
from itertools import islice
from operator import itemgetter
from typing import TextIO
from zoneinfo import ZoneInfo

from django.core.exceptions import ValidationError

from billing.money import ZERO
from billing.reports.reconciliation import spelling
from billing.reports.reconciliation.invoice import (
    CENT,
    Invoice,
    Label,
    Line,
    Options,
    check_currency,
    tokens_in,
    unreadable,
)

HEADER_WITHIN = 50  # lines
MAX_LINE = 100_000  # characters
SEPARATORS = ",;\t|"
# Each column's headings, as `_heading` spells them. One in an earlier group wins; two in one group are refused.
HEADINGS = {
    "date": (
        "starttimeiso usagedateutc",  # a spreadsheet rounds the Unix time beside it
        "date dateutc day usagedate usageday",
        "starttime startingat startedat startdate usagestartdate chargeperiodstart",
        "timestamp timestamputc datetime createdat created time billingdate invoicedate",
    ),
    "amount": (
        "amountvalue amountusd costusd usd totalusd totalcostusd spendusd amountcents costcents",
        "amount cost spend totalcost billedcost billedamount totalamount",
        "total charge",
    ),
    "model": ("model", "modelid modelname modelversion"),
    "item": ("lineitem", "costtype"),
    "token_type": ("tokentype",),
    "quantity": ("quantity",),
    "quantity_unit": ("quantityunit",),
    "currency": ("currency amountcurrency billingcurrency",),
    "request_id": (
        "requestid providerrequestid xrequestid",
        "reqid",
        "jobid batchid predictionid generationid taskid responseid",
        "id",
    ),
}
EXPORTS = {"amountvalue": ("OpenAI cost CSV", "openai"), "usagedateutc": ("Anthropic cost CSV", "anthropic")}

_TOTAL = re.compile(r"(?:(?:grand|sub)[- ]?)?totals?\b|sum\b|.* total$", re.IGNORECASE)


class Sheet(Invoice):
    def __init__(self, text: TextIO, options: Options) -> None:
        self._text, self._options = text, options
        self._separator, self._header_row, self._header = self._find_header()
        headings = [_heading(name) for name in self._header]
        self._columns = {role: self._column(headings, role) for role in HEADINGS}
        self._in_cents = headings[self._columns["amount"]].endswith("cents")
        self.has_ids = self._columns["request_id"] >= 0
        self.format, self.provider = next(
            (EXPORTS[name] for name in headings if name in EXPORTS), ("CSV", "")
        )

    def lines(self) -> Iterator[Line]:
        options = self._options
        order = options.date_order or self._shown("date", spelling.order_shown)
        mark = options.decimal or self._shown("amount", spelling.mark_shown)
        if (
            not mark
            and self._separator == ","
            and not self._shown("amount", lambda text: "," * ("," in text))
        ):
            mark = "point"  # where commas separate and no amount has one, 1.234 is no thousand
        day_of = lru_cache(1024)(partial(spelling.day_of, order=order, zone=ZoneInfo(options.time_zone)))
        label_of, width, total = lru_cache(4096)(_label), len(self._header), ZERO
        fields = itemgetter(*(self._columns[role] for role in HEADINGS))

        for number, cells in self._rows():
            if len(cells) != width:
                cells = self._fitted(number, cells)
            cells.append("")  # what a missing column reads as
            when, amount, model, item, token_type, quantity, unit, currency, request_id = fields(cells)
            when, amount, label = when.strip(), amount.strip(), label_of(model, item, token_type)
            role = "date"
            try:
                day = day_of(when)
                if label is None:
                    continue
                role = "amount"
                if not amount and not any(label):
                    yield Line(day, label, None)
                    continue
                usd = spelling.number_of(amount, mark)
                usd = self.dollars(usd * CENT if self._in_cents else usd)
                role = "currency"
                if currency:
                    check_currency(currency)
            except ValueError as error:
                if role == "date" and self._is_no_line(cells, total):
                    continue
                raise self._fault(number, cells, role, error) from None
            total += usd
            yield Line(
                day, label, usd, _tokens(quantity, unit, mark) if quantity else None, request_id.strip()
            )

    def _read(self, separator: str) -> Iterator[list[str]]:
        self._text.seek(0)
        return csv.reader(self._text_lines(), delimiter=separator, skipinitialspace=True, strict=True)

    def _text_lines(self) -> Iterator[str]:
        while line := self._text.readline(MAX_LINE):
            if len(line) == MAX_LINE:
                raise csv.Error(f"a line is longer than {MAX_LINE:,} characters")
            yield line

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Those below the header, numbered as a spreadsheet would."""
        number = self._header_row
        try:
            for number, cells in islice(enumerate(self._read(self._separator), 1), self._header_row, None):
                yield number, cells
        except csv.Error as error:
            raise unreadable(f"Row {number + 1} is not CSV: {error}. Look for an unclosed quote.") from None

    def _find_header(self) -> tuple[str, int, list[str]]:
        closest: list[str] = []
        for separator in SEPARATORS:
            try:
                for number, cells in enumerate(islice(self._read(separator), HEADER_WITHIN), 1):
                    headings = set(map(_heading, cells))
                    has = [role for role in HEADINGS if headings & set(" ".join(HEADINGS[role]).split())]
                    if has[:2] == ["date", "amount"]:
                        return separator, number, cells
                    closest = max(closest, has, key=len)
            except csv.Error:
                continue
        missing = " or ".join(role for role in ("date", "amount") if role not in closest)
        raise unreadable(
            f"None of the first {HEADER_WITHIN} rows is a header with a column for the {missing}. Give a cost "
            "export (not a usage one), or a CSV in UTF-8 with the columns date, model and amount, in US dollars."
        )

    def _column(self, headings: list[str], role: str) -> int:
        for group in HEADINGS[role]:
            found = [position for position, name in enumerate(headings) if name in group.split()]
            if len(found) > 1:
                both = " and ".join(f"{_letters(at)} ({self._header[at].strip()[:40]!r})" for at in found[:2])
                raise unreadable(f"Columns {both} could each be the {role}. Rename the one that is not.")
            if found:
                return found[0]
        return -1

    def _shown(self, role: str, shown_by: Callable[[str], str]) -> str:
        """How the column is spelled, by its first cell that has only one reading."""
        at = self._columns[role]
        cells = (row[at].strip() for _, row in self._rows() if at < len(row))
        return next(filter(None, map(shown_by, cells)), "")

    def _fitted(self, number: int, cells: list[str]) -> list[str]:
        width = len(self._header)
        if any(cell.strip() for cell in cells[width:]) and self._has_figure(cells):
            raise unreadable(
                f"Row {number} has {len(cells)} cells and the header has {width}. "
                f"Put quotes around any value that has {self._separator!r} in it."
            )
        return (cells + [""] * width)[:width]

    def _has_figure(self, cells: list[str]) -> bool:
        return any(map(str.isdigit, cells[self._columns["amount"]]))

    def _is_no_line(self, cells: list[str], total: Decimal) -> bool:
        """Whether a row without a date is empty, a note, the header again or a total."""
        if not self._has_figure(cells):
            return True
        when = cells[self._columns["date"]].strip()
        labels = [when] if any(map(str.isdigit, when)) else cells
        if any(_TOTAL.match(cell.strip()) for cell in labels):
            return True
        filled = [cell for cell in cells if cell.strip()]
        sums = {total / CENT if self._in_cents else total}
        return len(filled) == 1 and bool(sums & {*spelling.number_readings(filled[0]).values()})

    def _fault(self, number: int, cells: list[str], role: str, error: ValueError) -> ValidationError:
        at = self._columns[role]
        cell = f"Cell {_letters(at)}{number} (row {number}, {self._header[at].strip()[:40]!r})"
        if not (text := cells[at].strip()):
            return unreadable(f"{cell} is empty. Fill it in, or remove the row.")
        option = error.option if isinstance(error, spelling.Ambiguous) else "file"
        return ValidationError({option: f"{cell}: {text[:60]!r} {error}"})


def _heading(name: str) -> str:
    """`Amount ($)`, `amount_usd` and `Amount in USD` are one heading. Another currency's, or UTF-16's, is none."""
    return re.sub(r"\bin\b|[^a-z0-9€£¥\0]", "", re.sub(r"(?:us)?\$", "usd", name.lower()))


def _label(model: str, item: str, token_type: str) -> Label | None:
    """None for a day's subtotal."""
    words = [" ".join(text.split()) for text in (model, item, token_type)]
    return None if _TOTAL.match(words[0]) else Label(*("" if text == "--" else text for text in words))


def _tokens(quantity: str, unit: str, mark: str) -> Decimal | None:
    """It only sharpens an explanation, so one that cannot be read is left out."""
    try:
        return tokens_in(spelling.number_of(quantity, mark), unit)
    except ValueError:
        return None


def _letters(position: int) -> str:
    rest, last = divmod(position, 26)
    return (_letters(rest - 1) if rest else "") + chr(ord("A") + last)
