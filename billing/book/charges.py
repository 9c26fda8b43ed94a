"""The outcome table: what an ending costs us, and what it charges the tenant."""

from decimal import Decimal
from typing import assert_never

from msgspec import Struct

from billing.ledger.rows import Basis
from billing.money import ZERO, round_usd
from providers.outcomes import Item, Outcome, Status, Unpriced, total_usd


class Charge(Struct, gc=False):
    basis: Basis
    items: list[Item]  # their sum, at the captured rate, is the charge
    unpriced_reason: Unpriced | None = None

    @property
    def cost_usd(self) -> Decimal | None:
        return None if self.unpriced_reason else cost_of(self.items)


def cost_of(items: list[Item]) -> Decimal:
    return round_usd(total_usd([item for item in items if not item.floor])) if items else ZERO


def correcting_amount(floor_credits: Decimal, true_credits: Decimal, refunded: Decimal) -> Decimal:
    """What was refunded stays refunded: the tenant owes only the part of the true charge that exceeds it."""
    return (floor_credits - refunded) - max(true_credits - refunded, ZERO)


def charge_for(outcome: Outcome, estimate_usd: Decimal) -> Charge:
    """A zero charge needs proof that nothing was billed. Doubt pays the floor."""
    if outcome.cost is not None:
        return Charge(Basis.ACTUAL, outcome.cost.items)

    floor = (
        [Item("estimate", Decimal(1), estimate_usd, floor=True)] if outcome.floor is None else outcome.floor
    )
    match outcome.status:
        case Status.SUCCEEDED:
            return Charge(Basis.FLOOR, floor, outcome.missing or Unpriced.UNIT_MISSING)
        case Status.PROVIDER_ERROR if outcome.work_began:
            return Charge(Basis.FLOOR, floor, Unpriced.OUTCOME_UNKNOWN)
        case Status.PROVIDER_ERROR | Status.NEVER_DISPATCHED:
            return Charge(Basis.ZERO, [])
        case Status.UNRESOLVED:
            # A refund here would make every timeout a free retry.
            return Charge(Basis.FLOOR, floor, Unpriced.OUTCOME_UNKNOWN)
        case Status.CANCELED | Status.EXPIRED if outcome.work_began:
            return Charge(Basis.FLOOR, floor, Unpriced.SETTLEMENT_TERMINAL)
        case Status.FAILED if outcome.missing:  # the provider billed something that we cannot price
            return Charge(Basis.FLOOR, floor, Unpriced.SETTLEMENT_TERMINAL)
        case Status.FAILED | Status.CANCELED | Status.EXPIRED:
            return Charge(Basis.ZERO, [], Unpriced.SETTLEMENT_TERMINAL)
        case Status.ABANDONED:
            return Charge(Basis.FLOOR, floor, Unpriced.SETTLEMENT_TERMINAL)
        case _:
            assert_never(outcome.status)
