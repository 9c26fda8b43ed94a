"""Sizing one model call before it is made: the most that it should cost, and what it is likely to."""

from decimal import Decimal

from msgspec import Struct

from providers import units as u
from providers.outcomes import ZERO, Item, total_usd
from providers.prices import fields
from providers.prices.tariff import MEGAPIXEL, ONE, SHARES, Bill, Tariff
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


def size(
    tariff: Tariff, demand: Demand, ceiling_usd: Decimal | None, provider: str, *, bounded: bool
) -> Size:
    """`ceiling_usd` is the operator's for the route. Without `bounded`, the tariff only makes the estimate."""
    likely = likely_items(tariff, demand)
    if not bounded or (most := _most(tariff, demand)) is None:
        ceiling = CEILINGS_USD.get(provider, DEFAULT_CEILING_USD) if ceiling_usd is None else ceiling_usd
        estimate = ceiling * LIKELY_PART_OF_CEILING if likely is None else total_usd(likely)
        if ceiling_usd is None:
            ceiling = max(ceiling, estimate * LEAST_CEILING_IN_ESTIMATES)
        return Size(ceiling, min(estimate, ceiling))

    hold = total_usd(most)
    estimate = hold if likely is None else min(hold, total_usd(likely))
    limit = _output_limit(tariff, demand)
    output_usd = total_usd(item for item in most if item.unit.startswith("output_") and "tokens" in item.unit)
    return Size(hold, estimate, limit, output_usd / limit) if output_usd else Size(hold, estimate)


def likely_items(
    tariff: Tariff, demand: Demand, seen: Usage | None = None, *, only_seen: bool = False
) -> list[Item] | None:
    """The estimate, corrected by what was seen. None where nothing says how much work there is."""
    output_limit = 0 if only_seen else min(_output_limit(tariff, demand), LIKELY_OUTPUT_TOKENS)
    units = demand.units
    if u.BILLABLE_UNITS in units and tariff.measures != [
        u.BILLABLE_UNITS
    ]:  # any other measure is a better guess
        units = {unit: quantity for unit, quantity in units.items() if unit != u.BILLABLE_UNITS}
    if only_seen:
        units = {unit: quantity for unit, quantity in units.items() if unit.startswith(("input_", "cache_"))}
    usage, modifiers = _usage(tariff, demand, units, output_limit), demand.modifiers
    if seen:
        usage, modifiers = _with_seen(usage, seen), modifiers | seen.modifiers
    bill = _bill(tariff, demand, usage, modifiers)
    if bill is None and not only_seen and not _has_bound(tariff, demand):
        usage.units = LIKELY_UNITS | usage.units
        bill = _bill(tariff, demand, usage, modifiers)
    return bill.items if bill else None


def _most(tariff: Tariff, demand: Demand) -> list[Item] | None:
    units = demand.units
    if units or demand.max_units:  # a likely measure is no bound
        units = {unit: n for unit, n in units.items() if unit not in fields.MEASURE_UNITS} | demand.max_units
    usage = _usage(tariff, demand, units, _output_limit(tariff, demand))
    bill = _bill(tariff, demand, usage, demand.modifiers)
    return bill.items if bill else None


def _bill(tariff: Tariff, demand: Demand, usage: Usage, modifiers: dict[str, str]) -> Bill | None:
    """Like the real bill, but None unless the counts describe the work and not just its prompt."""
    bill = tariff.bill_tokens(usage, demand.service_tier, modifiers)
    by_measure = tariff.bill_measure(usage.units, modifiers) if tariff.measures else None
    if by_measure and not (usage.output_tokens and bill.complete):
        # A model that will report tokens bills its prompt too.
        bill.items = by_measure.items + [item for item in bill.items if item.unit == fields.INPUT_TOKENS]
    elif tariff.by_token:
        if not bill.items or (not usage.output_tokens and _has_measure(demand) and not _has_audio(usage)):
            return None
    elif tariff.measures:
        return None
    tariff.add_fees(bill, usage.units, modifiers)
    return bill


def can_price(tariff: Tariff, demand: Demand) -> bool:
    if tariff.measures or (u.REQUESTS in tariff.variants and not tariff.by_token):
        return True
    rates = tariff.token_rates("", 0, {})
    if demand.output_limit == 0:
        return tariff.by_token and (fields.INPUT_TOKENS in rates or not demand.input_tokens)
    return fields.INPUT_TOKENS in rates and fields.OUTPUT_TOKENS in rates


def _has_measure(demand: Demand) -> bool:
    return any(unit in fields.MEASURE_UNITS for unit in (*demand.units, *demand.max_units))


def _has_bound(tariff: Tariff, demand: Demand) -> bool:
    return any(unit in demand.max_units for unit in tariff.measures)


def _has_audio(usage: Usage) -> bool:
    return u.INPUT_AUDIO_TOKENS in usage.units


def _output_limit(tariff: Tariff, demand: Demand) -> int:
    if demand.output_limit is None:
        return tariff.max_output_tokens or tariff.max_input_tokens or FALLBACK_OUTPUT_TOKENS
    if tariff.max_input_tokens:
        return min(demand.output_limit, max(tariff.max_input_tokens, tariff.max_output_tokens))
    return demand.output_limit


def _usage(tariff: Tariff, demand: Demand, units: dict[str, Decimal], output_limit: int) -> Usage:
    prompt_tokens = min(demand.input_tokens, tariff.max_input_tokens or demand.input_tokens)
    written = 0
    if units:
        lifetimes = (u.CACHE_WRITE_TOKENS, *SHARES[u.CACHE_WRITE_TOKENS])
        written = min(prompt_tokens, int(sum(units.get(unit, 0) for unit in lifetimes)))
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
    return Usage(
        input_tokens=prompt.input_tokens,
        cache_read_tokens=prompt.cache_read_tokens,
        cache_write_tokens=prompt.cache_write_tokens,
        output_tokens=max(guess.output_tokens, seen.output_tokens),
        units=units | seen.units,
    )
