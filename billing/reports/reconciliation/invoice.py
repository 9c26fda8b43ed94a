"""A provider's file as lines of a day, a label and US dollars, whatever its format."""

from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from django.core.exceptions import ValidationError
from msgspec import Struct

from billing.money import MAX_AMOUNT, USD

CENT = Decimal("0.01")
FINEST_STEP = Decimal("1e-9")  # past this, digits are a float's noise


class Options(Struct, frozen=True, kw_only=True):
    """What a file may not say about itself."""

    date_order: str = ""  # dmy, mdy or ymd
    decimal: str = ""  # point or comma
    time_zone: str = "UTC"  # where its days begin
    complete: bool = False  # its last day was over, and billed in full, when it was made


class Label(NamedTuple):
    """What a line is for, in the file's own words."""

    model: str = ""
    item: str = ""  # such as "batch api | gpt-4o, input"
    token_type: str = ""


class Line(Struct, gc=False):
    day: date
    label: Label
    usd: Decimal | None  # None for a day that is listed with no spend
    tokens: Decimal | None = None
    request_id: str = ""


class Invoice:
    format = "CSV"
    provider = ""  # whose export it is, where its shape tells
    has_ids = False
    step = CENT  # the last place that any amount so far has needed

    def lines(self) -> Iterator[Line]:
        raise NotImplementedError

    def dollars(self, amount: Decimal) -> Decimal:
        if not amount.is_finite() or amount.copy_abs() > MAX_AMOUNT:
            raise ValueError("is not a sum that a provider would bill. Correct it.")
        usd = amount.quantize(USD)
        # Trailing zeros do not count, since a spreadsheet adds and drops them.
        while usd % self.step and self.step > FINEST_STEP:
            self.step /= 10
        return usd


def unreadable(message: str) -> ValidationError:
    return ValidationError({"file": message})


def tokens_in(quantity: Decimal | None, unit: str | None) -> Decimal | None:
    size = {"": 1, "tokens": 1, "1000_tokens": 1000}.get((unit or "").strip().lower())
    if size and quantity is not None and quantity.is_finite() and 0 <= quantity < MAX_AMOUNT:
        return (quantity * size).to_integral_value()
    return None


def check_currency(currency: str) -> None:
    if currency.strip().lower() not in ("usd", "$", "us$", ""):
        raise ValueError("is not USD, and costs are kept in US dollars. Export the file in dollars.")
