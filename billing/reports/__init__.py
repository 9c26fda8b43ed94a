"""Reports: everything that reads the ledger for people. Entry points only translate what these return.

filters   which rows, and their one parser     rows      a row as JSON, with or without cost
fold      how a request counts once, in SQL    sums      rollups plus the rows after them
totals    usage and what it bought             pages     the rows behind a total
standing  balance, runway and budgets          rollups   keeping the sums, and checking them
margins   charges against cost                 rehearsal a proposed rate, replayed
attention what the operator should look at     exports   CSV and JSON Lines
months    sums by the month of booking         statements a tenant's month
close     the operator's month                 valuation what lots are worth
outages   floors that could be refunded
"""

from billing.reports.attention import Attention, attention
from billing.reports.filters import FilterForm, Filters
from billing.reports.margins import Margin, Margins, margins, tenant_margins
from billing.reports.pages import Page, ledger_page
from billing.reports.rehearsal import Rehearsal, Replay, rehearse
from billing.reports.rows import row_json, timestamp
from billing.reports.standing import Balance, BudgetStatus, Runway, balance, budget_status, runway
from billing.reports.totals import GROUPINGS, Group, Purchase, Totals, Usage, purchases, usage

__all__ = [
    "GROUPINGS",
    "Attention",
    "Balance",
    "BudgetStatus",
    "FilterForm",
    "Filters",
    "Group",
    "Margin",
    "Margins",
    "Page",
    "Purchase",
    "Rehearsal",
    "Replay",
    "Runway",
    "Totals",
    "Usage",
    "attention",
    "balance",
    "budget_status",
    "ledger_page",
    "margins",
    "purchases",
    "rehearse",
    "row_json",
    "runway",
    "tenant_margins",
    "timestamp",
    "usage",
]
