from datetime import datetime
from decimal import Decimal

from billing.book import clock
from providers.outcomes import Status
from tests.support.books import reserve, settle, top_up


def at(moment):
    return clock.set_to(datetime.fromisoformat(f"{moment}+00:00" if "T" in moment else f"{moment}T00:00Z"))


def floor(tenant, usd="0.1", **fields):
    hold = reserve(tenant, usd, **fields)
    settle(hold, Status.UNRESOLVED)
    return hold


def january(tenant):
    """1,000 credits for $8. A call takes 30 and costs $0.30, and a floor takes 10."""
    with at("2025-01-10"):
        bought = top_up(tenant, 1000, paid_usd=Decimal(8), reference="=Invoice <b>7")
        return bought, settle(reserve(tenant), "0.3"), floor(tenant)
