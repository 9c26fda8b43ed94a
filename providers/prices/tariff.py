"""The arithmetic: one model's prices applied to one model call's usage."""

from collections.abc import Mapping
from decimal import ROUND_CEILING, Decimal

from msgspec import Struct

from providers import units as u
from providers.outcomes import ZERO, Item
from providers.prices import fields
from providers.prices.fields import BATCH, CACHE_READ_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, REASONING_TOKENS
from providers.prices.rows import Prices, scaled
from providers.usage import Usage

ONE = Decimal(1)
MEGAPIXEL = Decimal(2**20)

SHARES = {
    INPUT_TOKENS: (u.INPUT_AUDIO_TOKENS, u.INPUT_IMAGE_TOKENS, u.INPUT_VIDEO_TOKENS),
    CACHE_READ_TOKENS: (u.CACHE_READ_AUDIO_TOKENS, u.CACHE_READ_IMAGE_TOKENS, u.CACHE_READ_VIDEO_TOKENS),
    u.CACHE_WRITE_TOKENS: (u.CACHE_WRITE_12H_TOKENS, u.CACHE_WRITE_1H_TOKENS),
    OUTPUT_TOKENS: (u.OUTPUT_IMAGE_TOKENS, u.OUTPUT_VIDEO_TOKENS, u.OUTPUT_AUDIO_TOKENS, REASONING_TOKENS),
}
# What Anthropic and OpenAI ask for a long-lived cache write, in input prices, for a model that lists none.
LONG_WRITES = {u.CACHE_WRITE_1H_TOKENS: Decimal(2), u.CACHE_WRITE_12H_TOKENS: Decimal("2.5")}
MADE = (u.IMAGES, u.VIDEOS, u.OUTPUT_SECONDS)
TIER_NAMES = {name: name for name in fields.TIERS.values()} | {"fast": "priority"}
STANDARD_TIERS = {"", "auto", "default", "standard", "standard_only", "on_demand", "unspecified"}


class Bill(Struct):
    items: list[Item]
    complete: bool = True  # everything that was used has a price
    estimated: bool = False
    cache_saved_usd: Decimal = ZERO


class Tariff:
    """One model's prices at one time."""

    def __init__(
        self,
        prices: Prices,
        key: str = "",
        source: str = "",
        *,
        approximate: bool = False,
        whole_megapixels: bool = False,
        half_price_batches: bool = False,
    ) -> None:
        self.prices, self.key, self.source = prices, key, source
        self.max_input_tokens = int(prices.get(fields.MAX_INPUT, 0))
        self.max_output_tokens = int(prices.get(fields.MAX_OUTPUT, 0))
        self._approximate = approximate
        self._whole_megapixels = whole_megapixels
        self._half_price_batches = half_price_batches
        self._tokens: dict[tuple[str, str, int], Decimal] = {}
        self.variants: dict[str, dict[frozenset[str], Decimal]] = {}  # of each unit that is not a token
        for name, price in prices.items():
            if (field := fields.parse(name)) is None:
                continue
            if field.unit in fields.TOKEN_UNITS:
                self._tokens[field.unit, field.tier, field.above_tokens] = price
            else:
                self.variants.setdefault(field.unit, {})[frozenset(field.variant)] = price
        self.measures = [unit for unit in fields.MEASURE_UNITS if unit in self.variants]
        self.by_token = bool(self._tokens)
        self._charges_for_output = bool(self.measures or self._tokens.get((OUTPUT_TOKENS, "", 0)))
        self._tiers = {tier for _, tier, _ in self._tokens} | ({BATCH} if half_price_batches else set())
        self._lengths = sorted({above for _, _, above in self._tokens if above}, reverse=True)
        self._rates: dict[tuple[str, int, Decimal], dict[str, Decimal]] = {}

    def bill(self, usage: Usage, tier: str, modifiers: Mapping[str, str]) -> Bill:
        bill = self.bill_work(usage, tier, modifiers)
        self.add_fees(bill, usage.units, modifiers)
        return bill

    def bill_work(self, usage: Usage, tier: str, modifiers: Mapping[str, str]) -> Bill:
        """The work is billed once: by its tokens where they cover its output, else by a measure."""
        bill = self._bill_tokens(usage, tier, modifiers)
        if usage.output_tokens > 0 and bill.complete:
            return bill
        if by_measure := self._bill_measure(usage.units, modifiers):
            by_measure.items += [item for item in bill.items if item.unit == INPUT_TOKENS]
            return by_measure
        if not bill.items:
            bill.complete = u.REQUESTS in self.variants and not (self.by_token or self.measures)
        elif any(usage.units.get(made) for made in MADE) and self._charges_for_output:
            bill.complete = False  # something was made, and only its prompt was counted
        return bill

    def _bill_tokens(self, usage: Usage, tier: str, modifiers: Mapping[str, str]) -> Bill:
        prompt_tokens = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
        rates = self.token_rates(tier, prompt_tokens, modifiers)
        bill = Bill([], estimated=tier not in STANDARD_TIERS and TIER_NAMES.get(tier) not in self._tiers)
        shares = usage.units
        if usage.reasoning_tokens and REASONING_TOKENS in rates:
            shares = shares | {REASONING_TOKENS: Decimal(usage.reasoning_tokens)}
        for unit, count in (
            (INPUT_TOKENS, usage.input_tokens),
            (CACHE_READ_TOKENS, usage.cache_read_tokens),
            (u.CACHE_WRITE_TOKENS, usage.cache_write_tokens),
            (OUTPUT_TOKENS, usage.output_tokens),
        ):
            if count <= 0:
                continue
            rest = Decimal(count)
            for share in SHARES[unit] if shares else ():
                if share in rates and (quantity := min(Decimal(shares.get(share, 0)), rest)) > 0:
                    bill.items.append(Item(share, quantity, rates[share]))
                    bill.estimated |= share in LONG_WRITES and (share, "", 0) not in self._tokens
                    rest -= quantity
            if rest and unit in rates:
                bill.items.append(Item(unit, rest, rates[unit]))
            elif rest:
                bill.complete = False
        if prompt_tokens > usage.input_tokens:
            bill.cache_saved_usd = _cache_saving(bill.items, rates)
        return bill

    def token_rates(self, tier: str, prompt_tokens: int, modifiers: Mapping[str, str]) -> dict[str, Decimal]:
        """USD per token, by unit. A long prompt reprices the whole call, its output included."""
        above = next((n for n in self._lengths if prompt_tokens > n), 0) if self._lengths else 0
        uplift = ONE
        if modifiers:
            uplift *= self.prices.get(fields.REGION_UPLIFT + modifiers.get(u.REGION, "").lower(), ONE)
            uplift *= self.prices.get(fields.SPEED_UPLIFT + modifiers.get(u.SPEED, "").lower(), ONE)
        key = (TIER_NAMES.get(tier, ""), above, uplift)
        if key not in self._rates:
            self._rates[key] = {unit: rate * uplift for unit, rate in self._resolve(key[0], above).items()}
        return self._rates[key]

    def _resolve(self, tier: str, above: int) -> dict[str, Decimal]:
        found = {unit: self._rate(unit, tier, above) for unit in fields.TOKEN_UNITS}
        rates = {unit: rate for unit, rate in found.items() if rate is not None}
        if (plain := rates.get(INPUT_TOKENS)) is None:
            return rates
        if CACHE_READ_TOKENS not in rates:  # no discount, so a cached token costs what a fresh one does
            for cached, fresh in zip(SHARES[CACHE_READ_TOKENS], SHARES[INPUT_TOKENS], strict=True):
                if fresh in rates:
                    rates.setdefault(cached, rates[fresh])
        long_writes = {unit: plain * multiple for unit, multiple in LONG_WRITES.items()}
        return {CACHE_READ_TOKENS: plain, u.CACHE_WRITE_TOKENS: plain, **long_writes, **rates}

    def _rate(self, unit: str, tier: str, above: int) -> Decimal | None:
        """The listed price, or for a combination that is not listed, what the listed ones imply."""
        listed = self._tokens
        if (unit, tier, above) in listed or not (tier or above):
            return listed.get((unit, tier, above))
        count = fields.count_of(unit)
        if not tier:
            shorter = next((n for n in self._lengths if n < above), 0)
            rate = self._rate(unit, "", shorter)
            new, old = listed.get((count, "", above)), self._rate(count, "", shorter)
        else:
            rate = self._rate(unit, "", above)
            leader = next((name for name in (unit, count) if (name, tier, 0) in listed), None)
            if rate is not None and leader is None:
                return rate / 2 if tier == BATCH and self._half_price_batches else rate
            new, old = listed.get((leader or unit, tier, 0)), listed.get((leader or unit, "", 0))
        if rate is None or new is None or old is None:
            return rate
        if tier and unit.startswith("cache_read") and (unit, tier, 0) not in listed and new < old:
            return min(rate, self._rate(count, tier, above) or ZERO)  # the two discounts do not stack
        return scaled(rate, new, old)

    def _bill_measure(self, units: Mapping[str, Decimal], modifiers: Mapping[str, str]) -> Bill | None:
        if (measured := self._measure(units)) is None:
            return None
        unit, quantity, is_sure = measured
        price, is_listed = self._unit_price(unit, _variant_words(modifiers))
        bill = Bill([Item(unit, quantity, price)], estimated=self._approximate or not (is_sure and is_listed))
        for extra in (u.INPUT_IMAGES, u.INPUT_PIXELS):
            if extra in self.variants and units.get(extra, 0) > 0 and unit != u.BILLABLE_UNITS:
                bill.items.append(Item(extra, units[extra], self._unit_price(extra, set())[0]))
        return bill

    def _measure(self, units: Mapping[str, Decimal]) -> tuple[str, Decimal, bool] | None:
        """The best measure that is priced and known, and whether it is surely what the provider bills by."""
        if not self.measures:
            return None
        own = self.measures[0]
        unit = next((unit for unit in self.measures if units.get(unit, 0) > 0), own)
        quantity = units.get(unit, ZERO)
        if unit == u.PIXELS and self._whole_megapixels:
            images = units.get(u.IMAGES) or ONE
            quantity = images * MEGAPIXEL * (quantity / images / MEGAPIXEL).to_integral_value(ROUND_CEILING)
        # fal counts in the model's own unit, which is most likely the one that its price is listed in. Where
        # that has variants, the count may be scaled for the variant already, so it is only a last resort.
        billable = units.get(u.BILLABLE_UNITS, ZERO) * (MEGAPIXEL if own == u.PIXELS else ONE)
        if billable > 0 and (len(self.variants[own]) == 1 or quantity <= 0):
            return own, billable, (own, billable) == (unit, quantity)
        return (unit, quantity, unit == own) if quantity > 0 else None

    def _unit_price(self, unit: str, words: set[str]) -> tuple[Decimal, bool]:
        """The price of the closest variant, and whether that is surely the one that applies."""
        variants = self.variants[unit]
        if matches := [variant for variant in variants if variant <= words]:
            best = max(matches, key=lambda variant: (len(variant), variants[variant]))
            return variants[best], bool(best) or not words or len(variants) == 1
        closest = max(variants, key=lambda variant: (len(variant & words), variants[variant]))
        return variants[closest], False

    def add_fees(self, bill: Bill, units: Mapping[str, Decimal], modifiers: Mapping[str, str]) -> None:
        if u.REQUESTS in self.variants:
            price, _ = self._unit_price(u.REQUESTS, _variant_words(modifiers))
            bill.items.append(Item(u.REQUESTS, units.get(u.REQUESTS) or ONE, price))
        per_prompt = u.GROUNDED_PROMPTS in self.variants
        for unit, quantity in units.items():
            if quantity <= 0 or not fields.is_fee(unit):
                continue
            if unit in (u.SEARCH_QUERIES, u.GROUNDED_PROMPTS):
                billed = u.GROUNDED_PROMPTS if per_prompt else u.SEARCH_QUERIES
                if unit != billed and units.get(billed):
                    continue
                unit = billed
            if per_prompt and unit in (u.GROUNDED_PROMPTS, u.MAPS_QUERIES):
                quantity = units.get(u.GROUNDED_PROMPTS) or ONE
            priced_as = u.WEB_SEARCHES if unit == u.SEARCH_QUERIES else unit
            if priced_as in self.variants:
                price, _ = self._unit_price(priced_as, {modifiers.get(u.SEARCH_CONTEXT, "").lower()})
                bill.items.append(Item(unit, quantity, price))
            else:
                bill.complete = False


def _variant_words(modifiers: Mapping[str, str]) -> set[str]:
    words = {modifiers[name].lower() for name in (u.RESOLUTION, u.QUALITY, u.SIZE) if modifiers.get(name)}
    return words | {f"{modifiers[u.DURATION]}s"} if u.DURATION in modifiers else words


def _cache_saving(items: list[Item], rates: dict[str, Decimal]) -> Decimal:
    saved, plain = ZERO, rates.get(INPUT_TOKENS)
    for item in items:
        if plain is not None and item.unit.startswith("cache_"):
            fresh = rates.get(item.unit.replace("cache_read", "input"), plain)
            saved += item.quantity * ((fresh if "read" in item.unit else plain) - item.unit_usd)
    return saved
