"""Undoing a charge or a top-up. Each is a new row, with an actor and a reason."""

from billing.book.credits import check_amount
from billing.book.operations import Refund, Reverse
from billing.book.refusals import Reason, Refused, reused_key
from billing.book.state import Account, Books
from billing.ledger.rows import Kind, Row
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
            if op.credits not in (None, first.amount):
                raise reused_key()
            return first
    charges = [row for row in rows if row.kind in (Kind.CALL, Kind.SETTLEMENT, Kind.CORRECTION)]
    if not charges:
        raise Refused(
            Reason.NOT_FOUND, f"This tenant has no settled request {clean(op.req_id)}. Check the id."
        )
    left = -sum((row.amount for row in rows), ZERO)
    credits = left if op.credits is None else op.credits
    check_amount(credits)
    if not left:
        raise Refused(Reason.CONFLICT, "This request was free or is already refunded in full.")
    if not 0 < credits <= left:
        raise Refused(Reason.INVALID_REQUEST, f"Refund more than 0 and at most {plain(left)} credits.")

    row = _row(Kind.REFUND, op, books)
    row.op_id, row.amount = op.op_id, credits
    for name in _OF_THE_REQUEST:
        setattr(row, name, getattr(charges[-1], name))
    books.after_repricing(account)
    return books.post_audited(account, row)


def reverse(op: Reverse, account: Account, books: Books) -> Row:
    rows = books.record(account, op.req_id)
    if not rows or rows[0].kind is not Kind.TOP_UP:
        raise Refused(Reason.NOT_FOUND, f"This tenant has no top-up {clean(op.req_id)}. Check the id.")
    if rows[-1].kind is Kind.REVERSAL:
        return rows[-1]

    row = _row(Kind.REVERSAL, op, books)
    books.lots(account)
    # Credits that expired were never used, so they are not taken a second time. A rollover is the same credits.
    lots = Lot.objects.filter(tenant_id=account.tenant_id)
    lot = lots.get(seq=rows[0].seq)
    row.amount, carried = -lot.credits, [lot]
    while carried:
        row.amount += sum(part.expired for part in carried)
        carried = list(lots.filter(rolled_from__in=[part.seq for part in carried]))
    row.extra = {"lot": lot.seq, "paid_usd": plain(lot.paid_usd)}
    return books.post_audited(account, row)


def _row(kind: Kind, op: Refund | Reverse, books: Books) -> Row:
    if not op.reason.strip():
        raise Refused(Reason.INVALID_REQUEST, f"A {kind} needs a reason.")
    return Row(
        kind=kind,
        req_id=op.req_id,
        ts=books.now,
        started_at=books.now,
        actor=clean(op.actor),
        reference=clean(op.reference),
        detail=clean(op.reason, 1000),
    )
