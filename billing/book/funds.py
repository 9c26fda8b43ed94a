"""Whether a hold is covered, by the tenant's credits and by each of its budgets."""

from datetime import datetime
from decimal import Decimal

from billing import periods
from billing.book import crossings
from billing.book.refusals import Reason, Refused
from billing.book.state import Account, Books, Budget, Reservation
from billing.models.limits import NEARLY_USED
from billing.money import ZERO, plain
from providers.outcomes import Quote

SPARE_TOKENS = 16  # writing the limit into a request makes its input a little longer


def check_credits(books: Books, account: Account, reservation: Reservation, quote: Quote) -> None:
    hold, available = reservation.hold, account.available
    if account.balance > 0 and hold <= available:
        if account.alerted:
            crossings.balance(books, account, admitted=True)
        return
    shortfall = f"This needs a hold of {plain(hold)} credits and {plain(max(available, ZERO))} are available."
    # A job may take a day, so only calls in flight are worth waiting for.
    if account.balance > 0 and hold <= account.balance - account.held_by_jobs:
        raise _held_by_own_calls(shortfall)
    crossings.balance(books, account, needed=hold)
    if account.balance < 0:
        shortfall += f" The balance is {plain(account.balance)}, and a top-up repays that first."
    raise Refused(
        Reason.INSUFFICIENT_CREDITS, f"{shortfall} Add credits{_or_ask_less(available, reservation, quote)}."
    )


def check_budgets(books: Books, account: Account, reservation: Reservation, quote: Quote) -> None:
    for budget in _budgets(books, account, reservation):
        start, end = _period(books, budget)
        if budget.counted_from != start:
            books.recount(budget, start)
        left = budget.credits - budget.spent
        if reservation.exempt or (left > 0 and reservation.hold <= left - budget.held):
            continue
        whose = f"user {budget.user}" if budget.user else "this key" if budget.key_id else "this tenant"
        shortfall = (
            f"This needs a hold of {plain(reservation.hold)} credits, and the budget of {whose} "
            f"({plain(budget.credits)} a {budget.period}) has {plain(max(left - budget.held, ZERO))} left."
        )
        if left > 0 and reservation.hold <= left - min(budget.held, account.held_by_jobs):
            raise _held_by_own_calls(shortfall)
        crossings.budget(books, budget, (start, end), needed=reservation.hold)
        smaller = _or_ask_less(left - budget.held, reservation, quote)
        raise Refused(
            Reason.BUDGET_EXCEEDED,
            f"{shortfall} It resets at {end.isoformat()}. Wait or raise the budget{smaller}.",
        )


def count_in_budgets(
    books: Books, account: Account, reservation: Reservation, *, held: Decimal, spent: Decimal = ZERO
) -> None:
    for budget in _budgets(books, account, reservation):
        start, end = _period(books, budget)
        if budget.counted_from != start:
            budget.counted_from = None
        elif reservation.started_at >= start:
            budget.held += held
            budget.spent += spent
            if budget.alerted or budget.spent >= budget.credits * NEARLY_USED:
                crossings.budget(books, budget, (start, end), admitted=held > 0)
        books.changes.budgets[budget.budget_id] = budget


def _budgets(books: Books, account: Account, reservation: Reservation) -> list[Budget]:
    return [
        budget
        for budget in books.budgets.get(account.tenant_id, ())
        if budget.key_id in (None, reservation.key_id) and budget.user in ("", reservation.user)
    ]


def _period(books: Books, budget: Budget) -> tuple[datetime, datetime]:
    return periods.bounds(budget.period, books.catalog.access.tenants[budget.tenant_id].time_zone, books.now)


def _held_by_own_calls(shortfall: str) -> Refused:
    message = f"{shortfall} Your own calls in flight hold the rest. Try again when they end."
    return Refused(Reason.CREDITS_HELD, message, retry_after_seconds=1)


def _or_ask_less(available: Decimal, reservation: Reservation, quote: Quote) -> str:
    if not quote.output_usd_per_token:
        return ""
    per_token = quote.output_usd_per_token * reservation.credits_per_usd
    for_input = reservation.hold - quote.output_limit * per_token
    fits = int((available - for_input) / per_token) - SPARE_TOKENS
    return f", or set the output limit (max_tokens) to {fits:,} or less" if fits > 0 else ""
