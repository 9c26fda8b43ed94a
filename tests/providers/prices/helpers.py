from datetime import UTC, datetime
from decimal import Decimal

from providers.outcomes import Cost, total_usd
from providers.prices import PriceHistory, clean_prices, snapshots
from providers.prices.lookup import Override
from providers.upstreams import Target
from providers.usage import Demand, Reading, Usage

NOW = datetime(2027, 1, 4, 12, tzinfo=UTC)  # a Monday


def price_list(overrides=None, at=NOW):
    """The bundled prices, with {model: prices} on top. Needs no database."""
    rows = [
        Override(number, "", model, clean_prices(prices), at)
        for number, (model, prices) in enumerate((overrides or {}).items(), 1)
    ]
    return PriceHistory(snapshots.bundled(), rows).current(at)


def made_up(**prices):
    return price_list({"m1": prices})


def amounts(**units):
    return {unit: Decimal(quantity) for unit, quantity in units.items()}


def target(provider="openai", **ceilings_usd):
    ceilings = amounts(**ceilings_usd)
    return Target(
        id=1, name=provider, provider=provider, base_url="", credential="", hold_ceilings_usd=ceilings
    )


def cost(key, *parts, prices=None, tier="", **usage):
    """`key` is provider/model."""
    provider, _, model = key.partition("/")
    reading = Reading(usage=list(parts) or [Usage(**usage)], service_tier=tier)
    return (prices or price_list()).cost(provider, reading, Demand(model=model))


def dollars(priced):
    """As plain text, or else the reason why there are none."""
    if isinstance(priced, Cost):
        priced = priced.items
    if isinstance(priced, list):
        priced = total_usd(priced)
    return format(priced.normalize(), "f") if isinstance(priced, Decimal) else priced


def usd(*arguments, **options):
    return dollars(cost(*arguments, **options))
