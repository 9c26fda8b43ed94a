"""Usage objects as providers send them: with fields that we have never seen, and numbers that cannot be."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, ValidationError, convert, inspect

from providers.adapters.replies import decode, decoder_for, note
from providers.usage import Reading

MAX_COUNT = 10**10
MAX_UNKNOWN_FIELDS = 20

Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)] | None
Ignored = Raw  # a field that we know, and that costs nothing
ABSENT = Raw(b"null")

_ANY = decoder_for(dict[str, Any])


class Counts(Struct, forbid_unknown_fields=True, gc=False):
    """The base of every usage object. What it does not declare is flagged to the operator."""


class CountsDecoder[C: Counts]:
    def __init__(self, kind: type[C], path: str = "usage") -> None:
        self._kind, self._path = kind, path
        self._strict = decoder_for(kind)
        self._shape = inspect.type_info(kind)

    def __call__(self, raw: Raw, reading: Reading) -> C | None:
        if raw == ABSENT:
            return None
        try:
            return self._strict.decode(raw)
        except ValueError, ArithmeticError, RecursionError:
            loose = decode(raw, _ANY)
        try:
            return convert(_salvage(loose, self._shape, self._path, reading), self._kind)
        except ValidationError, RecursionError:
            return None


def _salvage(value: Any, shape: inspect.Type, path: str, reading: Reading) -> Any:
    """What fits the shape. Anything else is dropped, and reported."""
    if isinstance(shape, inspect.UnionType):  # every union here is `X | None`
        shape = shape.types[0]
    if value is None or isinstance(shape, inspect.AnyType):
        return value
    match shape, value:
        case inspect.StructType(fields=fields), dict():
            shapes = {field.encode_name: field.type for field in fields}
            for name in sorted(value.keys() - shapes.keys()):
                if _may_be_billable(value[name]):
                    flag(reading, f"{path}.{name}")
            return {
                name: _salvage(value[name], inner, f"{path}.{name}", reading)
                for name, inner in shapes.items()
                if name in value and not isinstance(inner, inspect.RawType)
            }
        case inspect.ListType(item_type=inner), list():
            return [kept for item in value if (kept := _salvage(item, inner, path, reading)) is not None]
        case inspect.IntType(), _ if (count := amount(value)) is not None and count == int(count):
            return int(count)
        case (inspect.StrType(), str()) | (inspect.BoolType(), bool()):
            return value
    note(reading, f"{path} was unreadable")
    return None


def _may_be_billable(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_may_be_billable, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | Decimal) and not isinstance(value, bool) and value != 0


def flag(reading: Reading, field: str) -> None:
    if field[:100] not in reading.unknown_fields and len(reading.unknown_fields) < MAX_UNKNOWN_FIELDS:
        reading.unknown_fields.append(field[:100])


def amount(value: Any, most: int = MAX_COUNT) -> Decimal | None:
    """A number that a provider reported, unless it is negative or absurd."""
    if type(value) not in (int, Decimal, str):
        return None
    try:
        number = Decimal(value)
        return number if 0 <= number <= most and number.adjusted() > -100 else None
    except ArithmeticError:
        return None


def units_of(quantities: Mapping[str, int | None]) -> dict[str, Decimal]:
    return {unit: Decimal(quantity) for unit, quantity in quantities.items() if quantity}


def shares_of(whole: int, shares: dict[str, int | None], reading: Reading) -> dict[str, Decimal]:
    """Parts of a count that have their own price, cut down where they add up to more than it."""
    units = {}
    for unit, share in shares.items():
        if share and share > whole:
            note(reading, f"counts disagreed: {share} {unit} of {whole}")
        if share and whole:
            units[unit] = Decimal(min(share, whole))
            whole -= min(share, whole)
    return units


def uncached(prompt: int, read: int, written: int, reading: Reading) -> int:
    """The rest of a prompt whose count includes its cache reads and writes."""
    if read + written <= prompt:
        return prompt - read - written
    note(reading, f"counts disagreed: {read} cache reads and {written} writes in a prompt of {prompt}")
    # Either the same tokens were written and then read, or the prompt's count leaves the cache out.
    return prompt - max(read, written) if max(read, written) <= prompt else prompt
