"""Calendar periods in a tenant's time zone. Weeks start on Monday."""

from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo


def bounds(period: str, time_zone: str, moment: datetime) -> tuple[datetime, datetime]:
    """The start and the end of the day, week or month that holds a moment."""
    return _bounds(period, time_zone, moment.astimezone(ZoneInfo(time_zone)).date())


@lru_cache(maxsize=4096)
def _bounds(period: str, time_zone: str, day: date) -> tuple[datetime, datetime]:
    if period == "day":
        first, after = day, day + timedelta(days=1)
    elif period == "week":
        first = day - timedelta(days=day.weekday())
        after = first + timedelta(days=7)
    else:
        first = day.replace(day=1)
        after = (first + timedelta(days=31)).replace(day=1)
    start, end = (datetime.combine(d, time(), ZoneInfo(time_zone)).astimezone(UTC) for d in (first, after))
    return start, end
