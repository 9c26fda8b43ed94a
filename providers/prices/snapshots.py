"""Immutable price tables: the one that ships with Tollbook, and those stored in the database."""

import gzip
import hashlib
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, lru_cache
from importlib.resources import files

import msgspec
from django.utils import timezone

from providers.models import PriceSnapshot
from providers.prices.rows import Row

BUNDLED_FILE = files("providers.prices") / "bundled" / "litellm.json.gz"
COPIED_UNDER = ("openai", "anthropic")  # the providers whose models have bare keys in the table


class _Contents(msgspec.Struct):
    made_on: date = msgspec.field(name="date")
    rows: dict[str, msgspec.Raw]  # a row is decoded when its model is first asked for


class Snapshot:
    """Rows by LiteLLM's keys, in lower case."""

    def __init__(self, data: bytes) -> None:
        contents = msgspec.json.decode(gzip.decompress(data), type=_Contents)
        self.data, self.date, self._rows = data, contents.made_on, contents.rows
        self.digest = hashlib.sha256(msgspec.json.encode(self._rows)).hexdigest()[:12]
        self.name = f"litellm@{self.date}#{self.digest}"

    @classmethod
    def of(cls, rows: dict[str, Row], made_on: date) -> Snapshot:
        text = msgspec.json.encode({"date": made_on, "rows": rows}, order="deterministic")
        return cls(gzip.compress(text, mtime=0))

    def updated(self, rows: dict[str, Row], made_on: date) -> Snapshot:
        """A new snapshot. A model that the rows lack keeps its price, so no import stops anyone's calls."""
        kept = {key: row for key in self._rows.keys() - rows.keys() if (row := self.row(key))}
        for key, row in kept.items():
            # A copy under the provider's name is looked up first, so it must not hide its model's new price.
            provider, _, model = key.partition("/")
            if provider in COPIED_UNDER and model in rows and (old := self.row(model)):
                fees = {name: usd for name, usd in row.prices.items() if name not in old.prices}
                kept[key] = msgspec.structs.replace(rows[model], prices=fees | rows[model].prices)
        return self.of(kept | rows, made_on)

    def row(self, key: str) -> Row | None:
        raw = self._rows.get(key)
        return None if raw is None else msgspec.json.decode(raw, type=Row)

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


@cache
def bundled() -> Snapshot:
    return Snapshot(BUNDLED_FILE.read_bytes())


def named(name: str) -> Snapshot:
    return bundled() if name == bundled().name else _stored(name)


@lru_cache(maxsize=4)
def _stored(name: str) -> Snapshot:
    return Snapshot(bytes(PriceSnapshot.objects.get(name=name).data))


def in_force() -> Snapshot:
    """The latest import, unless an upgrade has brought a table that was made after it."""
    names = list(PriceSnapshot.objects.order_by("-imported_at", "-id").values_list("name", flat=True))
    shipped = bundled()
    if shipped.name not in names:
        # Stored before anything can capture it, because the next upgrade will replace the file.
        made_at = datetime.combine(shipped.date, time.min, UTC)
        row = PriceSnapshot(name=shipped.name, data=shipped.data, imported_at=made_at)
        PriceSnapshot.objects.bulk_create([row], ignore_conflicts=True)
        names = [PriceSnapshot.objects.values_list("name", flat=True).latest("imported_at", "id")]
    return named(names[0])


def put_in_force(snapshot: Snapshot) -> None:
    previous = PriceSnapshot.objects.values_list("imported_at", flat=True).get(name=in_force().name)
    imported_at = max(timezone.now(), previous + timedelta(microseconds=1))
    PriceSnapshot.objects.update_or_create(
        name=snapshot.name, defaults={"data": snapshot.data, "imported_at": imported_at}
    )
