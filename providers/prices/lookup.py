"""Finding a model's prices: an override, `provider/model`, `model`, then the same without a date."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache

from msgspec import Struct

from providers.prices.rows import Prices, Row, overridden
from providers.prices.snapshots import Snapshot
from providers.prices.tariff import Tariff

PROVIDERS = (
    *(
        "openai",
        "anthropic",
        "gemini",
        "azure",
        "groq",
        "mistral",
        "deepseek",
        "xai",
        "together",
        "openrouter",
    ),
    *("openai_compatible", "dataforseo", "replicate", "stability", "fal_ai", "black_forest_labs", "runwayml"),
    *("assemblyai", "soniox"),
)
# Where the table files a provider's models, if not under its own name.
PREFIXES = {"together": ("together_ai",), "azure": ("azure", "azure_ai"), "openai_compatible": ()}
HALF_PRICE_BATCHES = {"openai", "anthropic"}
MAX_REMEMBERED = 10_000  # callers choose the names, so the memo needs a bound

_DATE_SUFFIX = re.compile(r"[-@]20\d\d(-?)(?:0[1-9]|1[0-2])\1[0-3]\d$")


class Override(Struct, frozen=True):
    id: int
    provider: str  # empty for any
    model: str
    prices: Prices | None  # None withdraws the one before
    effective_at: datetime
    canceled: bool = False


class _Found(Struct):
    name: str
    row: Row
    override: Override | None
    tariffs: dict[tuple[int, bool], Tariff] = {}  # by the row's period


@lru_cache(maxsize=1024)
def undated(model: str) -> str:
    return _DATE_SUFFIX.sub("", model)


def table_keys(provider: str, model: str) -> list[str]:
    return [f"{prefix}/{model}" for prefix in PREFIXES.get(provider, (provider,))] + [model]


class Lookup:
    """A snapshot with the overrides that are in force."""

    def __init__(self, snapshot: Snapshot, overrides: Iterable[Override]) -> None:
        """Of two overrides for the same model, the later in the list counts."""
        latest = {
            (override.provider, override.model.lower()): override
            for override in overrides
            if not override.canceled
        }
        self.snapshot = snapshot
        self.overrides = {key: override for key, override in latest.items() if override.prices is not None}
        self._memo: dict[tuple[str, str, str], _Found | None] = {}

    def tariff(self, provider: str, model: str, at: datetime, requested: str = "") -> Tariff | None:
        key = (provider, model, requested)
        try:
            found = self._memo[key]
        except KeyError:
            if len(self._memo) >= MAX_REMEMBERED:
                self._memo.clear()
            found = self._find(provider, model, requested)
            if len(model) + len(requested) < 500:
                self._memo[key] = found
        if found is None:
            return None
        period = found.row.period(at)
        if period not in found.tariffs:
            found.tariffs[period] = self._tariff(provider, found, at)
        return found.tariffs[period]

    def _find(self, provider: str, model: str, requested: str) -> _Found | None:
        if provider == "gemini":
            model = model.removeprefix("models/")
        names = list(dict.fromkeys([model, undated(model)]))
        rows = {name: row for name in names if (row := self._row(provider, name))}
        row = next(iter(rows.values()), Row({}))
        for name in names:
            if override := self._override(provider, name):
                return _Found(name, row, override)
            # A reply often dates the name that was asked for, which must not shed that name's override.
            if name in rows and not (requested == names[-1] and self._override(provider, requested)):
                return _Found(name, row, None)
        return None

    def _override(self, provider: str, model: str) -> Override | None:
        return self.overrides.get((provider, model.lower())) or self.overrides.get(("", model.lower()))

    def _row(self, provider: str, model: str) -> Row | None:
        return next(filter(None, map(self.snapshot.row, table_keys(provider, model.lower()))), None)

    def _tariff(self, provider: str, found: _Found, at: datetime) -> Tariff:
        row, override = found.row, found.override
        prices = row.prices_at(at)
        return Tariff(
            overridden(prices, override.prices or {}) if override else prices,
            key=f"{provider}/{found.name}",
            source=f"override#{override.id}" if override else self.snapshot.name,
            approximate=row.approximate,
            whole_megapixels=row.whole_megapixels,
            half_price_batches=provider in HALF_PRICE_BATCHES,
        )
