"""Sizing one model call before it is made: the most that it should cost, and what it is likely to."""

from decimal import Decimal

from msgspec import Struct

from providers import units as u
from providers.outcomes import ZERO, Item, total_usd
from providers.prices import fields
from providers.prices.tariff import MEGAPIXEL, ONE, SHARES, Tariff
from providers.usage import Demand, Usage

LIKELY_OUTPUT_TOKENS = 4096
FALLBACK_OUTPUT_TOKENS = 32_768  # for a model whose own limit is not listed

# The hold for a request whose size cannot be known, unless the upstream sets one for the route.
DEFAULT_CEILING_USD = Decimal(1)
CEILINGS_USD = {
    "dataforseo": Decimal("0.1"),
    "black_forest_labs": Decimal("0.5"),
    "soniox": Decimal("0.5"),
    "replicate": Decimal(2),
    "fal_ai": Decimal(2),
    "runwayml": Decimal(5),
}
LEAST_CEILING_IN_ESTIMATES = 3  # so that a default suits a dear model too
# Its estimate comes from these quantities, or where there is no price either, from a part of the ceiling.
LIKELY_UNITS = {
    u.PIXELS: MEGAPIXEL,
    u.IMAGES: ONE,
    u.OUTPUT_SECONDS: Decimal(5),
    u.VIDEOS: ONE,
    u.AUDIO_SECONDS: Decimal(300),
    u.CHARACTERS: Decimal(1000),
    u.PAGES: Decimal(10),
    u.COMPUTE_SECONDS: Decimal(30),
}
LIKELY_PART_OF_CEILING = Decimal("0.1")
# Estimates the tokens of a model that has no price because its provider reports the cost.
STAND_IN = Tariff({"input_cost_per_token": Decimal("3e-6"), "output_cost_per_token": Decimal("15e-6")})


class Size(Struct):
    hold_usd: Decimal
    estimate_usd: Decimal
    output_limit: int = 0
    output_usd_per_token: Decimal = ZERO


def size(tariff: Tariff, demand: Demand, ceiling_usd: Decimal | None, provider: str, *, is_own: bool) -> Size:
    """`ceiling_usd` is the operator's for the route. A tariff that is not the model's own only estimates."""
    likely = likely_items(tariff, demand)
    if not is_own or (most := _most(tariff, demand)) is None:
        if likely and demand.contingent:  # the request's main demand already holds a ceiling
            return Size(total_usd(likely) * LEAST_CEILING_IN_ESTIMATES, ZERO)
        ceiling = CEILINGS_USD.get(provider, DEFAULT_CEILING_USD) if ceiling_usd is None else ceiling_usd
        estimate = ceiling * LIKELY_PART_OF_CEILING if likely is None else total_usd(likely)
        if ceiling_usd is None:
            ceiling = max(ceiling, estimate * LEAST_CEILING_IN_ESTIMATES)
        return Size(ceiling, min(estimate, ceiling))

    hold = total_usd(most)
    estimate = hold if likely is None else min(hold, total_usd(likely))
    limit = _output_limit(tariff, demand)
    output_usd = total_usd(item for item in most if fields.category(item.unit) == "output")
    return Size(hold, estimate, limit, output_usd / limit) if output_usd else Size(hold, estimate)


def can_price(tariff: Tariff, demand: Demand) -> bool:
    if tariff.measures or (u.REQUESTS in tariff.variants and not tariff.by_token):
        return True
    rates = tariff.token_rates("", 0, {})
    reads = fields.INPUT_TOKENS in rates or not demand.input_tokens
    return tariff.by_token and reads and (fields.OUTPUT_TOKENS in rates or demand.output_limit == 0)


def likely_items(
    tariff: Tariff, demand: Demand, seen: Usage | None = None, *, only_seen: bool = False
) -> list[Item] | None:
    """The estimate, corrected by what was seen. None where nothing says how much work there is."""
    units, output_limit = demand.units, min(_output_limit(tariff, demand), LIKELY_OUTPUT_TOKENS)
    if only_seen:
        units, output_limit = (
            {unit: n for unit, n in units.items() if unit.startswith(("input_", "cache_"))},
            0,
        )
    elif tariff.measures != [u.BILLABLE_UNITS]:  # any other measure is a better guess than that one
        units = {unit: n for unit, n in units.items() if unit != u.BILLABLE_UNITS}
    usage, modifiers = _usage(tariff, demand, units, output_limit), demand.modifiers
    if seen:
        usage, modifiers = _with_seen(usage, seen), modifiers | seen.modifiers
    items = _items(tariff, demand, usage, modifiers)
    if items is None and not only_seen and not demand.max_units.keys() & tariff.measures:
        usage.units = LIKELY_UNITS | usage.units
        return _items(tariff, demand, usage, modifiers)
    return items


def _most(tariff: Tariff, demand: Demand) -> list[Item] | None:
    # A likely measure is no bound.
    units = {
        unit: n for unit, n in demand.units.items() if unit not in fields.MEASURE_UNITS
    } | demand.max_units
    return _items(
        tariff, demand, _usage(tariff, demand, units, _output_limit(tariff, demand)), demand.modifiers
    )


def _items(tariff: Tariff, demand: Demand, usage: Usage, modifiers: dict[str, str]) -> list[Item] | None:
    """None unless the usage covers the work. A fee that has no price is left to the settlement to flag."""
    bill = tariff.bill_work(usage, demand.service_tier.lower(), modifiers)
    if not bill.complete:
        return None
    tariff.add_fees(bill, usage.units, modifiers)
    return bill.items


def _output_limit(tariff: Tariff, demand: Demand) -> int:
    if demand.output_limit is None:
        return tariff.max_output_tokens or tariff.max_input_tokens or FALLBACK_OUTPUT_TOKENS
    if tariff.max_input_tokens:
        return min(
            demand.output_limit, max(tariff.max_input_tokens, tariff.max_output_tokens) * demand.inputs
        )
    return demand.output_limit


def _usage(tariff: Tariff, demand: Demand, units: dict[str, Decimal], output_limit: int) -> Usage:
    prompt_tokens = min(demand.input_tokens, tariff.max_input_tokens * demand.inputs or demand.input_tokens)
    written = 0
    if units:
        writes = sum(units.get(unit, 0) for unit in (u.CACHE_WRITE_TOKENS, *SHARES[u.CACHE_WRITE_TOKENS]))
        media = sum(
            units.get(unit, 0) for unit in SHARES[fields.INPUT_TOKENS]
        )  # which costs more than a write
        written = int(max(0, min(writes, prompt_tokens - media)))
    return Usage(
        input_tokens=prompt_tokens - written,
        cache_write_tokens=written,
        output_tokens=output_limit * demand.choices,
        units=units,
    )


def _with_seen(guess: Usage, seen: Usage) -> Usage:
    prompt, units = guess, guess.units
    if seen.input_tokens or seen.cache_read_tokens or seen.cache_write_tokens:
        prompt = seen
        units = {
            unit: quantity
            for unit, quantity in units.items()
            if unit not in fields.TOKEN_UNITS or fields.count_of(unit) == fields.OUTPUT_TOKENS
        }
    if u.AUDIO_SECONDS in seen.units:  # it is input too
        units = units | {u.AUDIO_SECONDS: ZERO}
    return Usage(
        input_tokens=prompt.input_tokens,
        cache_read_tokens=prompt.cache_read_tokens,
        cache_write_tokens=prompt.cache_write_tokens,
        output_tokens=max(guess.output_tokens, seen.output_tokens),
        units=units | {unit: max(n, units.get(unit, n)) for unit, n in seen.units.items()},
    )
