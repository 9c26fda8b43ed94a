"""Pending jobs, floors and unpriced rows: what they explain, and which of them the file settles."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal

from billing.ledger.rows import Kind, Row
from billing.money import MAX_AMOUNT, ZERO
from billing.reports.reconciliation import prices
from billing.reports.reconciliation.by_request import Billed, Matcher
from billing.reports.reconciliation.cells import Cause, Cell, Doubt, Request, Table, count_in, dollars
from billing.reports.reconciliation.ours import Ours
from billing.reports.reconciliation.repairs import (
    Ground,
    Repair,
    billed_cost,
    cost_now,
    lacks_only_a_price,
    repair,
)
from providers.outcomes import Status, total_usd
from providers.prices import PriceHistory, PriceList
from providers.prices.fields import INPUT_TOKENS, OUTPUT_TOKENS

MAY_RUN_ON = timedelta(minutes=15)  # a provider may work on, and bill, after we stopped waiting
PRECISION = Decimal("0.01")  # a file settles a floor only if its rounding is at most this share of it

_BY_ID = {
    Cause.PENDING_JOBS: "The provider has billed jobs that are not settled yet. The poller settles them.",
    Cause.FLOORS: "Requests that paid the floor, at what the file bills for their ids.",
    Cause.UNPRICED_ROWS: "Requests that have no price, at what the file bills for their ids.",
}
_PRICED_SINCE = "Requests that had no price, at the price that they have now."


class Doubts:
    def __init__(
        self, table: Table, ours: Ours, matcher: Matcher | None, history: PriceHistory, current: PriceList
    ) -> None:
        self._table, self._ours, self._matcher = table, ours, matcher
        self._prices = history, current
        self._from_the_day_before: dict[Cell, dict[Cause, Doubt]] = defaultdict(dict)
        self._left_for_floors: dict[Cell, Decimal] = {}  # where the day's total says what they cost

    def count(self) -> None:
        """Explain what is known of each request in doubt, and note the rest in its cell."""
        table = self._table
        for tenant_id, row, _ in self._ours.in_doubt():
            request, cause = Request(self._ours.slugs[tenant_id], row.req_id), _cause(row)
            day, end_day = self._ours.days_of(
                row, timedelta(days=1) if row.kind is Kind.SUBMIT else MAY_RUN_ON
            )
            if billed := self._billed(tenant_id, row):
                billed.cell.explain(cause, billed.usd, _BY_ID[cause], request)
            elif not self._matcher and (cost := cost_now(row, *self._prices)):
                for item in cost.items:
                    cell = table.cell_of_item(day, row.model, item.unit)
                    cell.book(item.unit, item.quantity, item.unit_usd)
                    cell.explain(cause, total_usd([item]), _PRICED_SINCE)
                table.cell(day, row.model).explain(cause, ZERO, _PRICED_SINCE, request)
            else:
                self._note(table.cell(day, row.model).doubts, row, request)
                if end_day != day:
                    self._note(self._from_the_day_before[table.cell(end_day, row.model)], row, request)

    def explain(self, days: Sequence[Cell]) -> None:
        """For one model's cells, once every other cause that can be shown has had its share."""
        table = self._table
        for cell in days:
            if cell.left > cell.most_in_doubt + table.slack_of(cell):
                cell.doubts = self._from_the_day_before[cell] | cell.doubts
            if not cell.doubts:
                continue
            left = cell.left if cell.left > table.slack_of(cell) else ZERO
            likely_usd = sum((doubt.likely_usd for doubt in cell.doubts.values()), ZERO)
            usd = left if left <= cell.most_in_doubt + table.slack_of(cell) else min(likely_usd, left)
            for cause, share in _shares(cell.doubts, usd):
                doubt, found = cell.doubts[cause], cell.explain(cause, share, "")
                found.count, found.requests = found.count + doubt.count, found.requests + doubt.requests
                if cause is Cause.FLOORS:
                    text = f"Requests that paid the floor, estimated at {dollars(doubt.likely_usd)}. "
                    text += self._judge_floors(cell, days, left)
                elif cause is Cause.PENDING_JOBS:
                    text = f"Jobs that are not settled yet, estimated at {dollars(doubt.likely_usd)}. The poller settles them."
                else:
                    found.implied_prices = _implied(cell, doubt, share)
                    text = f"Requests that have no price{prices.in_words(found.implied_prices)}. Set one, then price them."
                found.text = f"{found.text} {text}".strip()

    def repairs(self) -> Iterator[Repair]:
        table = self._table
        for unsettled in self._ours.in_doubt():
            tenant_id, row, _ = unsettled
            if row.kind is Kind.SUBMIT:
                continue
            day, end_day = self._ours.days_of(row, MAY_RUN_ON)
            cell, floor_usd = table.cell(day, row.model), total_usd(row.items)
            if billed := self._billed(tenant_id, row):
                coarse = self._matcher and self._matcher.rounds and not self._sees(max(billed.usd, floor_usd))
                if billed.sure and billed.usd >= 0 and not coarse:
                    yield repair(unsettled, Ground.REQUEST_LINE, billed_cost(billed.usd))
                    continue
            if cost := cost_now(row, *self._prices):
                # Where the file disputes the new price, the one correction is kept for a better one.
                if (
                    table.covers(day)
                    and Cause.PRICE not in cell.explanations
                    and not _falls_short(cell, table)
                    and (not self._matcher or self._bills(billed, total_usd(cost.items)))
                ):
                    yield repair(unsettled, Ground.PRICE, cost)
            elif not billed and (usd := self._left_for_floors.get(cell)) is not None:
                # Nobody knows when an abandoned job ends, and a call that succeeded was not free.
                known_day = day == end_day and row.status != Status.ABANDONED
                if (
                    known_day
                    and usd < floor_usd
                    and (usd or row.status != Status.SUCCEEDED)
                    and self._sees(floor_usd, cell)
                ):
                    yield repair(unsettled, Ground.DAY_TOTAL, billed_cost(usd))

    def _billed(self, tenant_id: int, row: Row) -> Billed | None:
        return self._matcher.billed(tenant_id, row.req_id) if self._matcher else None

    def _bills(self, billed: Billed | None, usd: Decimal) -> bool:
        return billed is not None and abs(billed.usd - usd) <= self._table.slack(billed.usd)

    def _sees(self, usd: Decimal, cell: Cell | None = None) -> bool:
        return (self._table.slack_of(cell) if cell else self._table.slack(usd)) <= usd * PRECISION

    def _note(self, doubts: dict[Cause, Doubt], row: Row, request: Request) -> None:
        assert row.credits_per_usd
        doubt = doubts.setdefault(_cause(row), Doubt())
        count_in(doubt, request)
        likely_usd = total_usd(row.items) or (row.estimate or ZERO) / row.credits_per_usd
        doubt.likely_usd += likely_usd
        if self._matcher and (row.provider_request_id or row.job_id):
            return  # it would have been matched, so the lines that are left are not its own
        doubt.most_usd += (
            MAX_AMOUNT
            if lacks_only_a_price(row)
            else max(likely_usd, (row.hold or ZERO) / row.credits_per_usd)
        )
        for unit in (INPUT_TOKENS, OUTPUT_TOKENS):
            doubt.tokens[unit] = doubt.tokens.get(unit, 0) + getattr(row, unit)

    def _judge_floors(self, cell: Cell, days: Sequence[Cell], left: Decimal) -> str:
        """A total can show that a floor was too high. It never shows whose a larger amount is."""
        table, floors = self._table, cell.doubts[Cause.FLOORS]
        if left and (floors.count > 1 or len(cell.doubts) > 1 or self._matcher):
            return "The file does not say what each of them cost."
        if left >= floors.likely_usd:
            return "A day's total does not prove that the rest is theirs, so the floor stays."
        if not table.is_whole(cell.day):
            return "The file's last day may be incomplete. Export a day more, or say that it is complete."
        if not self._sees(floors.likely_usd, cell):
            return "The file is rounded too coarsely to say what they cost."
        disputed = not self._matcher and (
            cell.explanations.keys() & {Cause.DAY_BOUNDARY, Cause.EXTERNAL}
            or any(Cause.PRICE in other.explanations for other in days)
        )
        if disputed or cell.key not in table.named or any(_falls_short(other, table) for other in days):
            return "This model differs for other reasons too, so the file does not say what they cost."
        self._left_for_floors[cell] = left
        return (
            "The day's total leaves less than that for them."
            if left
            else "The day's total leaves nothing for them."
        )


def _cause(row: Row) -> Cause:
    if row.kind is Kind.SUBMIT:
        return Cause.PENDING_JOBS
    return Cause.UNPRICED_ROWS if lacks_only_a_price(row) else Cause.FLOORS


def _falls_short(cell: Cell, table: Table) -> bool:
    short = Cause.NOT_BILLED in cell.explanations or cell.left < -table.slack_of(cell)
    return short and table.is_whole(cell.day)


def _shares(doubts: dict[Cause, Doubt], usd: Decimal) -> Iterator[tuple[Cause, Decimal]]:
    """Each takes up to its estimate, and the one that could cost most takes the rest."""
    *others, last = sorted(doubts, key=lambda cause: doubts[cause].most_usd)
    for cause in others:
        share = round(min(usd, doubts[cause].likely_usd, doubts[cause].most_usd), 12)
        usd -= share
        yield cause, share
    yield last, round(min(usd, doubts[last].most_usd), 12)


def _implied(cell: Cell, doubt: Doubt, usd: Decimal) -> list[prices.ImpliedPrice]:
    """The price of a model that has none, if nothing else is in the cell."""
    if cell.booked or len(cell.doubts) > 1 or not usd or not any(doubt.tokens.values()):
        return []
    split = [
        prices.per_million(
            unit, billed.usd, billed.quantity if billed.counted and billed.quantity else tokens
        )
        for unit, tokens in doubt.tokens.items()
        if tokens and (billed := cell.billed_for(unit)).usd
    ]
    return split or [prices.per_million("tokens", usd, sum(doubt.tokens.values()))]
