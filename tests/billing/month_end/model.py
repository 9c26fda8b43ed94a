"""A tenant's books as docs/money.md and docs/month-end.md describe them, in fractions. It shares no code with them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fractions import Fraction

NEVER = datetime(9999, 1, 1, tzinfo=UTC)


@dataclass(eq=False)
class Lot:
    left: Fraction
    price: Fraction
    expires: datetime = NEVER
    priority: int = 0
    of_plan: bool = False
    lapsed: Fraction = 0


@dataclass(eq=False)
class Request:
    model: str
    started: datetime
    rate: int
    hold: Fraction
    month: str = ""  # in which it was charged
    floor: bool = False
    charge: Fraction = 0
    refunded: Fraction = 0
    drew: dict = field(default_factory=lambda: defaultdict(Fraction))  # by lot; None is debt

    @property
    def net(self):
        return sum(self.drew.values())


class Model:
    def __init__(self, exempt):
        self.exempt, self.plan, self.now = exempt, None, None
        self.lots, self.open, self.debt, self.repaid = [], [], Fraction(0), defaultdict(Fraction)
        self.lines = defaultdict(
            Counter
        )  # by month, then by (kind, model or source, the month that it concerns)
        self.usd = defaultdict(Counter)
        self.cost = defaultdict(Counter)  # by month and model
        self.unpriced = Counter()

    @property
    def month(self):
        return f"{self.now:%Y-%m}"

    @property
    def balance(self):
        return sum(lot.left for lot in self.lots) - self.debt

    @property
    def owed(self):
        return sum(lot.left * lot.price for lot in self.lots)

    def advance(self, now):
        self.now, plan = now, self.plan
        while plan and plan["starts"][0] <= now:
            start, room = plan["starts"].pop(0), plan["cap"]
            for lot, free in self._expired(start):
                if lot.of_plan and lot.expires == start and (rolled := min(room, free)):
                    room, lot.left = room - rolled, lot.left - rolled
                    self._add(Lot(rolled, lot.price, plan["starts"][0], of_plan=True))
            self.top_up("allowance", plan["credits"], plan["paid"], expires=plan["starts"][0], of_plan=True)
        for lot, free in self._expired(now):
            lot.lapsed += free
            self._take(lot, free, "expiry")
            self._book("expiry", -free)

    def top_up(self, source, credits, paid, **terms):
        self._book("top_up", credits, source)
        self.usd[self.month]["cash"] += paid
        return self._add(Lot(Fraction(credits), Fraction(paid) / credits, **terms))

    def adjust(self, credits):
        self._book("adjustment", credits)
        if credits > 0:
            self._add(Lot(Fraction(credits), Fraction(0)))
        else:
            self._draw(-credits, self.now, "adjustment")

    def reverse(self, lot, credits, paid):
        due = credits - lot.lapsed
        self._book("reversal", -due)
        self.usd[self.month]["cash reversed"] += paid
        self._take(lot, unspent := min(lot.left, due), "reversal")
        self._draw(due - unspent, self.now, "reversal")
        lot.expires = NEVER

    def settle(self, request, usd, floor=False):
        if request in self.open:
            self.open.remove(request)
        request.month, request.floor, request.charge = self.month, floor, _charge(usd, request.rate)
        self.cost[self.month][request.model] += 0 if floor else usd
        self.unpriced[self.month] += floor
        self._move(request, -request.charge, "floor" if floor else "charge")

    def correct(self, request, usd):
        request.floor, request.charge = False, _charge(usd, request.rate)
        self.cost[self.month][request.model] += usd
        self.unpriced[self.month] -= request.month == self.month
        self._move(request, request.net - max(request.charge - request.refunded, 0), "correction")

    def refund(self, request, credits):
        request.refunded += credits
        self._move(request, credits, "refund")

    def _move(self, request, amount, kind):
        self._book(kind, amount, request.model, request.month if request.month != self.month else "")
        for lot, credits in self._draw(max(-amount, 0), request.started, "use"):
            request.drew[lot] += credits
        for lot in reversed(request.drew):
            if back := min(max(amount, 0), request.drew[lot]):
                amount, request.drew[lot] = amount - back, request.drew[lot] - back
                self._take(lot, -back, "use")
                if lot and self.now < lot.expires:
                    self._repay(lot, min(self.debt, lot.left))
        for lot in reversed(self.repaid):
            self._repay(lot, -min(self.repaid[lot], max(-self.debt, 0)), undoing=True)

    def _book(self, kind, amount, name="", concerns=""):
        self.lines[self.month][kind, name, concerns] += amount

    def _add(self, lot):
        self.lots.append(lot)
        self._repay(lot, min(self.debt, lot.left))
        return lot

    def _repay(self, lot, credits, undoing=False):
        if credits > 0 or undoing:
            self._take(lot, credits, "use")
            self.debt, self.repaid[lot] = self.debt - credits, self.repaid[lot] + credits

    def _in_order(self):
        return sorted((lot for lot in self.lots if lot.left), key=lambda lot: (lot.priority, lot.expires))

    def _draw(self, credits, started, why):
        drawn = []
        for lot in [*(lot for lot in self._in_order() if started < lot.expires), None]:
            if part := min(credits, lot.left) if lot else credits:
                self._take(lot, part, why)
                drawn.append((lot, part))
                credits -= part
        return drawn

    def _take(self, lot, credits, why):
        if lot:
            lot.left -= credits
            self.usd[self.month][why] += credits * lot.price
        else:
            self.debt += credits

    def _expired(self, by):
        """Each expired lot, with what no hold keeps alive. Here, lots that expire are drawn before any other."""
        found, kept = [], 0
        for lot in self._in_order():
            if lot.expires <= by:
                held = sum(request.hold for request in self.open if request.started < lot.expires)
                keep = min(lot.left, held - kept)
                found.append((lot, lot.left - keep))
                kept += keep
        return found


def _charge(usd, rate):
    return Fraction(-(-usd * rate * 10**9 // 1), 10**9)
