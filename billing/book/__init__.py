"""The book: the one module that moves money.

operations  what can be asked of it        state    accounts, holds and budgets in memory
rules       reserve, submit and settle     credits  top-ups and adjustments
charges     the outcome table              limits   who may call, how often and for how much
store       one transaction for a list     writer   group commit for an event loop
spool       when the database is away      reaper   holds that nobody will settle
"""

from billing.book.operations import (
    Adjust,
    Admit,
    Caller,
    Operation,
    Own,
    Reap,
    Reserve,
    Restore,
    Settle,
    Submit,
    TopUp,
)
from billing.book.refusals import Reason, Refused
from billing.book.state import Reservation
from billing.book.store import apply, apply_one

__all__ = [
    "Adjust",
    "Admit",
    "Caller",
    "Operation",
    "Own",
    "Reap",
    "Reason",
    "Refused",
    "Reservation",
    "Reserve",
    "Restore",
    "Settle",
    "Submit",
    "TopUp",
    "apply",
    "apply_one",
]
