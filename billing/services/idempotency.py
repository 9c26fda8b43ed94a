"""Telling a repeat of a request from another request under the same key."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from billing import ids
from billing.money import plain


def fingerprint(**terms: Any) -> str:
    """The same for equal terms, in any order and however an amount or a time was spelled."""
    return ids.fingerprint(msgspec.json.encode(_canonical(terms), order="sorted"))


def _canonical(value: Any) -> Any:
    match value:
        case Decimal():
            return plain(value)
        case datetime():
            return value.astimezone(UTC)
        case dict():
            return {name: _canonical(part) for name, part in value.items()}
    return value
