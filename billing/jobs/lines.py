"""A batch's lines: what each was sized at, and what their results add up to. No line's text is kept."""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property, lru_cache

import msgspec
from msgspec.structs import replace

from billing.money import round_usd
from providers.adapters.jobs import Result
from providers.outcomes import ZERO, Cost, Item, Outcome, Quote, Status, Unpriced
from providers.prices import PriceList, merged
from providers.prices.fields import BATCH, ESTIMATE
from providers.upstreams import Target
from providers.usage import Demand, Usage, total

_ENTRY = struct.Struct("<QII")  # a digest of the line's id, the number of its shape, its input tokens
_KEPT_APART = 1000  # results, before their items and counts are added together


class Manifest:
    """The demands of up to 100,000 lines, packed, since most lines differ only in their size."""

    def __init__(self, text: str = "") -> None:
        shapes, entries = msgspec.json.decode(text, type=tuple[list[str], bytes]) if text else ([], b"")
        self._shapes: list[str] = shapes
        self._entries = bytearray(entries)

    def __len__(self) -> int:
        return len(self._entries) // _ENTRY.size

    def __iter__(self) -> Iterator[tuple[int, Demand]]:
        for position in range(len(self)):
            yield self[position]

    def __getitem__(self, position: int) -> tuple[int, Demand]:
        digest, shape, input_tokens = _ENTRY.unpack_from(self._entries, position * _ENTRY.size)
        return digest, replace(_demand(self._shapes[shape]), input_tokens=input_tokens)

    def add(self, line_id: str, demand: Demand) -> None:
        shape = msgspec.json.encode(replace(demand, input_tokens=0, service_tier=BATCH)).decode()
        if shape not in self._numbers:
            self._numbers[shape] = len(self._shapes)
            self._shapes.append(shape)
        self._entries += _ENTRY.pack(_digest(line_id), self._numbers[shape], min(demand.input_tokens, 2**31))

    def text(self) -> str:
        return msgspec.json.encode((self._shapes, self._entries)).decode()

    def positions(self) -> dict[int, int]:
        """Where each line's first demand is, by the digest of its id."""
        found: dict[int, int] = {}
        for position, (digest, _, _) in enumerate(_ENTRY.iter_unpack(self._entries)):
            found.setdefault(digest, position)
        return found

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {shape: number for number, shape in enumerate(self._shapes)}


class Sum:
    """Prices a batch's results one by one, as they stream past."""

    def __init__(self, manifest: Manifest, quote: Quote, prices: PriceList, target: Target) -> None:
        self._manifest, self._quote, self._prices, self._target = manifest, quote, prices, target
        self._unanswered = manifest.positions()
        self._cost = Cost(items=[])
        self._usage: list[Usage] = []
        self._model = ""
        self._unknown_fields: set[str] = set()
        self.counts: dict[str, int] = {}  # for the row, once there is an outcome
        self._floor_usd = ZERO
        self._missing: Unpriced | None = None
        self._priced = self._unpriced = self._unreadable = 0

    def add(self, results: Iterable[Result]) -> None:
        for result in results:
            if result.reading and not result.reading.usage:
                self._unreadable += 1  # it stays unanswered, and so pays its estimate at the end
                continue
            position = self._unanswered.pop(_digest(result.line_id), None)
            if reading := result.reading:
                demand = self._demand(position, reading.model)
                self._model = self._model or reading.model
                self._usage += reading.usage
                self._unknown_fields.update(reading.unknown_fields)
                self._add_cost(
                    self._prices.cost(self._target.provider, reading, demand), demand, reading.model
                )
        if len(self._usage) > _KEPT_APART:
            self._usage, self._cost.items = [total(self._usage)], merged(self._cost.items)

    def outcome(self, status: Status, billed_lines: int) -> Outcome:
        """`billed_lines` is the provider's count, which shows up results that are not there at all."""
        absent = max(0, billed_lines - self._priced - self._unpriced - self._unreadable)
        unreadable = self._unreadable + min(absent, max(0, len(self._unanswered) - self._unreadable))
        floor_usd = round_usd(self._floor_usd + self._estimate_unanswered(unreadable))
        floor = [Item(ESTIMATE, Decimal(1), floor_usd, floor=True)] if floor_usd else []
        outcome = Outcome(status=status, model=self._model, unknown_fields=sorted(self._unknown_fields))
        self.counts = {"billed_lines": self._priced, "unreadable_lines": unreadable}
        if self._usage:
            outcome.usage, outcome.usage_source = total(self._usage), "provider"
        if left_out := unreadable + self._unpriced:
            why = "unreadable" if not self._unpriced else "unreadable or unpriced"
            outcome.detail = f"{left_out:,} {why} result line(s): left out of the cost, charged as estimated."
        if self._priced or (status is Status.SUCCEEDED and not left_out):
            outcome.cost = replace(self._cost, items=merged(self._cost.items) + floor)
        elif left_out:
            outcome.missing, outcome.floor, outcome.work_began = self._missing, floor, True
        return outcome

    def _demand(self, position: int | None, model: str) -> Demand:
        if position is None:
            return Demand(model=model or self._quote.demands[0].model, service_tier=BATCH)
        return self._manifest[position][1]

    def _add_cost(self, cost: Cost | Unpriced, demand: Demand, model: str) -> None:
        if isinstance(cost, Unpriced):
            self._unpriced, self._missing = self._unpriced + 1, cost
            self._floor_usd += self._estimate(demand)
            return
        whole, self._priced = self._cost, self._priced + 1
        if model != self._model:
            cost.items = [replace(item, model=item.model or model) for item in cost.items]
        whole.items += cost.items
        whole.pricing_key = whole.pricing_key or cost.pricing_key
        whole.pricing_snapshot = whole.pricing_snapshot or cost.pricing_snapshot
        whole.estimated |= cost.estimated
        whole.cache_saved_usd += cost.cache_saved_usd

    def _estimate_unanswered(self, lines: int) -> Decimal:
        """An unreadable result may not say whose it is, but it belongs to a line that has no other."""
        if not lines or not self._unanswered:
            return ZERO
        if len(self._unanswered) == len(self._manifest):
            return self._quote.estimate_usd * min(lines, len(self._manifest)) / len(self._manifest)
        estimates = [self._estimate(self._manifest[position][1]) for position in self._unanswered.values()]
        return sum(estimates, ZERO) * min(lines, len(estimates)) / len(estimates)

    def _estimate(self, demand: Demand) -> Decimal:
        return self._prices.quote(self._target, "", [demand]).estimate_usd


def _digest(line_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(line_id.encode(errors="replace"), digest_size=8).digest())


@lru_cache(maxsize=256)
def _demand(shape: str) -> Demand:
    return msgspec.json.decode(shape, type=Demand)
