"""Which lot each row draws. The result depends on the ledger alone, so it can be worked out at any time."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from decimal import Decimal
from operator import attrgetter
from typing import Any

from billing.ledger.rows import Kind, Row
from billing.models import Draw, Lot
from billing.money import ZERO, plain, round_usd

NEVER = datetime.max.replace(tzinfo=UTC)
CHARGES = (Kind.CALL, Kind.SETTLEMENT, Kind.CORRECTION)
# What a replayed row needs.
COLUMNS = ("seq", "kind", "req_id", "ts", "started_at", "reference", "amount", "extra")
_USE = Draw.Kind.USE

Shares = list[tuple[Lot | None, Decimal]]  # None is debt


def draw_order(lot: Lot) -> tuple[int, datetime, int]:
    return lot.priority, lot.expires_at or NEVER, lot.seq


def shares_of(credits: Decimal, started_at: datetime, lots: Iterable[Lot]) -> Shares:
    """How a charge falls on lots given in draw order. An expired lot still pays for calls that it held."""
    shares: Shares = []
    for lot in lots:
        if lot.remaining and (lot.expires_at is None or started_at < lot.expires_at):
            if credits <= lot.remaining:
                return [*shares, (lot, credits)]
            shares.append((lot, lot.remaining))
            credits -= lot.remaining
    return [*shares, (None, credits)]


def lot_terms(source: str, paid_usd: Decimal, priority: int, expires_at: datetime | None) -> dict[str, Any]:
    """A top-up's terms, as its row keeps them."""
    expiry = expires_at and expires_at.astimezone(UTC).isoformat()
    return {
        "source": source,
        "paid_usd": plain(round_usd(paid_usd)),
        "priority": priority,
        "expires_at": expiry,
    }


class Replay:
    """Takes rows in order. To undo something, it needs all the lots, and the draws of that and of repayments."""

    def __init__(
        self,
        tenant_id: int,
        lots: list[Lot],
        draws: list[Draw],
        debt: Decimal,
        record: Callable[[str], list[Row]],
    ) -> None:
        self.tenant_id, self.draws, self.debt, self._record = tenant_id, draws, debt, record
        self.lots = {lot.seq: lot for lot in lots}
        self._live = sorted((lot for lot in lots if lot.remaining), key=draw_order)

    def take(self, row: Row) -> None:
        if row.kind in CHARGES and row.amount <= 0:
            if row.amount and not self._extends_run(row):
                self._draw(row, Draw.Kind.USE, shares_of(-row.amount, row.started_at, self._live))
        elif row.kind in (Kind.REFUND, Kind.CORRECTION):
            self._give_back(row)
        elif row.kind in (Kind.TOP_UP, Kind.ADJUSTMENT) and row.amount > 0:
            self._add(row, row.amount, row.extra or {"source": Lot.Source.GRANT})
        elif row.kind == Kind.ADJUSTMENT:
            self._draw(row, Draw.Kind.ADJUSTMENT, shares_of(-row.amount, row.ts, self._live))
        elif row.kind == Kind.EXPIRY:
            self._expire(row, self.lots[row.extra["lot"]])
        elif row.kind == Kind.REVERSAL:
            self._reverse(row, self.lots[row.extra["lot"]])

    def _extends_run(self, row: Row) -> bool:
        """Nearly every charge falls wholly on the lot, or the debt, that the one before it fell on."""
        last = self.draws[-1] if self.draws else None
        if not last or last.kind != _USE or last.split or last.month != row.ts.date().replace(day=1):
            return False
        (lot, credits), *others = shares_of(-row.amount, row.started_at, self._live)
        if others or last.lot_seq != (lot and lot.seq):
            return False
        self._move(lot, credits)
        last.last_seq, last.credits = row.seq, last.credits + credits
        return True

    def _add(self, row: Row, credits: Decimal, terms: dict[str, Any]) -> None:
        lot = self.lots[row.seq] = Lot(
            tenant_id=self.tenant_id,
            seq=row.seq,
            req_id=row.req_id,
            created_at=row.ts,
            reference=row.reference,
            credits=credits,
            remaining=credits,
            source=terms["source"],
            paid_usd=Decimal(terms.get("paid_usd", 0)),
            priority=terms.get("priority", 0),
            expires_at=datetime.fromisoformat(terms["expires_at"]) if terms.get("expires_at") else None,
            allowance_id=terms.get("allowance"),
            rolled_from=terms.get("rolled_from"),
        )
        insort(self._live, lot, key=draw_order)
        self._repay(row, lot)

    def _expire(self, row: Row, lot: Lot) -> None:
        lot.expired -= row.amount
        self._draw(row, Draw.Kind.EXPIRY, [(lot, -row.amount)])
        if rolled := Decimal(row.extra.get("rolled_over", 0)):
            self._draw(row, Draw.Kind.ROLLOVER, [(lot, rolled)])
            until = datetime.fromisoformat(row.extra["rolled_until"])
            terms = lot_terms(lot.source, lot.paid_usd * rolled / lot.credits, lot.priority, until)
            self._add(row, rolled, terms | {"allowance": lot.allowance_id, "rolled_from": lot.seq})

    def _reverse(self, row: Row, lot: Lot) -> None:
        lot.reversed_at = row.ts
        own = {lot.seq: lot}  # with the lots that its credits rolled over into
        for _, later in sorted(self.lots.items()):
            if later.rolled_from in own:
                own[later.seq] = later
        unspent: Shares = [(part, part.remaining) for part in own.values()]
        spent = -row.amount - sum(credits for _, credits in unspent)
        others = [other for other in self._live if other.seq not in own]
        self._draw(row, Draw.Kind.REVERSAL, [*unspent, *shares_of(spent, row.ts, others)])
        # What a refund brings back to these now makes good what was taken elsewhere, so it must not lapse.
        for part in own.values():
            part.expires_at = None

    def _give_back(self, row: Row) -> None:
        """The last lot drawn gets its credits back first. What was debt goes to whatever has repaid it."""
        left, shares = row.amount, Shares()
        for lot_seq, credits in reversed(self._drawn_by(row).items()):
            if back := min(left, credits):
                shares.append((self.lots[lot_seq] if lot_seq else None, back))
                left -= back
        for lot, credits in shares:
            if lot:
                self._return(row, lot, credits)
            else:
                self._draw(row, Draw.Kind.RETURN, [(None, -credits)])
        if self.debt < 0:
            self._undo_repayments(row)

    def _return(self, row: Row, lot: Lot, credits: Decimal) -> None:
        self._draw(row, Draw.Kind.RETURN, [(lot, -credits)])
        if lot.expires_at is None or row.ts < lot.expires_at:
            self._repay(row, lot)

    def _undo_repayments(self, row: Row) -> None:
        repaid: dict[int, Decimal] = defaultdict(Decimal)
        for draw in self.draws:
            if draw.kind == Draw.Kind.REPAYMENT and draw.lot_seq:
                repaid[draw.lot_seq] += draw.credits
        for lot_seq, credits in reversed(repaid.items()):
            back = min(credits, -self.debt)
            self._draw(row, Draw.Kind.REPAYMENT, [(self.lots[lot_seq], -back), (None, back)])

    def _repay(self, row: Row, lot: Lot) -> None:
        if (repaid := min(self.debt, lot.remaining)) > 0:
            self._draw(row, Draw.Kind.REPAYMENT, [(lot, repaid), (None, -repaid)])

    def _drawn_by(self, row: Row) -> dict[int | None, Decimal]:
        """What the earlier rows of a request took from each lot, less what they gave back."""
        drawn: dict[int | None, Decimal] = defaultdict(Decimal)
        for earlier in self._record(row.req_id):
            if earlier.seq < row.seq and earlier.amount:
                first = bisect_left(self.draws, earlier.seq, key=attrgetter("last_seq"))
                after = bisect_right(self.draws, earlier.seq, key=attrgetter("first_seq"))
                for draw in self.draws[first:after]:
                    if draw.kind != Draw.Kind.REPAYMENT:
                        whole = draw.kind == Draw.Kind.USE and not draw.split
                        drawn[draw.lot_seq] += -earlier.amount if whole else draw.credits
        return drawn

    def _draw(self, row: Row, kind: Draw.Kind, shares: Shares) -> None:
        month, split = row.ts.date().replace(day=1), len(shares) > 1
        for lot, credits in shares:
            if credits:
                self.draws.append(
                    Draw(
                        tenant_id=self.tenant_id,
                        lot_seq=self._move(lot, credits),
                        kind=kind,
                        first_seq=row.seq,
                        last_seq=row.seq,
                        split=split,
                        month=month,
                        credits=credits,
                    )
                )

    def _move(self, lot: Lot | None, credits: Decimal) -> int | None:
        if lot is None:
            self.debt += credits
            return None
        if lot.remaining == ZERO:
            insort(self._live, lot, key=draw_order)
        lot.remaining -= credits
        if lot.remaining == ZERO:
            self._live = [other for other in self._live if other is not lot]
        return lot.seq
