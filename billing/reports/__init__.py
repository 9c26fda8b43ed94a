"""Reports: everything that reads the ledger for people. Entry points only translate what these return.

filters   which rows, and their one parser     rows      a row as JSON, with or without cost
fold      how a request counts once, in SQL    sums      rollups plus the rows after them
totals    usage and what it bought             pages     the rows behind a total
standing  balance, runway and budgets          rollups   keeping the sums, and checking them
"""

from billing.reports.filters import FilterForm, Filters
from billing.reports.pages import Page, ledger_page
from billing.reports.rows import row_json, timestamp
from billing.reports.standing import Balance, BudgetStatus, Runway, balance, budget_status, runway
from billing.reports.totals import GROUPINGS, Group, Purchase, Totals, Usage, purchases, usage

__all__ = [
    "GROUPINGS",
    "Balance",
    "BudgetStatus",
    "FilterForm",
    "Filters",
    "Group",
    "Page",
    "Purchase",
    "Runway",
    "Totals",
    "Usage",
    "balance",
    "budget_status",
    "ledger_page",
    "purchases",
    "row_json",
    "runway",
    "timestamp",
    "usage",
]
