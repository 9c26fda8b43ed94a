"""Figures as people read them. A tiny amount never reads as zero, and neither does an unknown one."""

from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal

from django.utils import timezone

UNKNOWN = "–"
MINUS = "−"

# A template gives "" for a variable that it cannot find.
Figure = Decimal | int | str | None


def credits(amount: Figure, places: int = 2) -> str:
    """Rounded to `places`, or to as many more as it takes to show two digits."""
    if amount is None or amount == "":
        return UNKNOWN
    amount = Decimal(amount)
    if amount:
        places = max(places, min(1 - amount.adjusted(), places_in(amount)))
    return _written(amount.quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP))


def exact(amount: Figure, places: int = 0) -> str:
    """Every digit, and at least `places`."""
    if amount is None or amount == "":
        return UNKNOWN
    return credits(amount, max(places, places_in(Decimal(amount))))


def signed(amount: Figure, places: int = 2) -> str:
    return ("+" if amount and Decimal(amount) > 0 else "") + credits(amount, places)


def usd(amount: Figure, places: int = 2) -> str:
    return _dollars(credits(amount, places))


def exact_usd(amount: Figure) -> str:
    return _dollars(exact(amount, 2))


def count(number: Figure) -> str:
    return exact(number)


def compact(number: Figure) -> str:
    """Three digits and a letter, such as 12.3K."""
    if number is None or number == "":
        return UNKNOWN
    rounded = Decimal(f"{Decimal(number):.3g}")
    for letter, power in (("T", 12), ("B", 9), ("M", 6), ("K", 3)):
        if rounded and rounded.adjusted() >= power:
            return exact(rounded.scaleb(-power)) + letter
    return exact(rounded)


def percent(part: Figure, whole: Figure = 1) -> str:
    if part is None or part == "" or not whole or not Decimal(whole):
        return UNKNOWN
    share = Decimal(part) * 100 / Decimal(whole)
    return "<0.1%" if 0 < share < Decimal("0.1") else _written(round(share, 1)) + "%"


def duration(milliseconds: float | timedelta | None) -> str:
    if isinstance(milliseconds, timedelta):
        milliseconds = milliseconds / timedelta(milliseconds=1)
    if not isinstance(milliseconds, int | float):
        return UNKNOWN
    seconds = max(milliseconds, 0) / 1000
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s"


def age(since: datetime | None) -> str:
    return duration(timezone.now() - since) if since else UNKNOWN


def day(at: datetime | None) -> str:
    if not at:
        return UNKNOWN
    local = timezone.localtime(at)
    return f"{local:%b} {local.day}, {local.year}"


def moment(at: datetime | None) -> str:
    """To the second, in the page's time zone. The year is left out of the last half year's."""
    if not at:
        return UNKNOWN
    local = timezone.localtime(at)
    year = "" if abs(timezone.now() - at) < timedelta(days=183) else f" {local.year},"
    return f"{local:%b} {local.day},{year} {local:%H:%M:%S}"


def words(name: object) -> str:
    """A name from the API as a label: provider_error reads Provider error."""
    text = str(name).replace("_", " ")
    return text[:1].upper() + text[1:]


def places_in(amount: Decimal) -> int:
    return -int(amount.normalize().as_tuple().exponent)


def _written(amount: Decimal) -> str:
    return f"{MINUS if amount < 0 else ''}{amount.copy_abs():,f}"


def _dollars(text: str) -> str:
    if text == UNKNOWN:
        return text
    return f"{MINUS}${text[1:]}" if text.startswith(MINUS) else f"${text}"
