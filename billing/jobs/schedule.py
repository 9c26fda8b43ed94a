"""When a job is polled."""

import zlib
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

POLL_SECONDS = 30
MAX_PAUSE_SECONDS = 24 * 3600  # after this long, a refusal uses an attempt like any other failure
MAX_RETRY_AFTER_SECONDS = 3600


class Schedule(Struct, frozen=True):
    initial_seconds: float = 2
    max_seconds: float = 60
    max_attempts: float = 60
    max_concurrent: float = 4

    def wait_seconds(self, req_id: str, attempts: int) -> float:
        """From the end of the previous poll to the start of the next, once so many attempts are used."""
        if not attempts:
            return self.initial_seconds
        return min(self.initial_seconds * 2 ** min(attempts, 64), self.max_seconds) * spread(req_id)

    def pause_seconds(self, refused_seconds: float, retry_after_seconds: float | None) -> float:
        """As long as the provider asks. If it does not say, as long again as it has been refusing."""
        if retry_after_seconds:
            return min(retry_after_seconds, MAX_RETRY_AFTER_SECONDS)
        return min(max(refused_seconds, self.initial_seconds), self.max_seconds)


# At least 31 hours. Its longest wait is well under the hour for which a batch's results are sure to be kept.
SLOW = Schedule(initial_seconds=30, max_seconds=300, max_attempts=480)


def schedule_for(settings: Mapping[str, float], *, slow: bool = False) -> Schedule:
    """The defaults, under an upstream's own `poll` settings."""
    chosen = {name: value for name in Schedule.__struct_fields__ if (value := settings.get(name))}
    schedule = replace(SLOW if slow else Schedule(), **chosen)
    if "initial_seconds" not in chosen:
        return replace(schedule, initial_seconds=min(schedule.initial_seconds, schedule.max_seconds))
    return schedule


def spread(req_id: str) -> float:
    """A factor in [0.8, 1.2], so that jobs submitted together are not polled together for ever."""
    return 0.8 + 0.4 * zlib.crc32(req_id.encode()) / 0xFFFFFFFF
