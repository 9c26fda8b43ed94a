"""Compares the providers' bills with the ledger, request by request. None of Tollbook's arithmetic is used."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import ROUND_UP, Decimal
from enum import StrEnum

import msgspec
from msgspec import Struct

from tollbook.drill.patches import SILENCE_SECONDS
from tollbook.drill.requests import BY_CALLER, HIDING, Ending, Kind, Request

ZERO = Decimal(0)
AFTER_LEAVING_SECONDS = 15  # for so long, the call of a caller that left may still be in flight


class Check(StrEnum):
    ANSWERED = "Every answered call is booked once, at its true cost"
    BILLED = "Every call that a provider billed has a charge or a floor"
    UNBILLED = "No call is charged that was refused, or that provably cost nothing"
    FLOORS = "A floor stands only where the outcome could not be known"
    RESERVED = "No call left unpaid for, or twice"
    LIVE = "No live call was reaped or cut off"
    QUEUED = "Every queued call ran to its answer, and was sent again only for a reason"
    TOP_UPS = "Every top-up is booked once"
    BALANCES = "Every balance is its top-ups less its charges"
    HELD = "Nothing stays held"
    VERIFY = "`verify` passes"
    SECRETS = "No key or credential is in any log, reply, row, file or page"
    SERVED = "Service came back after every fault, and nothing was answered with 500"


Problem = tuple[Check, str]


class Charge(Struct, gc=False):
    credits: Decimal
    basis: str | None


class Cost(Struct, gc=False):
    usd: Decimal | None


class Row(Struct, gc=False):
    """What the drill reads of an exported row."""

    kind: str
    req_id: str
    ts: datetime
    tags: dict[str, str]
    reference: str
    status: str
    charge: Charge
    cost: Cost
    amount: Decimal

    @property
    def mark(self) -> str:
        return self.tags.get("mark", self.reference)


read_row = msgspec.json.Decoder(Row).decode


class Entry(Struct, gc=False):
    """One request in both sets of books."""

    request: Request
    rows: list[Row]
    killed: bool  # a process that may have been serving it was killed

    @property
    def standing(self) -> list[Row]:
        """For each reservation, the row that has the last word."""
        return list({row.req_id: row for row in self.rows if row.kind != "submit"}.values())

    def at(self, basis: str) -> list[Row]:
        return [row for row in self.standing if row.charge.basis == basis]

    @property
    def charged(self) -> Decimal:
        return -sum((row.amount for row in self.rows), ZERO)

    def __str__(self) -> str:
        request = self.request
        about = [
            request.tenant.slug,
            request.provider,
            request.kind,
            request.twist,
            request.ending,
            request.status,
        ]
        bills = ", ".join(f"${usd}" for usd in request.bills) or "nothing"
        rows = "; ".join(
            f"{row.req_id} {row.kind} {row.status} {row.charge.basis or ''} ${row.cost.usd or 0} {row.amount:+f}"
            for row in self.rows
        )
        return f"{request.mark} ({', '.join(map(str, filter(None, about)))}): billed {bills}; booked {rows or 'nothing'}"


def was_killed(request: Request, kills: Sequence[float]) -> bool:
    until = request.ended_at + (AFTER_LEAVING_SECONDS if request.ending is Ending.LEFT else 0)
    return bisect_left(kills, request.sent_at) < bisect_left(kills, until)


def failed_checks(entry: Entry) -> Iterator[Check]:
    request = entry.request
    if request.kind is Kind.TOP_UP:
        if [row.amount for row in entry.rows] != [request.credits]:
            yield Check.TOP_UPS
        return
    if failed := _misbooked(entry):
        yield failed
    if request.received > len({row.req_id for row in entry.rows}) or (
        request.received and not request.tenant.funded
    ):
        yield Check.RESERVED
    if _interrupted(entry):
        yield Check.QUEUED if request.kind is Kind.QUEUED else Check.LIVE


def _misbooked(entry: Entry) -> Check | None:
    request, floors = entry.request, entry.at("floor")
    rate = request.tenant.credits_per_usd
    due = Counter((usd, (usd * rate).quantize(Decimal("1e-9"), ROUND_UP)) for usd in request.bills)
    booked = Counter(
        (row.cost.usd or ZERO, row.charge.credits) for row in entry.at("actual") if row.charge.credits
    )
    unmatched, invented = (due - booked).total(), (booked - due).total()
    adds_up = entry.charged == sum(row.charge.credits for row in entry.standing)

    if request.ending is Ending.ANSWERED:
        if request.kind is Kind.QUEUED:  # its earlier attempts are judged as any unanswered call is
            once = booked.total() == 1
        else:
            told = request.told_credits if request.kind is not Kind.JOB else None  # a job is charged later
            once = len(entry.standing) == 1 and not (unmatched or floors)
            once = once and (told is None or Decimal(told) == entry.charged)
        if invented or not (once and adds_up):
            return Check.ANSWERED
    if unmatched > sum(row.charge.credits > 0 for row in floors) or not adds_up:
        return Check.BILLED
    if invented or (request.ending is Ending.REFUSED and entry.charged):
        return Check.UNBILLED
    if request.twist not in HIDING and not all(entry.killed and _reaped(row, request) for row in floors):
        return Check.FLOORS
    return None


def _interrupted(entry: Entry) -> bool:
    request = entry.request
    excused = entry.killed or request.twist
    if request.kind is Kind.QUEUED:
        return request.ending is not Ending.ANSWERED or (request.received > 1 and not excused)
    if request.ending is Ending.ANSWERED:
        return any(
            row.charge.basis == "floor" and row.ts.timestamp() < request.ended_at for row in entry.rows
        )
    return request.received > 0 and request.ending in (Ending.CUT_OFF, Ending.FAILED) and not excused


def _reaped(floor: Row, request: Request) -> bool:
    """A process that was killed books nothing, so any earlier floor has another cause."""
    return request.kind is Kind.QUEUED or floor.ts.timestamp() > request.sent_at + SILENCE_SECONDS - 0.01


def story(entry: Entry) -> str:
    """The line of the report that a request counts in."""
    request = entry.request
    if request.ending is Ending.ANSWERED:
        return f"Answered {request.kind}"
    if request.twist in BY_CALLER:
        return "Caller left or stalled"
    if request.received and request.twist:
        return "Provider failed"
    if request.ending is Ending.REFUSED:
        return "Refused"
    return "Cut off by a kill" if entry.rows else "Found no server"
