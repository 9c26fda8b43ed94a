"""Recomputes from the ledger everything that is kept beside it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import zip_longest
from typing import Any, Protocol

from django.db import connection, transaction
from django.db.models import Model, QuerySet
from django.forms import model_to_dict

from billing.book import lots
from billing.book.charges import cost_of
from billing.book.lots import Replay
from billing.book.state import limit_scopes
from billing.book.store import budget_use
from billing.ledger import store as ledger
from billing.ledger.rows import Basis, Kind, Row
from billing.models import Account, BudgetUse, Draw, DrawMark, Lot, Reservation
from billing.money import ZERO, plain, to_credits
from providers.outcomes import total_usd

PAGE = 2000
MAX_PROBLEMS = 100  # for one tenant: one bad row can unbalance all those after it


class Check(Protocol):
    """Is shown a tenant's rows, oldest first, and says what does not hold."""

    @property
    def columns(self) -> Iterable[str]:
        """Those that it reads. The others may not be fetched."""

    def see(self, rows: list[Row]) -> Iterator[str]: ...

    def finish(self) -> Iterator[str]: ...


class Balances:
    columns = ("seq", "ts", "amount", "balance_after")

    def __init__(self, account: Account) -> None:
        self.account, self.seq, self.balance = account, 0, ZERO
        self.ts: datetime | None = None

    def see(self, rows: list[Row]) -> Iterator[str]:
        for row in rows:
            if row.seq != self.seq + 1:
                yield f"row {row.seq} follows row {self.seq}"
            if self.ts and row.ts < self.ts:
                yield f"row {row.seq} is dated before the row before it"
            if row.balance_after != self.balance + row.amount:
                yield _differs(f"row {row.seq}: balance_after", row.balance_after, self.balance + row.amount)
            self.seq, self.ts, self.balance = row.seq, row.ts, row.balance_after

    def finish(self) -> Iterator[str]:
        if self.account.seq != self.seq:
            yield f"the account is at row {self.account.seq} and the ledger at row {self.seq}"
        if self.account.balance != self.balance:
            yield _differs("the balance", self.account.balance, self.balance)


class Charges:
    columns = (
        "kind",
        "items",
        "credits",
        "credits_per_usd",
        "basis",
        "cost_usd",
        "unpriced_reason",
        "amount",
    )

    def __init__(self, account: Account) -> None:
        self.tenant_id = account.tenant_id

    def see(self, rows: list[Row]) -> Iterator[str]:
        for row in rows:
            if row.kind is Kind.SUBMIT and row.amount:
                yield f"row {row.seq} is a submit and moves credits"
            if row.kind not in (Kind.CALL, Kind.SETTLEMENT, Kind.CORRECTION):
                continue
            charge = to_credits(total_usd(row.items), row.credits_per_usd or ZERO)
            if row.credits != charge or (row.basis is Basis.ZERO and charge):
                yield _differs(f"row {row.seq}: the charge", row.credits, charge)
            cost_usd = None if row.unpriced_reason else cost_of(row.items)
            if row.cost_usd != cost_usd:
                yield _differs(f"row {row.seq}: the cost", row.cost_usd, cost_usd)
            amount = self._difference(row) if row.kind is Kind.CORRECTION else -row.credits
            if row.amount != amount:
                yield _differs(f"row {row.seq}: the amount", row.amount, amount)

    def finish(self) -> Iterator[str]:
        yield from ()

    def _difference(self, correction: Row) -> Decimal:
        earlier = [
            row for row in ledger.record(self.tenant_id, correction.req_id) if row.seq < correction.seq
        ]
        refunded = sum((row.amount for row in earlier if row.kind is Kind.REFUND), ZERO)
        return -sum((row.amount for row in earlier), ZERO) - max(correction.credits - refunded, ZERO)


class Holds:
    columns = ("kind", "req_id")

    def __init__(self, account: Account) -> None:
        self.account = account
        self.pending: set[str] = set()

    def see(self, rows: list[Row]) -> Iterator[str]:
        for row in rows:
            if row.kind is Kind.SUBMIT:
                self.pending.add(row.req_id)
            elif row.kind is Kind.SETTLEMENT:
                if row.req_id not in self.pending:
                    yield f"row {row.seq} settles a job that was not submitted"
                self.pending.discard(row.req_id)

    def finish(self) -> Iterator[str]:
        account = self.account
        holds = list(Reservation.objects.filter(tenant_id=account.tenant_id))
        jobs = {hold.req_id: hold.hold for hold in holds if hold.submit_seq}
        if account.held != (held := sum((hold.hold for hold in holds), ZERO)):
            yield _differs("the held credits", account.held, held)
        if account.held_by_jobs != (held := sum(jobs.values(), ZERO)):
            yield _differs("the credits held by jobs", account.held_by_jobs, held)
        calls = Counter(s for h in holds if not h.submit_seq for s in limit_scopes(h.key_id, h.upstream))
        if account.in_flight != calls:
            yield "the count of calls in flight differs from the open reservations"
        for req_id in self.pending ^ jobs.keys():
            yield f"job {req_id} must have either a hold or a settlement row"
        uses = BudgetUse.objects.filter(budget__tenant_id=account.tenant_id).select_related("budget")
        for use in uses:
            scope = account.tenant_id, use.budget.key_id, use.budget.user
            if use.counted_from and (use.spent, use.held) != budget_use(*scope, use.counted_from):
                yield f"the count of budget {use.pk} differs from its rows and holds"


class Lots:
    columns = (*lots.COLUMNS, "balance_after")

    def __init__(self, account: Account) -> None:
        self.tenant_id = account.tenant_id
        self.mark = DrawMark.objects.filter(tenant_id=self.tenant_id).first() or DrawMark()
        self.replay = Replay(self.tenant_id, [], [], ZERO, partial(ledger.record, self.tenant_id))

    def see(self, rows: list[Row]) -> Iterator[str]:
        for row in rows:
            if row.seq <= self.mark.seq:
                try:
                    self.replay.take(row)
                except LookupError, ValueError:
                    yield f"row {row.seq} does not fit the lots"
            if row.seq == self.mark.seq:
                left = sum((lot.remaining for lot in self.replay.lots.values()), -self.replay.debt)
                if left != row.balance_after:
                    yield _differs(f"row {row.seq}: what the lots hold", left, row.balance_after)

    def finish(self) -> Iterator[str]:
        if self.mark.debt != self.replay.debt:
            yield _differs("the debt", self.mark.debt, self.replay.debt)
        yield from self._compare(Lot.objects.order_by("seq"), self.replay.lots.values())
        yield from self._compare(Draw.objects.order_by("id"), self.replay.draws)

    def _compare(self, stored: QuerySet[Any], computed: Iterable[Model]) -> Iterator[str]:
        pairs = zip_longest(stored.filter(tenant_id=self.tenant_id), computed)
        for number, pair in enumerate(pairs, 1):
            kept, due = (one and model_to_dict(one, exclude=["id"]) for one in pair)
            if kept != due:
                yield f"{stored.model._meta.verbose_name} {number} differs from the ledger"


CHECKS: list[Callable[[Account], Check]] = [Balances, Charges, Holds, Lots]


def verify(
    tenant_id: int,
    checks: Sequence[Callable[[Account], Check]] = CHECKS,
    progress: Callable[[int], object] = lambda rows: None,
) -> list[str]:
    """What does not hold in one tenant's books, as of one moment. Calls may go on meanwhile."""
    problems: list[str] = []
    with transaction.atomic(durable=True):
        with connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        account = Account.objects.get(tenant_id=tenant_id)
        running = [check(account) for check in checks]
        columns = {name for check in running for name in check.columns}
        for rows in (
            ledger.stream(tenant_id, "true", PAGE, list, {*lots.COLUMNS, *columns}) if columns else ()
        ):
            problems += [problem for check in running for problem in check.see(rows)]
            del problems[MAX_PROBLEMS:]
            progress(len(rows))
        problems += [problem for check in running for problem in check.finish()]
    return problems[:MAX_PROBLEMS]


def _differs(what: str, stored: Decimal | None, computed: Decimal | None) -> str:
    shown = ["empty" if amount is None else plain(amount) for amount in (stored, computed)]
    return f"{what} is {shown[0]} and should be {shown[1]}"
