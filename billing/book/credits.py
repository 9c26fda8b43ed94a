"""Credits that come or go without a call."""

from billing.book.operations import Adjust, TopUp
from billing.book.refusals import Reason, Refused, reused_key
from billing.book.state import Account, Books
from billing.ledger.rows import Kind, Row
from billing.models import Lot
from billing.money import CREDIT, MAX_AMOUNT, plain
from billing.text import clean


def top_up(op: TopUp, account: Account, books: Books) -> Row:
    if first := _first_result(op, account, books):
        return first
    if op.credits <= 0:
        raise Refused(Reason.INVALID_REQUEST, "A top-up must be above 0 credits. To take credits, adjust.")
    terms = {
        "source": op.source,
        "paid_usd": op.paid_usd,
        "priority": op.priority,
        "expires_at": op.expires_at,
    }
    row = _post(Kind.TOP_UP, op, account, books)
    row.extra = terms
    _add_lot(books, account, row, **terms)
    return row


def adjust(op: Adjust, account: Account, books: Books) -> Row:
    if first := _first_result(op, account, books):
        return first
    if not op.reason.strip() or not op.credits:
        raise Refused(Reason.INVALID_REQUEST, "An adjustment needs a reason and an amount other than 0.")
    row = _post(Kind.ADJUSTMENT, op, account, books)
    row.detail = clean(op.reason, 1000)
    if op.credits > 0:
        _add_lot(books, account, row, source=Lot.Source.GRANT)
    return row


def _first_result(op: TopUp | Adjust, account: Account, books: Books) -> Row | None:
    if (
        not op.credits.is_finite()
        or abs(op.credits) > MAX_AMOUNT
        or op.credits != op.credits.quantize(CREDIT)
    ):
        raise Refused(
            Reason.INVALID_REQUEST,
            f"Give at most {plain(MAX_AMOUNT)} credits, with at most 9 decimal places.",
        )
    for row in books.record(account, op.req_id):
        if row.fingerprint != op.fingerprint or row.amount != op.credits:
            raise reused_key()
        return row
    return None


def _post(kind: Kind, op: TopUp | Adjust, account: Account, books: Books) -> Row:
    row = Row(
        kind=kind,
        req_id=op.req_id,
        fingerprint=op.fingerprint,
        ts=books.now,
        started_at=books.now,
        actor=clean(op.actor),
        reference=clean(op.reference),
        amount=op.credits,
    )
    return books.post(account, row)


def _add_lot(books: Books, account: Account, row: Row, **terms: object) -> None:
    lot = Lot(tenant_id=account.tenant_id, seq=row.seq, created_at=row.ts, reference=row.reference, **terms)
    lot.credits = lot.remaining = row.amount
    books.changes.created.append(lot)
