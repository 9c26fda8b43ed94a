"""The prices in force, for people to read and search."""

from collections.abc import Iterator
from decimal import Decimal

from msgspec import Struct

from providers.prices import fields
from providers.prices.lookup import PREFIXES, PROVIDERS
from providers.prices.pricelist import PriceList
from providers.prices.rows import Prices

_PROVIDER_OF = {prefix: name for name in PROVIDERS for prefix in PREFIXES.get(name, (name,))}
_ORDER = {unit: position for position, (unit, _) in enumerate(fields.PRICES.values())}


class UnitPrice(Struct, frozen=True):
    name: str  # as an override would set it
    unit: str  # as on a line item
    label: str  # with its tier, length or variant
    unit_usd: Decimal
    per: int  # how many units people quote it for: a million tokens, else one

    def __str__(self) -> str:
        return f"${(self.unit_usd * self.per).normalize():f}" + (" per million" if self.per > 1 else "")


class ModelPrices(Struct, frozen=True):
    provider: str  # empty for an override that applies at any
    model: str
    source: str  # a snapshot's name, or override#<id>
    prices: list[UnitPrice]


class Change(Struct, frozen=True):
    label: str
    before: UnitPrice | None
    after: UnitPrice | None


def models(prices: PriceList, search: str = "", provider: str | None = None) -> list[tuple[str, str]]:
    """(provider, model) of all that is priced and has every word of the search. Decodes no row, so page this."""
    found = {key: (key[0], override.model) for key, override in prices.lookup.overrides.items()}
    for key in prices.lookup.snapshot:
        prefix, _, model = key.partition("/")
        name = (_PROVIDER_OF[prefix], model) if prefix in _PROVIDER_OF else ("openai_compatible", key)
        found.setdefault(name, name)
    words = search.lower().split()
    return sorted(
        name
        for key, name in found.items()
        if (not provider or key[0] in (provider, "")) and all(word in "/".join(key) for word in words)
    )


def model_prices(prices: PriceList, provider: str, model: str) -> ModelPrices | None:
    if (tariff := prices.tariff(provider, model)) is None:
        return None
    lines = sorted(_unit_prices(tariff.prices), key=_position)
    return ModelPrices(provider, model, tariff.source, lines)


def changes(before: PriceList, after: PriceList, provider: str, model: str) -> list[Change]:
    """The prices of one model that differ between two lists."""
    old, new = (
        {price.name: price for price in found.prices} if found else {}
        for found in (model_prices(before, provider, model), model_prices(after, provider, model))
    )
    pairs = [Change(price.label, old.get(name), new.get(name)) for name, price in (old | new).items()]
    return [change for change in pairs if change.before != change.after]


def _unit_prices(prices: Prices) -> Iterator[UnitPrice]:
    for name, usd in prices.items():
        if field := fields.parse(name):
            yield UnitPrice(
                name, field.unit, str(field), usd, 10**6 if field.unit in fields.TOKEN_UNITS else 1
            )


def _position(price: UnitPrice) -> tuple[str, int, str]:
    _, _, conditions = price.label.partition(", ")
    return conditions, _ORDER.get(price.unit, len(_ORDER)), price.name
