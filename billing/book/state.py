"""What the rules work on: the accounts of one transaction, in memory, and the changes made to them."""

from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

from django.db.models import Model
from msgspec import Struct

from billing import catalog
from billing.ledger.rows import Row
from billing.models import Lot
from billing.models.ownership import MAX_ID_LENGTH
from billing.money import ZERO, plain
from billing.outbox import Notice
from billing.text import clean
from providers.outcomes import PriceStamp
from providers.usage import Ref


class Alerted(Struct, frozen=True, gc=False):
    """What has been said of a balance or a budget, and still holds."""

    warned: bool = False  # that it is running out
    stopped_at: datetime | None = None  # when it ran out, or refused a call
    left: Decimal = ZERO  # at that time


class Account(Struct, gc=False):
    tenant_id: int
    balance: Decimal
    held: Decimal
    held_by_jobs: Decimal
    seq: int
    ts: datetime | None
    in_flight: dict[str, int]
    due_at: datetime | None = None
    lapsing_before: datetime | None = None
    low_balance: Decimal = ZERO
    alerted: Alerted | None = None

    @property
    def available(self) -> Decimal:
        return self.balance - self.held


class Reservation(Struct, kw_only=True, gc=False):
    req_id: str
    tenant_id: int
    started_at: datetime
    deadline: datetime | None
    process_id: str
    job_id: str = ""
    submit_seq: int | None = None
    fingerprint: str
    hold: Decimal
    estimate_usd: Decimal
    credits_per_usd: Decimal
    exempt: bool
    price_stamp: PriceStamp
    key_id: str
    user: str
    tags: dict[str, str]
    upstream: str
    provider: str
    endpoint: str
    requested_model: str
    venue: str
    actor: str
    reference: str


class Budget(Struct, gc=False):
    budget_id: int
    tenant_id: int
    key_id: str | None
    user: str
    period: str
    credits: Decimal
    counted_from: datetime | None
    spent: Decimal
    held: Decimal
    alerted: Alerted | None = None


class Window(Struct, gc=False):
    tenant_id: int
    scope: str
    second: int
    counts: list[int]


class Ending(Struct, gc=False):
    """How a job's row is to end."""

    req_id: str
    state: str
    at: datetime
    credits: Decimal
    basis: str | None
    tokens: int
    alert: Notice


class Opening(Struct):
    """What a transaction reads once it has its locks."""

    now: datetime
    version: catalog.Version
    accounts: list[Account] = []
    reservations: list[Reservation] = []
    budgets: list[Budget] = []
    windows: list[Window] = []


class Changes:
    """What has yet to be written."""

    def __init__(self) -> None:
        self.accounts: dict[int, Account] = {}
        self.rows: dict[int, list[Row]] = defaultdict(list)
        self.opened: dict[str, Reservation] = {}
        self.closed: list[str] = []
        self.budgets: dict[int, Budget] = {}
        self.windows: dict[tuple[int, str], Window] = {}
        self.owned: list[dict[str, Any]] = []
        self.audited: list[dict[str, Any]] = []
        self.created: list[Model] = []  # rows of other tables that must commit with these
        self.attempts: list[dict[str, Any]] = []  # of queued calls, that have ended
        self.corrected_attempts: list[Row] = []
        self.endings: dict[str, Ending] = {}
        self.alerts: list[Notice] = []


class Books:
    """The state of one transaction. The store adds the steps that need the database."""

    def __init__(self, opening: Opening) -> None:
        self.now = opening.now
        self.version = opening.version
        self.accounts = {account.tenant_id: account for account in opening.accounts}
        self.reservations = {reservation.req_id: reservation for reservation in opening.reservations}
        self.windows = {(window.tenant_id, window.scope): window for window in opening.windows}
        self.budgets: dict[int, list[Budget]] = {}
        for budget in opening.budgets:
            self.budgets.setdefault(budget.tenant_id, []).append(budget)
        self.changes = Changes()

    @cached_property
    def catalog(self) -> catalog.Catalog:
        return catalog.at(self.version)

    def record(self, account: Account, req_id: str) -> list[Row]:
        """The rows that an id already has, oldest first."""
        raise NotImplementedError

    def recount(self, budget: Budget, start: datetime) -> None:
        """Count a budget afresh from the ledger and the open holds."""
        raise NotImplementedError

    def after_repricing(self, account: Account) -> None:
        """An earlier charge has changed: budgets must be counted afresh, and expired lots may have refilled."""
        raise NotImplementedError

    def lots(self, account: Account) -> list[Lot]:
        """The lots that have credits left, as of the last row, in the order in which they are drawn."""
        raise NotImplementedError

    def disown_others(self, account: Account, upstream: str, ref: Ref, before: datetime) -> None:
        """Forget that another tenant had this id before then."""
        raise NotImplementedError

    def post(self, account: Account, row: Row) -> Row:
        """Append a row. Nothing else moves a balance."""
        account.seq += 1
        account.balance += row.amount
        if account.ts is None or account.ts < self.now:  # a clock that steps back must not reorder the ledger
            account.ts = self.now
        row.seq, row.ts, row.balance_after = account.seq, account.ts, account.balance
        self.changes.accounts[account.tenant_id] = account
        self.changes.rows[account.tenant_id].append(row)
        return row

    def wake_by(self, account: Account, moment: datetime) -> None:
        """Have the account's lots and allowances looked at no later than this."""
        account.due_at = min(account.due_at or moment, moment)
        self.changes.accounts[account.tenant_id] = account

    def post_audited(self, account: Account, row: Row) -> Row:
        """Append a row that somebody asked for. Only here is it known to be no repeat, so audit it here."""
        self.post(account, row)
        if row.actor:
            terms = {
                "credits": plain(row.amount),
                "reason": row.detail,
                "reference": row.reference,
                **row.extra,
            }
            self.changes.audited.append(
                {
                    "at": row.ts,
                    "actor": row.actor,
                    "action": f"credits.{row.kind}",
                    "subject": row.req_id,
                    "tenant_id": account.tenant_id,
                    "changes": {name: value for name, value in terms.items() if value},
                }
            )
        return row

    def open(self, account: Account, reservation: Reservation) -> None:
        self.reservations[reservation.req_id] = self.changes.opened[reservation.req_id] = reservation
        self._count(account, reservation, +1)

    def close(self, account: Account, reservation: Reservation) -> None:
        del self.reservations[reservation.req_id]
        if not self.changes.opened.pop(reservation.req_id, None):
            self.changes.closed.append(reservation.req_id)
        self._count(account, reservation, -1)
        if account.lapsing_before and reservation.started_at < account.lapsing_before:
            account.due_at = self.now  # expired credits that it did not use lapse now

    def reservation(self, account: Account, req_id: str) -> Reservation | None:
        found = self.reservations.get(req_id)
        return found if found and found.tenant_id == account.tenant_id else None

    def own(self, account: Account, upstream: str, req_id: str, refs: list[Ref], **about: Any) -> None:
        owner = {"tenant_id": account.tenant_id, "upstream": upstream, "req_id": req_id, "facts": {}} | about
        self.changes.owned += [
            owner | {"kind": ref.kind, "provider_id": clean(ref.id, MAX_ID_LENGTH)} for ref in refs
        ]

    def _count(self, account: Account, reservation: Reservation, sign: int) -> None:
        self.changes.accounts[account.tenant_id] = account
        account.held += sign * reservation.hold
        if reservation.submit_seq:
            account.held_by_jobs += sign * reservation.hold
            return
        for scope in limit_scopes(reservation.key_id, reservation.upstream):
            if calls := account.in_flight.get(scope, 0) + sign:
                account.in_flight[scope] = calls
            else:
                del account.in_flight[scope]


def limit_scopes(key_id: str, upstream: str) -> tuple[str, str, str]:
    """The names under which a call is counted: for its tenant, its key and its tenant's share of an upstream."""
    return "tenant", f"key:{key_id}", f"upstream:{upstream}"
