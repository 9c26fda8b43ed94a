"""What the lots held, and what left them, in a month. Each credit is worth what was paid for its own lot."""

from collections import defaultdict
from datetime import date
from decimal import Decimal

from psycopg.sql import quote

from billing.models import Draw
from billing.money import ZERO, round_usd
from billing.reports import months
from billing.reports.fold import columns, fetch

# A rollover comes last, so that it takes the very value that the lot made from it is given.
_ORDER = sorted(Draw.Kind.values, key=lambda kind: kind == Draw.Kind.ROLLOVER)


class Valuation:
    """Of one tenant."""

    def __init__(self) -> None:
        self.seq = 0  # the last row that the lots had taken in
        self.remaining = self.opening_debt = self.closing_debt = ZERO  # in credits
        self.opening_usd = self.closing_usd = ZERO
        self.drawn_usd: dict[str, Decimal] = dict.fromkeys(_ORDER, ZERO)  # by the kind of draw


def valuations(month: date) -> dict[int, Valuation]:
    """Works back from the lots as they are now. They must have caught up with the month's rows."""
    start, end = (quote(months.start_of(months.shifted(month, by))) for by in (0, 1))
    since = f"billing_draw WHERE month >= {quote(month)}"
    lots, draws, debts = fetch(
        f"""SELECT {columns("tenant_id", "seq", "credits", "remaining", "paid_usd", f"created_at < {start}", "rolled_from")}
            FROM billing_lot lot WHERE created_at < {end}
            AND (remaining > 0 OR EXISTS (SELECT FROM {since} AND tenant_id = lot.tenant_id AND lot_seq = lot.seq))""",
        f"""SELECT {columns("tenant_id", "lot_seq", "phase", "sum(credits)")}
            FROM (SELECT *, CASE WHEN month = {quote(month)} THEN kind ELSE 'later' END AS phase FROM {since}) draws
            GROUP BY tenant_id, lot_seq, phase""",
        f"SELECT {columns('tenant_id', 'seq', 'debt')} FROM billing_drawmark",
    )
    drawn: dict[tuple[int, int | None], dict[str, Decimal]] = defaultdict(dict)
    for tenant_id, lot_seq, phase, credits in draws:
        drawn[tenant_id, lot_seq][phase] = credits

    found: dict[int, Valuation] = defaultdict(Valuation)
    for tenant_id, seq, debt in debts:
        by_kind, value = drawn[tenant_id, None], found[tenant_id]
        value.seq, value.closing_debt = seq, debt - by_kind.pop("later", ZERO)
        value.opening_debt = value.closing_debt - sum(by_kind.values())
    for tenant_id, seq, credits, remaining, paid_usd, older, rolled_from in lots:
        by_kind, value = drawn[tenant_id, seq], found[tenant_id]
        remaining += by_kind.pop("later", ZERO)
        value.remaining += remaining
        # Only what is left is ever rounded, so the parts of a lot add up to exactly what was paid for it.
        left = remaining + sum(by_kind.values())
        worth = round_usd(paid_usd * left / credits)
        if older:
            value.opening_usd += worth
        elif rolled_from:
            value.drawn_usd[Draw.Kind.ROLLOVER] -= worth
        for kind in filter(by_kind.__contains__, _ORDER):
            left -= by_kind[kind]
            before, worth = worth, round_usd(paid_usd * left / credits)
            value.drawn_usd[kind] += before - worth
        value.closing_usd += worth
    return found
