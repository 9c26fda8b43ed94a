"""Every shared table. Tables that hold money are written only by `billing.book`."""

from billing.models.accounts import Account, Reservation
from billing.models.alerts import Alert, Delivery, Event, Subscription
from billing.models.audit import AuditEvent
from billing.models.engines import Engine, Runner, Task, TaskAttempt, Venue
from billing.models.jobs import Job, JobPoll, UpstreamPolling
from billing.models.limits import Budget, BudgetUse, Period, RequestWindow
from billing.models.lots import Allowance, Draw, DrawMark, Lot
from billing.models.months import BookedMonth
from billing.models.operations import CatalogVersion, Heartbeat, ParkedOperation, Tally
from billing.models.outages import OutageRefund
from billing.models.ownership import OwnedId
from billing.models.rates import Rate
from billing.models.reconciliations import Reconciliation, Repair
from billing.models.rollups import Rollup, RollupMark
from billing.models.signin import Attempt, Invitation, OperatorLink, UnprovenAddress

__all__ = [
    "Account",
    "Alert",
    "Allowance",
    "Attempt",
    "AuditEvent",
    "BookedMonth",
    "Budget",
    "BudgetUse",
    "CatalogVersion",
    "Delivery",
    "Draw",
    "DrawMark",
    "Engine",
    "Event",
    "Heartbeat",
    "Invitation",
    "Job",
    "JobPoll",
    "Lot",
    "OperatorLink",
    "OutageRefund",
    "OwnedId",
    "ParkedOperation",
    "Period",
    "Rate",
    "Reconciliation",
    "Repair",
    "RequestWindow",
    "Reservation",
    "Rollup",
    "RollupMark",
    "Runner",
    "Subscription",
    "Tally",
    "Task",
    "TaskAttempt",
    "UnprovenAddress",
    "UpstreamPolling",
    "Venue",
]
