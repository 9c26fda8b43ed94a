"""Dates and numbers as people and spreadsheets write them. What has two readings is never guessed."""

import re
import unicodedata
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from zoneinfo import ZoneInfo

from dateutil import parser

DATE_ORDERS = ("dmy", "mdy", "ymd")
DECIMAL_MARKS = {"point": ".", "comma": ","}
YEARS = range(2015, 2100)

_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_THREE_NUMBERS = re.compile(r"(\d{1,4})[-/. ]+(\d\d?)[-/. ]+(\d{4}|\d\d?)(?![\d:])[.,]?(.*)", re.DOTALL)
_COUNT = re.compile(r"(\d+)(?:[.,](\d+))?")
_DECORATION = re.compile(r"us\$|\$|usd|[\s'’]", re.IGNORECASE)
_PLAIN = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4})?")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d*)?")
_SWAPPED = str.maketrans(".,", ",.")


class Ambiguous(ValueError):
    """Says what the readings are. `option` names the field of `Options` that chooses among them."""

    def __init__(self, option: str, readings: dict[str, str]) -> None:
        first, *others = readings
        super().__init__(
            f"could be {' or '.join(readings.values())}. "
            f"Say which: {first} for the first, or {' or '.join(others)}."
        )
        self.option = option


def day_of(text: str, order: str, zone: ZoneInfo) -> date:
    """A time with no offset is taken to be in the zone already."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _moment(text, order)
    if moment.year not in YEARS:
        raise ValueError(f"is not in the years {YEARS[0]} to {YEARS[-1]}. Correct it.")
    return (moment.astimezone(zone) if moment.tzinfo else moment).date()


@lru_cache(maxsize=1024)
def date_readings(text: str) -> dict[str, date]:
    """The day that three numbers mean in each order that makes one. Only dashes may put a short year first."""
    found, readings = _THREE_NUMBERS.match(text), {}
    for order in DATE_ORDERS if found else ():
        assert found
        parts = dict(zip(order, found.groups(), strict=False))
        if (
            len(parts["d"]) > 2
            or len(parts["y"]) < 2
            or (order == "ymd" and len(parts["y"]) < 4 and "-" not in found[0][:3])
        ):
            continue
        try:
            day = date(int(parts["y"]) % 2000 + 2000, int(parts["m"]), int(parts["d"]))
        except ValueError:
            continue
        if day.year in YEARS:
            readings[order] = day
    return readings


def _moment(text: str, order: str) -> datetime:
    try:
        if count := _COUNT.fullmatch(text):
            return _counted(int(count[1]))
        if not (numbers := _THREE_NUMBERS.fullmatch(text)):
            return _in_words(text)
        day = _chosen(date_readings(text[: numbers.end(3)]), order)
        clock = _in_words(f"2000-01-01 {numbers[4].removeprefix('T')}")
        return datetime.combine(day, clock.timetz())
    except Ambiguous:
        raise
    except ValueError, OverflowError, OSError, LookupError:
        how = f" in the order {order}" if order and _THREE_NUMBERS.match(text) else ""
        raise ValueError(f"is not a day{how}. Write it like 2027-01-31.") from None


def _counted(number: int) -> datetime:
    """A spreadsheet's count of days, or Unix seconds or milliseconds."""
    if number < 100_000:
        return (_SPREADSHEET_EPOCH + timedelta(days=number)).replace(tzinfo=None)
    return datetime.fromtimestamp(number if number < 10**11 else number // 1000, UTC)


def _chosen(readings: dict[str, date], order: str) -> date:
    if order in readings:
        return readings[order]
    if order and list(readings) != ["ymd"]:
        raise LookupError
    if len(set(readings.values())) > 1:
        raise Ambiguous("date_order", {name: f"{day.day} {day:%B %Y}" for name, day in readings.items()})
    return list(readings.values())[0]  # noqa: RUF015


@lru_cache(maxsize=2**17)  # the seconds of a day
def _in_words(text: str) -> datetime:
    # The parser fills in what is missing, so only a whole date comes out the same from two defaults.
    one, other = (
        parser.parse(text[:100], default=datetime.fromisoformat(default), tzinfos=_offset)
        for default in ("2000-01-01", "2004-03-03")
    )
    if one != other:
        raise ValueError
    return one


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise ValueError  # an abbreviation such as CST names several zones
    return seconds


def number_of(text: str, mark: str) -> Decimal:
    if mark == "point" and _PLAIN.fullmatch(text):
        return Decimal(text)
    readings = number_readings(text)
    if mark in readings:
        return readings[mark]
    if mark or not readings:
        how = f" with a decimal {mark}, as the others are" if readings else " of US dollars"
        raise ValueError(
            f"is not a number{how}. Write it like {'1234,56' if mark == 'comma' else '1234.56'}."
        )
    if len(set(readings.values())) > 1:
        raise Ambiguous("decimal", {name: f"{number:f}" for name, number in readings.items()})
    return next(iter(readings.values()))


def number_readings(text: str) -> dict[str, Decimal]:
    """The number that the text means with each decimal mark that makes one."""
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", text)).replace("−", "-").removeprefix("+")
    if text in ("-", "–"):  # an accountant's zero
        text = "0"
    elif text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    return {
        mark: Decimal(spelled.replace(",", ""))
        for mark, spelled in (("point", text), ("comma", text.translate(_SWAPPED)))
        if _PLAIN.fullmatch(spelled) or _GROUPED.fullmatch(spelled)
    }


def order_shown(text: str) -> str:
    """The one order in which the text is a day, if there is just one."""
    numbers = _THREE_NUMBERS.match(text)
    return _only(date_readings(text[: numbers.end(3)])) if numbers else ""


def mark_shown(text: str) -> str:
    return _only(number_readings(text))


def _only(readings: dict[str, date] | dict[str, Decimal]) -> str:
    return next(iter(readings)) if len(readings) == 1 else ""
