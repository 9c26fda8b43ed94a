"""A provider's cost export, set against our rows. `billing.services.reconciliation` keeps the result and books it.

The file:   invoice (its lines), sheets (CSV), cost_reports (JSON), spelling (dates and numbers), names (models)
The ledger: ours
The two:    comparison fills the table in cells, and these explain it:
            by_request (ids, in piles), boundaries (days), prices, doubts (pending jobs, floors and unpriced rows)
Then:       summary, repairs
"""

from billing.reports.reconciliation.cells import Cause
from billing.reports.reconciliation.comparison import compare
from billing.reports.reconciliation.invoice import Options
from billing.reports.reconciliation.ours import Stage
from billing.reports.reconciliation.repairs import Ground, Repair, priceable

__all__ = ["Cause", "Ground", "Options", "Repair", "Stage", "compare", "priceable"]
