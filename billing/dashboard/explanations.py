"""Why a row moved the credits that it did: in words, and as a sum."""

from dataclasses import dataclass
from decimal import Decimal

from billing.dashboard import formats
from billing.dashboard.lines import Line
from billing.ledger.rows import Basis, Kind
from billing.money import ZERO
from billing.reports.filters import NO_PRICE
from providers.outcomes import Status, Unpriced
from providers.prices.fields import TOKEN_UNITS

_FLOOR = "the floor applies: an estimate made from the request and from what was seen of the reply"

_WHY_A_FLOOR: dict[str, str] = {
    Unpriced.UNIT_MISSING: "The provider did the work, but reported no usage that has a price",
    Unpriced.MODEL_UNKNOWN: "The provider did the work, but with a model that has no price",
    Status.PROVIDER_ERROR: "The provider failed after it had begun to answer, and sent no final usage",
    Status.UNRESOLVED: "The request was sent and no readable outcome came back. It may have been billed",
    Status.CANCELED: "The job was canceled when it may already have run, and no usage was reported",
    Status.EXPIRED: "The job expired when it may already have run, and no usage was reported",
    Status.ABANDONED: "The job had not ended by the last poll allowed. It may still be billed",
}
_WHY_FREE: dict[str, str] = {
    Status.PROVIDER_ERROR: "The provider answered with an error before doing any work",
    Status.NEVER_DISPATCHED: "The request never left for the provider",
    Status.FAILED: "The job failed and the provider billed none of it",
    Status.CANCELED: "The job was canceled before it ran",
    Status.EXPIRED: "The job expired before it ran",
}
_WHY_ACTUAL = {
    "provider": "The provider reported the usage below",
    "request": "This route is billed by the size of the request, shown below",
    "caller": "This was spent outside the gateway, and the caller reported the usage below",
}
_OTHER_KINDS: dict[str, str] = {
    Kind.TOP_UP: "These credits were added as a lot. They repay any debt first.",
    Kind.REVERSAL: "The operator took this top-up back. Any of it that was already spent became debt.",
    Kind.EXPIRY: "A lot reached its expiry with these credits unused.",
    Kind.ADJUSTMENT: "The operator changed the balance by hand.",
    Kind.REFUND: "The operator gave these credits back, to the lots that they came from.",
}


@dataclass
class Term:
    """One line of a sum. `price` is for `per` units."""

    label: str
    quantity: str
    price: Decimal
    per: int
    amount: str
    estimated: bool


@dataclass
class Sum:
    terms: list[Term]
    in_dollars: bool
    subtotal: Decimal
    rounded: bool

    @property
    def places(self) -> int:
        """Enough for every amount, so that their points line up."""
        return max([2, *(formats.places_in(Decimal(term.amount)) for term in self.terms)])

    @property
    def partly_estimated(self) -> bool:
        return any(term.estimated for term in self.terms)


def in_words(line: Line, corrects: Line | None = None) -> str:
    if line["kind"] in _OTHER_KINDS:
        return _OTHER_KINDS[line["kind"]]
    charge = line["charge"]
    if charge["basis"] == Basis.ZERO:
        return f"{_WHY_FREE.get(line['status'], 'The provider billed nothing')}, so nothing is charged."
    if charge["basis"] == Basis.FLOOR:
        why = _WHY_A_FLOOR.get(charge["unpriced_reason"]) or _WHY_A_FLOOR[line["status"]]
        return f"{why}, so {_FLOOR}."
    if line["venue"] == "runner":
        return "One of the operator’s own machines did the work, so no provider billed it."
    if corrects and corrects["charge"]["unpriced_reason"] in NO_PRICE:
        return "It has since been priced, and is charged on the terms in force when it began."
    why = _WHY_ACTUAL.get(line["usage"]["source"], "")
    if not why or any(item["unit"] == "reported_cost" for item in charge["items"]):
        reporter = "caller" if line["venue"] == "external" else "provider"
        return (
            f"The {reporter} reported what this cost, and it is charged on the terms in force when it began."
        )
    return f"{why}, and it is charged at the prices in force when the request began."


def hold_in_words(line: Line) -> str:
    hold, charged = Decimal(line["charge"]["hold"] or 0), Decimal(line["charge"]["credits"])
    if not hold:
        return ""
    held = f"{formats.exact(hold)} credits were held while it ran"
    if charged > hold:
        return f"{held}. It came to {formats.exact(charged - hold)} more, and is charged in full."
    if 0 < charged < hold:
        return f"{held}, and {formats.exact(hold - charged)} of them were released."
    return f"{held}, and all were {'used' if charged else 'released'}."


def as_a_sum(line: Line) -> Sum:
    """In dollars and then at the rate, for those who may see both; else in credits."""
    in_dollars = "cost" in line
    items, unit = (line["cost"]["items"], "usd") if in_dollars else (line["charge"]["items"], "credits")
    terms = []
    for item in items:
        per = 10**6 if item["unit"] in TOKEN_UNITS else 1
        label = formats.words(item["unit"].replace(":", ": ")) + (
            f" ({item['model']})" if item["model"] else ""
        )
        price = Decimal(item[f"unit_{unit}"]) * per
        terms.append(Term(label, item["quantity"], price, per, item[unit], item["floor"]))
    unrounded = sum((Decimal(item["credits"]) for item in line["charge"]["items"]), ZERO)
    subtotal = sum((Decimal(term.amount) for term in terms), ZERO)
    return Sum(terms, in_dollars, subtotal, rounded=unrounded != Decimal(line["charge"]["credits"]))
