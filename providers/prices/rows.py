"""One model's entry in a snapshot, and how time and an override change it."""

from datetime import UTC, datetime
from decimal import Context, Decimal

from msgspec import Struct

from providers import units as u
from providers.prices import fields

Prices = dict[str, Decimal]  # by the names in `fields`

_DERIVED = Context(prec=12)


def scaled(price: Decimal, new: Decimal, old: Decimal) -> Decimal:
    """A price moved in step with another that went from old to new."""
    return price if new == old or not old else _DERIVED.divide(price * new, old)


class Window(Struct, frozen=True, array_like=True):
    weekdays: list[int]  # Monday is 1
    from_minute: int
    to_minute: int


class Row(Struct, frozen=True, omit_defaults=True):
    prices: Prices
    scheduled: list[tuple[datetime, Prices]] = []  # announced changes, oldest first
    off_peak: Prices = {}
    off_peak_utc: list[Window] = []
    approximate: bool = False  # the provider bills by another unit than the one that is priced
    whole_megapixels: bool = False  # each image is rounded up to a multiple of 2^20 pixels

    def period(self, at: datetime) -> tuple[int, bool]:
        """How many announced changes have taken effect, and whether it is off-peak."""
        if not self.scheduled and not self.off_peak:
            return 0, False
        at = at.astimezone(UTC)
        minute = at.hour * 60 + at.minute
        return sum(start <= at for start, _ in self.scheduled), any(
            at.isoweekday() in window.weekdays and window.from_minute <= minute < window.to_minute
            for window in self.off_peak_utc
        )

    def prices_at(self, at: datetime) -> Prices:
        changes, off_peak = self.period(at)
        prices = dict(self.prices)
        for _, changed in self.scheduled[:changes]:
            prices |= changed
        return prices | self.off_peak if off_peak else prices


def overridden(listed: Prices, override: Prices) -> Prices:
    """An override on top of the table's prices.

    Token prices that it leaves out move in step with its input or output price, so a discount (or a zero)
    reaches cache reads, tiers and long context too. A price for the work by one measure replaces the others.
    """
    named = {field.unit for name in override if (field := fields.parse(name))}
    by_token = bool(named & fields.TOKEN_UNITS)
    by_measure = bool(named & {*fields.MEASURE_UNITS, u.REQUESTS})
    if named & {u.WEB_SEARCHES, u.GROUNDED_PROMPTS}:
        named |= {u.WEB_SEARCHES, u.GROUNDED_PROMPTS}
    plain = {unit: name for name, (unit, _) in fields.TOKENS.items()}

    kept = {}
    for name, price in listed.items():
        field = fields.parse(name)
        if field is None:
            kept[name] = price
        elif field.unit in fields.TOKEN_UNITS:
            if by_token or not by_measure:
                leaders = (plain[field.unit], plain[fields.count_of(field.unit)])
                leader = next((name for name in leaders if name in override and name in listed), None)
                kept[name] = scaled(price, override[leader], listed[leader]) if leader else price
        elif field.unit not in named and (fields.is_fee(field.unit) or not (by_token or by_measure)):
            kept[name] = price
    return kept | override
