"""The book: the one module that moves money.

What can be asked of it is in `operations`, and `store.apply` runs a list of them in one transaction.

The rules work on `state`, in memory:
    rules     reserve, submit, settle and correct, by the outcome table in `charges`
    jobs      a job's own row, which begins and ends with its ledger rows; `attempts` for a queued call's
    limits    who may call and how fast; `funds` is whether credits and budgets cover a hold
    credits   top-ups and adjustments; `refunds` undoes a charge or a top-up
    crossings the alerts that a balance, a budget or a job raises
    expiry    lots that lapse and allowances that renew; `lots` says which lot each row draws

Around them:
    writer    group commit for an event loop; `spool` and `offline` for when the database is away
    parking   operations that fail; `reaper` for holds that nobody will settle
    verify    recomputes it all from the ledger; `sealing` ends a month for good
"""

from billing.book.operations import (
    Adjust,
    Admit,
    Answer,
    Caller,
    Correct,
    EndAttempt,
    EndJob,
    JobTerms,
    Operation,
    Own,
    Reap,
    Refund,
    RefundFloors,
    Reserve,
    Restore,
    Reverse,
    SetClock,
    Settle,
    Submit,
    Tend,
    TopUp,
)
from billing.book.refusals import Reason, Refused
from billing.book.state import Reservation
from billing.book.store import apply, apply_one, tend

__all__ = [
    "Adjust",
    "Admit",
    "Answer",
    "Caller",
    "Correct",
    "EndAttempt",
    "EndJob",
    "JobTerms",
    "Operation",
    "Own",
    "Reap",
    "Reason",
    "Refund",
    "RefundFloors",
    "Refused",
    "Reservation",
    "Reserve",
    "Restore",
    "Reverse",
    "SetClock",
    "Settle",
    "Submit",
    "Tend",
    "TopUp",
    "apply",
    "apply_one",
    "tend",
]
