"""Applies a list of operations in one transaction: lock the accounts, run the rules, write, commit."""

from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import groupby
from operator import attrgetter
from typing import Any

from django.db import InterfaceError, OperationalError, connection, transaction
from django.db.models import Q, Sum

from billing import models, outbox
from billing.book import attempts, clock, credits, crossings, draws, expiry, jobs, refunds, rules, sql
from billing.book import operations as ops
from billing.book.refusals import Reason, Refused
from billing.book.state import Account, Books, Budget, Changes, limit_scopes
from billing.ledger import store as ledger
from billing.ledger.rows import REQUEST_KINDS, Row
from billing.models.ownership import MAX_ID_LENGTH
from billing.money import ZERO
from billing.text import clean
from providers.usage import Ref

MAX_OPERATIONS = 1000
LOCK_WAIT_MS = 10_000

RULES: dict[type[ops.Operation], Callable[[Any, Account, Books], Any]] = {
    ops.Admit: rules.admit,
    ops.Reserve: rules.reserve,
    ops.Restore: rules.restore,
    ops.Submit: jobs.submit,
    ops.EndJob: jobs.end,
    ops.EndAttempt: attempts.end,
    ops.Settle: rules.settle,
    ops.Correct: jobs.correct,
    ops.Reap: rules.reap,
    ops.Own: rules.own,
    ops.TopUp: credits.top_up,
    ops.Adjust: credits.adjust,
    ops.Refund: refunds.refund,
    ops.RefundFloors: refunds.refund_floors,
    ops.Reverse: refunds.reverse,
    ops.SetClock: clock.move,
    ops.Tend: lambda op, account, books: books.wake_by(account, books.now),
}


class CommitInDoubt(OperationalError):
    """The connection failed once the commit was on its way, so the operations may or may not be booked."""


def apply(operations: Sequence[ops.Operation], *, lock_wait_ms: int = LOCK_WAIT_MS) -> list[Any]:
    """Each operation's result, or the `Refused` that says why it changed nothing.

    Inside `atomic()` the operations commit with the caller's other writes. With no wait, those whose
    account is locked are refused as busy.
    """
    if len(operations) > MAX_OPERATIONS:
        raise ValueError(f"Apply at most {MAX_OPERATIONS} operations at once.")
    commit = not connection.in_atomic_block
    with transaction.atomic(savepoint=False):
        books = _open(operations, lock_wait_ms)
        results = [_run(operation, books, lock_wait_ms) for operation in operations]
        for account in books.accounts.values():
            expiry.tend(account, books)
            crossings.check_balance(books, account)
        books.flush(commit=commit)
    return results


def apply_one(operation: ops.Operation) -> Any:
    (result,) = apply([operation])
    if isinstance(result, Refused):
        raise result
    return result


def tend(tenant_id: int) -> None:
    """Book the expiries and allowances that are due, and bring the tenant's lots up to date."""
    apply_one(ops.Tend(tenant_id=tenant_id, req_id=""))
    draws.catch_up(tenant_id)


def _open(operations: Sequence[ops.Operation], lock_wait_ms: int) -> StoredBooks:
    req_ids, scopes, users = [], set[str](), {""}
    for op in operations:
        if isinstance(op, ops.Reserve | ops.Admit):
            scopes.update(limit_scopes(op.caller.key_id, op.upstream))
            users.add(clean(op.caller.user))
            if isinstance(op, ops.Admit) or not op.fingerprint:
                continue  # its id was minted just now, so there is nothing to look up
        elif isinstance(op, ops.Restore):
            users.add(op.reservation.user)
        req_ids.append(clean(op.req_id))
    opening = sql.read({op.tenant_id for op in operations}, req_ids, scopes, users, lock_wait_ms)
    opening.now = clock.pretended.get() or opening.now
    return StoredBooks(opening)


def _run(operation: ops.Operation, books: Books, lock_wait_ms: int) -> Any:
    account = books.accounts.get(operation.tenant_id)
    if account is None and lock_wait_ms:
        return Refused(Reason.NOT_FOUND, "There is no such tenant.")
    if account is None:
        return Refused(Reason.ACCOUNT_BUSY, "This account is busy. Try again.", retry_after_seconds=1)
    expiry.tend(account, books)
    try:
        return RULES[type(operation)](operation, account, books)
    except Refused as refusal:
        return refusal.with_traceback(None)


class StoredBooks(Books):
    def flush(self, *, commit: bool = False) -> None:
        """Write the changes so far, so that a query in this transaction sees them."""
        changes, self.changes = self.changes, Changes()
        for model, instances in groupby(changes.created, attrgetter("__class__")):
            model.objects.bulk_create(list(instances), ignore_conflicts=True)
        if changes.attempts:
            attempts.write_endings(changes.attempts)
        for row in changes.corrected_attempts:
            attempts.write_correction(row)
        if changes.endings:
            jobs.write_endings(list(changes.endings.values()))
        if changes.alerts:
            outbox.write(changes.alerts)
        try:
            sql.write(changes, commit=commit)
        except (OperationalError, InterfaceError) as error:
            if commit and connection.connection.closed:
                connection.close()  # or leaving `atomic` reconnects, and its failure would replace this one
                raise CommitInDoubt(str(error)) from error
            raise

    def record(self, account: Account, req_id: str) -> list[Row]:
        unwritten = [row for row in self.changes.rows.get(account.tenant_id, ()) if row.req_id == req_id]
        return ledger.record(account.tenant_id, clean(req_id)) + unwritten

    def recount(self, budget: Budget, start: datetime) -> None:
        self.flush()
        budget.counted_from = start
        budget.spent, budget.held = budget_use(budget.tenant_id, budget.key_id, budget.user, start)
        self.changes.budgets[budget.budget_id] = budget

    def lots(self, account: Account) -> list[models.Lot]:
        self.flush()
        draws.catch_up(account.tenant_id)
        return draws.live_lots(account.tenant_id)

    def disown_others(self, account: Account, upstream: str, ref: Ref, before: datetime) -> None:
        earlier = models.OwnedId.objects.filter(
            provider_id=clean(ref.id, MAX_ID_LENGTH), upstream=upstream, kind=ref.kind, created_at__lt=before
        )
        earlier.exclude(tenant_id=account.tenant_id).delete()

    def after_repricing(self, account: Account) -> None:
        models.BudgetUse.objects.filter(budget__tenant_id=account.tenant_id).update(counted_from=None)
        for budget in self.budgets.get(account.tenant_id, ()):
            budget.counted_from = None
        self.wake_by(account, self.now)


def budget_use(tenant_id: int, key_id: str | None, user: str, start: datetime) -> tuple[Decimal, Decimal]:
    """What was charged, and what is held, for a budget's calls that started since `start`."""
    calls = Q(started_at__gte=start) & (Q(key_id=key_id) if key_id else Q()) & (Q(user=user) if user else Q())
    charged = ledger.totals(tenant_id, calls & Q(ts__gte=start, kind__in=REQUEST_KINDS), sum=Sum("amount"))
    held = models.Reservation.objects.filter(calls, tenant_id=tenant_id).aggregate(sum=Sum("hold"))
    return -(charged["sum"] or ZERO), held["sum"] or ZERO
