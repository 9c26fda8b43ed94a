"""The close's totals as people read them: in signed lines that add up."""

from decimal import Decimal
from typing import NamedTuple

from billing.reports.close import Close


class Entry(NamedTuple):
    label: str
    amount: Decimal | None
    style: str = ""  # total, or part of the total before it


class RollForward(NamedTuple):
    title: str
    in_usd: bool
    lines: list[Entry]


def roll_forwards(closed: Close) -> list[RollForward]:
    c, usd, margin = closed.credits, closed.usd, closed.margin
    credits = [
        Entry("Opening", c.opening, "total"),
        Entry("Sold", c.sold),
        Entry("Allowances", c.allowances),
        Entry("Granted", c.granted),
        Entry("Used", -c.used),
        Entry("Refunded", c.refunded),
        Entry("Expired", -c.expired),
        *_if_any({"Adjusted": c.adjusted, "Reversed": -c.reversed, "Your own use": -c.own_use}),
        *_if_any({"Unexplained": -c.difference}),
        Entry("Closing", c.closing, "total"),
        Entry("Remaining in lots", c.remaining, "part"),
        Entry("Tenants’ debt", -c.debt, "part"),
    ]
    owed = [
        Entry("Opening", usd.opening_owed, "total"),
        Entry("Cash received", usd.cash_received),
        Entry("Revenue earned", -usd.revenue),
        *_if_any({"Cash reversed": -usd.cash_reversed, "Taken by adjustments": -usd.adjusted}),
        *_if_any({"Unexplained": -usd.difference}),
        Entry("Closing", usd.closing_owed, "total"),
    ]
    earned = [
        Entry("Revenue", usd.revenue, "total"),
        Entry("From use", usd.earned_by_use, "part"),
        Entry("From expiries", usd.earned_by_expiry, "part"),
        *_if_any({"Lost to reversals": -usd.revenue_reversed}, "part"),
        Entry("Provider cost", margin.cost_usd and -margin.cost_usd),
        Entry("Margin", margin.margin_usd, "total"),
        Entry("Your own provider cost", -margin.exempt_cost_usd),
    ]
    return [
        RollForward("Credits", False, credits),
        RollForward("Owed in service, in dollars", True, owed),
        RollForward("Margin, in dollars", True, earned),
    ]


def _if_any(amounts: dict[str, Decimal], style: str = "") -> list[Entry]:
    return [Entry(label, amount, style) for label, amount in amounts.items() if amount]
