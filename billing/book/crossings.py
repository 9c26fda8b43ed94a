"""The alerts that a transaction raises. What has been said is kept with the account, under its lock."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from billing.book.state import Account, Alerted, Books, Budget
from billing.ledger.rows import Kind, Row
from billing.models import Event
from billing.models.limits import NEARLY_USED
from billing.money import ZERO, plain
from billing.outbox import Notice
from providers.outcomes import Status
from tenants.models import Tenant

# Where large calls are refused and small ones pass, each small one must not set up another alert.
QUIET = timedelta(hours=1)


def check_balance(books: Books, account: Account) -> None:
    """Once a transaction's rows are all in, so that the instant between two allowances is no crossing."""
    if (account.alerted or account.balance <= account.low_balance) and account.seq:
        balance(books, account)


def balance(books: Books, account: Account, *, admitted: bool = False, needed: Decimal | None = None) -> None:
    """`needed` is the hold of a call that has just been refused."""
    tenant, before = books.catalog.access.tenants[account.tenant_id], account.alerted or Alerted()
    if tenant.state == Tenant.State.CLOSED:
        return
    low = account.low_balance > 0 and account.balance <= account.low_balance
    after = (
        Alerted(low) if tenant.exempt else _next(before, low, account.balance, books.now, admitted, needed)
    )
    if after == before:
        return
    account.alerted = None if after == Alerted() else after
    books.changes.accounts[account.tenant_id] = account
    figures = {"balance": plain(account.balance), "available": plain(account.available)}
    if after.warned and not before.warned:
        _raise(books, account.tenant_id, Event.BALANCE_LOW, **figures, threshold=plain(account.low_balance))
    if after.stopped_at not in (None, before.stopped_at):
        _raise(books, account.tenant_id, Event.BALANCE_BLOCKED, **figures, needed=_plain(needed))


def budget(
    books: Books,
    budget: Budget,
    period: tuple[datetime, datetime],
    *,
    admitted: bool = False,
    needed: Decimal | None = None,
) -> None:
    """Its count must be for the present period."""
    before, near = budget.alerted or Alerted(), budget.spent >= budget.credits * NEARLY_USED
    start, resets_at = period
    if before.stopped_at and before.stopped_at < start:
        before = Alerted()
    after = _next(before, near, budget.credits - budget.spent, books.now, admitted, needed)
    if after == (budget.alerted or Alerted()):
        return
    budget.alerted = None if after == Alerted() else after
    books.changes.budgets[budget.budget_id] = budget
    figures = {
        "budget": budget.budget_id,
        "period": budget.period,
        "key": budget.key_id,
        "user": budget.user,
        "credits": plain(budget.credits),
        "spent": plain(budget.spent),
        "resets_at": resets_at,
        "enforced": not books.catalog.access.tenants[budget.tenant_id].exempt,
    }
    if after.stopped_at not in (None, before.stopped_at):
        _raise(books, budget.tenant_id, Event.BUDGET_REACHED, **figures, needed=_plain(needed))
    elif after.warned and not before.warned:
        _raise(books, budget.tenant_id, Event.BUDGET_NEAR, **figures)


def job_ended(books: Books, account: Account, row: Row, state: str) -> Notice:
    data = {
        **{name: getattr(row, name) for name in ("req_id", "job_id", "upstream", "model", "user", "tags")},
        "status": state,
        "credits": plain(row.credits),
        "basis": row.basis,
        "corrected": row.kind is Kind.CORRECTION,
    }
    given_up = state == Status.ABANDONED and not data["corrected"]
    event = Event.JOB_ABANDONED if given_up else Event.JOB_SETTLED
    return Notice(event, account.tenant_id, data, books.now)


def _next(
    before: Alerted, warned: bool, left: Decimal, now: datetime, admitted: bool, needed: Decimal | None
) -> Alerted:
    """A stop begins when nothing is left or a call is refused. It ends when more is left, or calls pass again."""
    if before.stopped_at:
        passing = admitted and left > 0 and now - before.stopped_at >= QUIET
        if not passing and left <= before.left:
            return Alerted(warned, before.stopped_at, before.left)
    if left <= 0 or needed is not None:
        return Alerted(warned, now, max(left, ZERO))
    return Alerted(warned)


def _raise(books: Books, tenant_id: int, event: Event, **data: Any) -> None:
    books.changes.alerts.append(Notice(event, tenant_id, data, books.now))


def _plain(amount: Decimal | None) -> str | None:
    return None if amount is None else plain(amount)
