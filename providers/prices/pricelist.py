"""The prices at one moment, and the three things that they answer: a quote, a cost and a floor."""

from collections.abc import Iterable
from decimal import Decimal

from msgspec.structs import replace

from providers.outcomes import ZERO, Cost, Item, PriceStamp, Quote, Unpriced, total_usd
from providers.prices import holds
from providers.prices.fields import BATCH, ESTIMATE, REPORTED_COST
from providers.prices.lookup import Lookup
from providers.prices.tariff import ONE, Tariff
from providers.upstreams import Target
from providers.usage import Demand, Reading, Usage

REPORTED = "reported"  # in place of a snapshot's name, where the provider gave the cost


class PriceList:
    __slots__ = ("lookup", "stamp")

    def __init__(self, lookup: Lookup, stamp: PriceStamp) -> None:
        self.lookup, self.stamp = lookup, stamp

    def tariff(self, provider: str, model: str, requested: str = "") -> Tariff | None:
        return self.lookup.tariff(provider, model, self.stamp.at, requested)

    def quote(self, target: Target, endpoint: str, demands: list[Demand], passed_tokens: int = 0) -> Quote:
        """Size a reservation. `passed_tokens` is input that the request names by id."""
        if passed_tokens and demands:
            demands = [_with_input(demands[0], passed_tokens), *demands[1:]]
        quote = Quote(hold_usd=ZERO, estimate_usd=ZERO, stamp=self.stamp, demands=demands)
        ceiling_usd = target.hold_ceilings_usd.get(endpoint)
        for demand in demands:
            tariff, is_own = self._sizing(target.provider, demand)
            if tariff is None:
                quote.unpriced_model = demand.model if quote.unpriced_model is None else quote.unpriced_model
                continue
            size = holds.size(tariff, demand, ceiling_usd, target.provider, is_own=is_own)
            quote.hold_usd += size.hold_usd
            if not demand.contingent:
                quote.estimate_usd += size.estimate_usd
            if demand is demands[0] and all(other.contingent for other in demands[1:2]):
                quote.output_limit, quote.output_usd_per_token = size.output_limit, size.output_usd_per_token
        return quote

    def cost(self, provider: str, reading: Reading, demand: Demand) -> Cost | Unpriced:
        """What the provider bills for a reply, or why we cannot say."""
        model = reading.model or demand.model
        if (usd := reading.reported_usd) is not None and usd.is_finite() and usd >= 0:
            items = [Item(REPORTED_COST, ONE, usd)]
            return Cost(items=items, pricing_key=f"{provider}/{model}", pricing_snapshot=REPORTED)

        served = self.tariff(provider, model, demand.model)
        if (main := served or self.tariff(provider, demand.model)) is None:
            return Unpriced.MODEL_UNKNOWN
        # The lines of a batch claim the default tier.
        claimed = (reading.service_tier or demand.service_tier).lower()
        tier = BATCH if demand.service_tier == BATCH else claimed
        cost = Cost(items=[], pricing_key=main.key, pricing_snapshot=main.source, estimated=served is None)
        parts = reading.usage or [Usage()]
        for part in parts:
            elsewhere = part.model and part.model not in (model, demand.model)
            if (tariff := self.tariff(provider, part.model) if elsewhere else main) is None:
                return Unpriced.MODEL_UNKNOWN
            bill = tariff.bill(part, tier, demand.modifiers | part.modifiers)
            if not bill.complete and (len(parts) == 1 or _has_work(part)):
                return Unpriced.UNIT_MISSING
            if elsewhere:
                bill.items = [replace(item, model=part.model) for item in bill.items]
            cost.items += bill.items
            cost.estimated |= bill.estimated
            cost.cache_saved_usd += bill.cache_saved_usd
        if len(parts) > 1:
            cost.items = merged(cost.items)
        return cost if cost.items else Unpriced.UNIT_MISSING

    def floor(
        self, provider: str, quote: Quote, seen: Usage | None, *, only_seen: bool = False
    ) -> list[Item]:
        """What doubt pays: the estimate, corrected by what was seen of the first demand's reply.

        With `only_seen` it is just that reply's input and the output that was seen.
        """
        items = self._likely(provider, quote.demands[:1] if only_seen else quote.demands, seen, only_seen)
        if items and total_usd(items) > quote.estimate_usd and not only_seen:
            # Unless it is what was seen that costs more, a ceiling cut the estimate short.
            items = [] if items == self._likely(provider, quote.demands, None, only_seen) else items
        if not items and quote.estimate_usd:
            return [Item(ESTIMATE, ONE, quote.estimate_usd, floor=True)]
        return items

    def _likely(
        self, provider: str, demands: list[Demand], seen: Usage | None, only_seen: bool
    ) -> list[Item]:
        """Empty where the estimate cannot be itemised."""
        items: list[Item] = []
        for position, demand in enumerate(demands):
            if not demand.contingent and (tariff := self._sizing(provider, demand)[0]):
                likely = holds.likely_items(tariff, demand, None if position else seen, only_seen=only_seen)
                if likely is None:
                    return []
                model = "" if demand.model == demands[0].model else demand.model
                items += [replace(item, model=model, floor=True) for item in likely]
        return merged(items)

    def _sizing(self, provider: str, demand: Demand) -> tuple[Tariff | None, bool]:
        """The prices to size a demand by, and whether they are its model's own."""
        tariff = self.tariff(provider, demand.model)
        if tariff and holds.can_price(tariff, demand):
            return tariff, True
        if not demand.cost_reported:
            return None, False
        # The table has one flat price for all of DataForSEO.
        return (provider == "dataforseo" and self.tariff(provider, "search")) or holds.STAND_IN, False


def merged(items: Iterable[Item]) -> list[Item]:
    """The same sum, with one line for each unit, price and model."""
    quantities: dict[Item, Decimal] = {}
    for item in items:
        line = replace(item, quantity=ZERO)
        quantities[line] = quantities.get(line, ZERO) + item.quantity
    return [replace(line, quantity=quantity) for line, quantity in quantities.items()]


def _with_input(demand: Demand, tokens: int) -> Demand:
    """Input that is passed by id may be written to the cache like the rest."""
    writes = {unit: n + tokens for unit, n in demand.max_units.items() if unit.startswith("cache_write")}
    return replace(demand, input_tokens=demand.input_tokens + tokens, max_units=demand.max_units | writes)


def _has_work(part: Usage) -> bool:
    tokens = part.input_tokens or part.output_tokens or part.cache_read_tokens or part.cache_write_tokens
    return bool(tokens) or any(part.units.values())
