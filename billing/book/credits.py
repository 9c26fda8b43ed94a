"""Credits that come or go without a call."""

from decimal import Decimal

from billing.book.lots import lot_terms
from billing.book.operations import Adjust, TopUp
from billing.book.refusals import Reason, Refused, reused_key
from billing.book.state import Account, Books
from billing.ledger.rows import Kind, Row
from billing.money import CREDIT, MAX_AMOUNT, plain
from billing.text import clean


def top_up(op: TopUp, account: Account, books: Books) -> Row:
    if first := _first_result(op, account, books):
        return first
    if op.credits <= 0:
        raise Refused(Reason.INVALID_REQUEST, "A top-up must be above 0 credits. To take credits, adjust.")
    if op.expires_at and op.expires_at <= books.now:
        raise Refused(Reason.INVALID_REQUEST, "expires_at has passed. Give a later time, or none.")
    row = _row(Kind.TOP_UP, op, books)
    row.extra = lot_terms(op.source, op.paid_usd, op.priority, op.expires_at)
    if op.expires_at:
        books.wake_by(account, op.expires_at)
    return books.post_audited(account, row)


def adjust(op: Adjust, account: Account, books: Books) -> Row:
    if first := _first_result(op, account, books):
        return first
    if not op.reason.strip() or not op.credits:
        raise Refused(Reason.INVALID_REQUEST, "An adjustment needs a reason and an amount other than 0.")
    row = _row(Kind.ADJUSTMENT, op, books)
    row.detail = clean(op.reason, 1000)
    return books.post_audited(account, row)


def check_amount(credits: Decimal) -> None:
    if not credits.is_finite() or abs(credits) > MAX_AMOUNT or credits != credits.quantize(CREDIT):
        raise Refused(
            Reason.INVALID_REQUEST,
            f"Give at most {plain(MAX_AMOUNT)} credits, with at most 9 decimal places.",
        )


def _first_result(op: TopUp | Adjust, account: Account, books: Books) -> Row | None:
    check_amount(op.credits)
    rows = books.record(account, op.req_id)
    if rows and (rows[0].fingerprint != op.fingerprint or rows[0].amount != op.credits):
        raise reused_key()
    return rows[0] if rows else None


def _row(kind: Kind, op: TopUp | Adjust, books: Books) -> Row:
    return Row(
        kind=kind,
        req_id=op.req_id,
        fingerprint=op.fingerprint,
        ts=books.now,
        started_at=books.now,
        actor=clean(op.actor),
        reference=clean(op.reference),
        amount=op.credits,
    )
