"""Every price that has been in force, so that a settlement can use those that its reservation captured."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal

from providers.models import PriceOverride
from providers.outcomes import PriceStamp
from providers.prices import snapshots
from providers.prices.lookup import Lookup, Override
from providers.prices.pricelist import PriceList
from providers.prices.snapshots import Snapshot

MAX_LOOKUPS = 32


class PriceHistory:
    """Immutable: load it again when a price changes."""

    def __init__(self, snapshot: Snapshot, overrides: Iterable[Override] = ()) -> None:
        self.snapshot = snapshot
        self._overrides = sorted(overrides, key=lambda override: (override.effective_at, override.id))
        self._starts = [override.effective_at for override in self._overrides]
        self._last_id = max((override.id for override in self._overrides), default=0)
        self._lookups: dict[tuple[str, int, int], Lookup] = {}

    @classmethod
    def load(cls) -> PriceHistory:
        overrides = [
            Override(
                row.pk,
                row.provider,
                row.model,
                row.prices and {name: Decimal(price) for name, price in row.prices.items()},
                row.effective_at,
                row.canceled,
            )
            for row in PriceOverride.objects.all()
        ]
        return cls(snapshots.in_force(), overrides)

    def with_snapshot(self, snapshot: Snapshot) -> PriceHistory:
        """As it would be after an import."""
        return PriceHistory(snapshot, self._overrides)

    def current(self, now: datetime) -> PriceList:
        return self._list(PriceStamp(self.snapshot.name, self._last_id, now))

    def at(self, stamp: PriceStamp) -> PriceList:
        """Reads the database if the stamp names an older snapshot, or an override newer than this history."""
        history = self if stamp.last_override_id <= self._last_id else self.load()
        return history._list(stamp)

    def _list(self, stamp: PriceStamp) -> PriceList:
        started = bisect_right(self._starts, stamp.at)
        key = (stamp.snapshot, stamp.last_override_id, started)
        if (lookup := self._lookups.get(key)) is None:
            if len(self._lookups) >= MAX_LOOKUPS:
                self._lookups.clear()
            same = stamp.snapshot == self.snapshot.name
            known = (
                override for override in self._overrides[:started] if override.id <= stamp.last_override_id
            )
            lookup = self._lookups[key] = Lookup(
                self.snapshot if same else snapshots.named(stamp.snapshot), known
            )
        return PriceList(lookup, stamp)
