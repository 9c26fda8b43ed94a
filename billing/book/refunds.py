"""Undoing a charge or a top-up. Each is a new row, with an actor and a reason."""

from decimal import Decimal

from billing.book.credits import check_amount
from billing.book.lots import CHARGES
from billing.book.operations import Refund, RefundFloors, Reverse
from billing.book.refusals import Reason, Refused, reused_key
from billing.book.state import Account, Books
from billing.ledger.rows import Basis, Kind, Row
from billing.models import Lot
from billing.money import ZERO, plain
from billing.text import clean

# A refund is counted with its request in every report, so it repeats what the request is grouped by.
_OF_THE_REQUEST = [
    "started_at",
    "key_id",
    "user",
    "tags",
    "exempt",
    "upstream",
    "provider",
    "endpoint",
    "venue",
    "requested_model",
    "model",
    "job_id",
    "status",
    "credits_per_usd",
]


def refund(op: Refund, account: Account, books: Books) -> Row:
    rows = books.record(account, op.req_id)
    for first in rows:
        if first.kind is Kind.REFUND and first.op_id == op.op_id:
            if op.credits not in (None, first.amount) or op.fingerprint != first.fingerprint:
                raise reused_key()
            return first
    charge, left = standing(rows)
    if not charge:
        raise Refused(
            Reason.NOT_FOUND, f"This tenant has no settled request {clean(op.req_id)}. Check the id."
        )
    credits = left if op.credits is None else op.credits
    check_amount(credits)
    if not left:
        raise Refused(Reason.CONFLICT, "This request was free or is already refunded in full.")
    if not 0 < credits <= left:
        raise Refused(Reason.INVALID_REQUEST, f"Refund more than 0 and at most {plain(left)} credits.")

    row = _refund_of(charge, credits, op, books)
    row.op_id, row.fingerprint, row.reference = op.op_id, op.fingerprint, clean(op.reference)
    books.after_repricing(account)
    return books.post_audited(account, row)


def refund_floors(op: RefundFloors, account: Account, books: Books) -> list[Row]:
    """Whoever chose the floors did so without the lock, so each is looked at again."""
    booked = []
    for req_id in op.floors:
        charge, left = standing(books.record(account, req_id))
        if charge and charge.basis is Basis.FLOOR and left:
            row = _refund_of(charge, left, op, books)
            row.op_id = op.req_id
            booked.append(books.post(account, row))
    books.after_repricing(account)
    return booked


def standing(rows: list[Row]) -> tuple[Row | None, Decimal]:
    """From a request's rows: the charge that stands, if it has settled, and what could still be refunded."""
    charge = next((row for row in reversed(rows) if row.kind in CHARGES), None)
    return charge, -sum((row.amount for row in rows), ZERO)


def reverse(op: Reverse, account: Account, books: Books) -> Row:
    rows = books.record(account, op.req_id)
    if not rows or rows[0].kind is not Kind.TOP_UP:
        raise Refused(Reason.NOT_FOUND, f"This tenant has no top-up {clean(op.req_id)}. Check the id.")
    if rows[-1].kind is Kind.REVERSAL:
        return rows[-1]

    row = _row(Kind.REVERSAL, op.req_id, op, books)
    books.lots(account)
    lot = Lot.objects.get(tenant_id=account.tenant_id, seq=rows[0].seq)
    row.amount, row.reference = -reversible(lot), clean(op.reference) or lot.reference
    row.extra = {"lot": lot.seq, "paid_usd": plain(lot.paid_usd)}
    return books.post_audited(account, row)


def reversible(lot: Lot) -> Decimal:
    """Credits that expired were never used, so they are not taken a second time. A rollover is the same credits."""
    credits, carried = lot.credits, [lot]
    while carried:
        credits -= sum(part.expired for part in carried)
        seqs = [part.seq for part in carried]
        carried = list(Lot.objects.filter(tenant_id=lot.tenant_id, rolled_from__in=seqs))
    return credits


def _refund_of(charge: Row, credits: Decimal, op: Refund | RefundFloors, books: Books) -> Row:
    row = _row(Kind.REFUND, charge.req_id, op, books)
    row.amount = credits
    for name in _OF_THE_REQUEST:
        setattr(row, name, getattr(charge, name))
    return row


def _row(kind: Kind, req_id: str, op: Refund | RefundFloors | Reverse, books: Books) -> Row:
    if not op.reason.strip():
        raise Refused(Reason.INVALID_REQUEST, f"A {kind} needs a reason.")
    return Row(
        kind=kind,
        req_id=req_id,
        ts=books.now,
        started_at=books.now,
        actor=clean(op.actor),
        detail=clean(op.reason, 1000),
    )
