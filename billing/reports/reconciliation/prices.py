"""Whether a difference is down to a price, and which price the file implies."""

from collections.abc import Sequence
from decimal import Context, Decimal

from billing.money import ZERO
from billing.reports.reconciliation.cells import Cause, Cell, Explanation, ImpliedPrice, Part, Table, dollars
from providers.outcomes import Item
from providers.prices.fields import INPUT_TOKENS, OUTPUT_TOKENS, REPORTED_COST, TOKEN_UNITS

MILLION = 10**6
MAX_FACTOR = 10  # without quantities or a second day, a larger gap is more likely other spend
ALIKE = Decimal("0.1")  # two days' gaps, as shares of our cost, that are this close have one cause
ROUND_STEP = Decimal("0.05")

_FOUR_DIGITS = Context(prec=4)


def explain(days: Sequence[Cell], table: Table) -> None:
    """For one model's cells, in order."""
    guessed = [cell for cell in days if cell.booked and not _explain_quoted(cell, table)]
    gaps = [_gap(cell, table) for cell in guessed]
    for position, (cell, gap) in enumerate(zip(guessed, gaps, strict=True)):
        if not gap or not cell.file_usd:
            continue
        beside = [*gaps[max(position - 1, 0) : position], *gaps[position + 1 : position + 2]]
        if _some_tokens_agree(cell, table):
            why = "Another kind of token agrees, so the calls are the same."
        elif _alike(gap, beside) and 2 * _alike(gap, gaps) > sum(map(bool, gaps)):
            why = "Most days that differ do so by about the same share."
        elif _may_be_a_price(cell, gap, table, alone=not beside):
            other = "spend bypassed Tollbook" if gap > 0 else "the file leaves some calls out"
            why = f"If our price is right, {other}."
        else:
            continue
        implied = _implied_by(cell, gap, table)
        _note(cell, gap * _base(cell), implied, f"{_times(1 + gap)}{in_words(implied)}. {why}")


def _implied_by(cell: Cell, gap: Decimal, table: Table) -> list[ImpliedPrice]:
    """For each kind of token where the file splits them, and else for all alike."""
    if not _is_split(cell):
        return [_implied(part, 1 + gap) for _, part in sorted(cell.booked.items()) if _has_price(part)]
    return [
        _implied(part, cell.billed_for(unit).usd / part.usd)
        for unit, part in sorted(cell.booked.items())
        if _has_price(part) and not _agrees(cell, unit, table)
    ]


def describe_requests(found: Explanation, cost_usd: Decimal, items: list[Item]) -> None:
    """For requests that were matched by id. `items` are those of one of them."""
    if not cost_usd:
        found.text = "The provider billed these requests, and Tollbook booked them as free."
        return
    factor = 1 + found.usd / cost_usd
    parts = [Part(item.unit, item.unit_usd, Decimal(1)) for item in items if not item.floor]
    found.implied_prices = [_implied(part, factor) for part in parts if _has_price(part)]
    found.text = f"{_times(factor)} for these requests{in_words(found.implied_prices)}."


def per_million(unit: str, usd: Decimal, tokens: Decimal | int) -> ImpliedPrice:
    return ImpliedPrice(unit, MILLION, None, _FOUR_DIGITS.plus(usd * MILLION / tokens))


def in_words(implied: list[ImpliedPrice]) -> str:
    """The end of a sentence, if there is any price to name."""
    named = [
        f"{dollars(price.implied_usd)} {'per million' if price.per > 1 else 'each for'} "
        f"{price.unit.replace('_', ' ')}{'' if price.our_usd is None else f' (ours is {dollars(price.our_usd)})'}"
        for price in implied
    ]
    return f", which implies {' and '.join(named)}" if named else ""


def _explain_quoted(cell: Cell, table: Table) -> bool:
    """Lines with quantities state their price. Returns whether the cell's do."""
    parts = [part for part in cell.billed if part.unit in cell.booked and part.usd]
    if not parts or not all(part.counted and part.quantity for part in parts):
        return False
    usd, implied = ZERO, []
    for unit, ours in sorted(cell.booked.items()):
        lines, theirs = [part for part in parts if part.unit == unit], cell.billed_for(unit)
        if not lines or not _has_price(ours):
            continue
        # Tiers and long prompts blend prices, so with other quantities only a price outside our range counts.
        low, high = min(ours.unit_prices), max(ours.unit_prices)
        if theirs.quantity == ours.quantity:
            wrong = not _agrees(cell, unit, table)
        else:
            wrong = not any(
                part.quantity * low - table.slack(part.usd, part.lines)
                <= part.usd
                <= part.quantity * high + table.slack(part.usd, part.lines)
                for part in lines
            )
        if wrong:
            at_their_price = ours.quantity * theirs.usd / theirs.quantity
            usd += at_their_price - ours.usd
            implied.append(_implied(ours, at_their_price / ours.usd))
    if implied:
        _note(cell, usd, implied, f"The file gives quantities{in_words(implied)}.")
    return True


def _note(cell: Cell, usd: Decimal, implied: list[ImpliedPrice], text: str) -> None:
    cell.explain(Cause.PRICE, round(usd, 12), text).implied_prices = implied


def _base(cell: Cell) -> Decimal:
    """What the file would say if all that is known so far explained it."""
    return cell.file_usd - cell.left


def _gap(cell: Cell, table: Table) -> Decimal:
    """What nothing else can explain, as a share of our cost."""
    left, slack = cell.left, table.slack_of(cell)
    if -slack <= left <= cell.most_in_doubt + slack or _base(cell) <= 0:
        return ZERO
    likely_usd = sum(doubt.likely_usd for doubt in cell.doubts.values()) if left > 0 else 0
    return (left - likely_usd) / _base(cell)


def _alike(gap: Decimal, others: Sequence[Decimal]) -> int:
    return sum(abs(other - gap) <= abs(gap) * ALIKE for other in others)


def _may_be_a_price(cell: Cell, gap: Decimal, table: Table, *, alone: bool) -> bool:
    if table.names_no_model or not 1 < (1 + gap) * MAX_FACTOR <= MAX_FACTOR**2:
        return False
    # No other day shows our price to be right. Today's file may just be behind.
    return _is_round(gap, cell, table) or (alone and (gap > 0 or cell.day < table.today))


def _is_round(gap: Decimal, cell: Cell, table: Table) -> bool:
    """Other calls would hardly come to just 20% or 50% of ours."""
    blur = table.slack_of(cell) / _base(cell)
    return blur < ROUND_STEP / 50 and abs(gap.remainder_near(ROUND_STEP)) <= blur


def _is_split(cell: Cell) -> bool:
    """Whether each unit of the file can be set against ours alone."""
    units = {part.unit for part in cell.billed if part.usd}
    return not cell.doubts and Cause.DAY_BOUNDARY not in cell.explanations and units <= cell.booked.keys()


def _some_tokens_agree(cell: Cell, table: Table) -> bool:
    plain = [unit for unit in (INPUT_TOKENS, OUTPUT_TOKENS) if unit in cell.booked]
    large = [unit for unit in plain if cell.booked[unit].usd > 100 * table.slack_of(cell)]
    return _is_split(cell) and any(_agrees(cell, unit, table) for unit in large)


def _agrees(cell: Cell, unit: str, table: Table) -> bool:
    theirs = cell.billed_for(unit)
    return abs(theirs.usd - cell.booked[unit].usd) <= table.slack(theirs.usd, theirs.lines)


def _has_price(part: Part) -> bool:
    return bool(part.usd and part.quantity) and part.unit != REPORTED_COST


def _implied(ours: Part, factor: Decimal) -> ImpliedPrice:
    per = MILLION if ours.unit in TOKEN_UNITS else 1
    our_usd = ours.usd * per / ours.quantity
    return ImpliedPrice(ours.unit, per, _FOUR_DIGITS.plus(our_usd), _FOUR_DIGITS.plus(our_usd * factor))


def _times(factor: Decimal) -> str:
    return f"The file has {_FOUR_DIGITS.normalize(factor):f} times our cost"
