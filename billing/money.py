"""Exact money: US dollars to 12 places and credits to 9."""

import decimal
from decimal import ROUND_UP, Decimal
from typing import Any

from django.db.models import DecimalField

USD = Decimal("1e-12")
CREDIT = Decimal("1e-9")
ZERO = Decimal(0)
MAX_AMOUNT = Decimal(10**12)  # the most that anyone may type as one sum, in either unit

# The default of 28 digits would round a large product without a word. New threads copy this context.
decimal.DefaultContext.prec = decimal.getcontext().prec = 60


def to_credits(usd: Decimal, credits_per_usd: Decimal) -> Decimal:
    # Round up, once, so that a tiny request is never free.
    return (usd * credits_per_usd).quantize(CREDIT, ROUND_UP)


def round_usd(usd: Decimal) -> Decimal:
    return usd.quantize(USD, ROUND_UP)


def plain(amount: Decimal) -> str:
    """An amount as it is written in JSON and messages: no exponent and no trailing zeros."""
    if not amount:
        return "0"
    text = str(amount)
    if "E" in text:
        text = format(amount, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def credits_field(**options: Any) -> Any:
    return DecimalField(max_digits=40, decimal_places=9, **options)


def usd_field(**options: Any) -> Any:
    return DecimalField(max_digits=40, decimal_places=12, **options)
