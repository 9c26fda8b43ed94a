"""The replies of OpenAI's and Anthropic's cost APIs: one page, a list of pages, or pages one after another."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, TextIO

import msgspec
from msgspec import Struct

from billing.reports.reconciliation.invoice import (
    CENT,
    Invoice,
    Label,
    Line,
    check_currency,
    tokens_in,
    unreadable,
)
from billing.reports.reconciliation.spelling import YEARS

MAX_CHARACTERS = 32 * 2**20

_BLANK = re.compile(r"\s*")


class _Money(Struct):
    value: Decimal | None = None
    currency: str | None = None


class _Result(Struct):
    amount: _Money | str | None  # OpenAI's is in dollars, and Anthropic's is a string of cents
    currency: str | None = None
    model: str | None = None
    line_item: str | None = None
    cost_type: str | None = None
    token_type: str | None = None
    quantity: Decimal | None = None
    quantity_unit: str | None = None


class _Bucket(Struct):
    results: list[_Result]
    start_time: int | None = None
    starting_at: datetime | None = None


class _Page(Struct):
    data: list[_Bucket]


class CostReport(Invoice):
    def __init__(self, text: TextIO) -> None:
        content = text.read(MAX_CHARACTERS + 1)
        if len(content) > MAX_CHARACTERS:
            raise unreadable(f"JSON is read up to {MAX_CHARACTERS >> 20} MiB. Give a shorter period, or CSV.")
        try:
            pages = msgspec.convert(list(_pages(content)), list[_Page])
        except (ValueError, ArithmeticError, RecursionError, msgspec.ValidationError) as error:
            raise unreadable(
                f"This is not a reply of OpenAI's or Anthropic's cost API: {str(error)[:200]}. "
                "Save the reply as it came."
            ) from None
        self._buckets = [bucket for page in pages for bucket in page.data]
        by_anthropic = any(bucket.starting_at for bucket in self._buckets)
        self.provider = "anthropic" if by_anthropic else "openai"
        self.format = "Anthropic cost API" if by_anthropic else "OpenAI cost API"

    def lines(self) -> Iterator[Line]:
        seen = set()
        for number, bucket in enumerate(self._buckets, 1):
            start = bucket.starting_at or bucket.start_time
            if (day := _day(start)) is None:
                raise unreadable(f"Bucket {number} has no usable start time. Save the reply as it came.")
            if start in seen:
                raise unreadable(f"The bucket of {day} is there twice. Give each page once.")
            seen.add(start)
            yield Line(day, Label(), None)
            for result in bucket.results:
                try:
                    yield self._line(day, result)
                except ValueError as error:
                    raise unreadable(f"An amount of {day} {error}") from None

    def _line(self, day: date, result: _Result) -> Line:
        money = result.amount or _Money()
        if isinstance(money, str):
            try:
                money = _Money(Decimal(money) * CENT, result.currency)
            except ArithmeticError:
                raise ValueError("is not a number of cents. Save the reply as it came.") from None
        check_currency(money.currency or "")
        label = Label(result.model or "", result.line_item or result.cost_type or "", result.token_type or "")
        usd = None if money.value is None else self.dollars(money.value)
        return Line(day, label, usd, tokens_in(result.quantity, result.quantity_unit))


def _pages(content: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(parse_float=Decimal), 0
    while (position := _BLANK.match(content, position).end()) < len(content):  # type: ignore[union-attr]
        value, position = decoder.raw_decode(content, position)
        yield from value if isinstance(value, list) else [value]


def _day(start: datetime | int | None) -> date | None:
    try:
        moment = start if isinstance(start, datetime) else datetime.fromtimestamp(start or 0, UTC)
    except ValueError, OverflowError, OSError:
        return None
    return moment.astimezone(UTC).date() if moment.year in YEARS else None
