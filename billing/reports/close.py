"""The operator's month: credits and dollars rolled forward, and the margin on what was earned.

Movements come from the ledger and closing figures from the lots, so a `difference` other than 0 is a fault.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from billing.book import draws
from billing.ledger.rows import Kind
from billing.models import BookedMonth, Draw, DrawMark, Lot
from billing.money import USD, ZERO
from billing.reports import exports, months
from billing.reports.margins import Margin
from billing.reports.months import CHARGE, FLOOR, Line
from billing.reports.rows import Figures
from billing.reports.valuation import Valuation, valuations
from tenants.models import Tenant

TABLES = ("summary", "tenants", "models", "margins")
NO_MODEL = "No model"
NOT_FROM_CALLS = "Expiries, repaid debt and reversals"

_ADDED_AS = {Lot.Source.PURCHASE: "sold", Lot.Source.ALLOWANCE: "allowances", Lot.Source.GRANT: "granted"}


class Credits(Struct):
    """opening + sold + allowances + granted + adjusted − used + refunded − expired − reversed − own_use = closing"""

    opening: Decimal = ZERO
    sold: Decimal = ZERO
    allowances: Decimal = ZERO
    granted: Decimal = ZERO
    adjusted: Decimal = ZERO
    used: Decimal = ZERO  # charges, floors and corrections of outside tenants
    refunded: Decimal = ZERO
    expired: Decimal = ZERO
    reversed: Decimal = ZERO
    own_use: Decimal = ZERO  # of credits that an exempt tenant was given; its debt is owed by nobody
    closing: Decimal = ZERO  # remaining − debt
    remaining: Decimal = ZERO
    debt: Decimal = ZERO
    difference: Decimal = ZERO


class Dollars(Struct):
    """opening_owed + cash_received − cash_reversed − adjusted − revenue = closing_owed"""

    opening_owed: Decimal = ZERO
    cash_received: Decimal = ZERO
    cash_reversed: Decimal = ZERO
    adjusted: Decimal = ZERO  # what was paid for credits that an adjustment took
    revenue: Decimal = ZERO  # earned_by_use + earned_by_expiry − revenue_reversed
    closing_owed: Decimal = ZERO
    earned_by_use: Decimal = ZERO
    earned_by_expiry: Decimal = ZERO
    revenue_reversed: Decimal = ZERO  # reversed cash beyond the worth of the credits that came back
    difference: Decimal = ZERO


class _Earnings(Struct):
    requests: int = 0
    credits: Decimal = ZERO
    revenue_usd: Decimal = ZERO
    cost_usd: Decimal = ZERO
    unpriced_rows: int = 0
    exempt_cost_usd: Decimal = ZERO


class TenantClose(Figures):
    tenant: str
    credits: Credits
    usd: Dollars
    margin: Margin
    by_model: list[Margin]
    pending_settlement_rows: int
    pending_hold: Decimal
    digest: str  # of its statement


class Close(Figures):
    month: str
    final: bool
    balanced: bool
    credits: Credits
    usd: Dollars
    margin: Margin
    pending_settlement_rows: int
    pending_hold: Decimal
    by_model: list[Margin]  # most revenue first, as are the tenants
    by_tenant: list[TenantClose]

    def table(self, name: str, format: str) -> Iterator[bytes]:
        """One of `TABLES`. None has a row for its total, so that a column adds up."""
        shown = self.json()
        if name == "summary":
            del shown["month"], shown["by_model"], shown["by_tenant"]
            records = [{"figure": figure, "value": value} for figure, value in _flat(shown).items()]
        elif name == "tenants":
            records = [_flat(tenant) for tenant in shown["by_tenant"]]
        elif name == "models":
            records = [_of_model(margin) for margin in shown["by_model"]]
        else:
            records = [
                {"tenant": tenant["tenant"], **_of_model(margin)}
                for tenant in shown["by_tenant"]
                for margin in tenant["by_model"]
            ]
        return exports.table(({"month": self.month, **record} for record in records), format)


def close(month: date) -> Close:
    final = months.make_ready(month)
    ends, values = _as_of_the_same_rows(month, final)
    exempt_before = dict(months.latest(months.shifted(month, -1)).values_list("tenant_id", "exempt"))
    tenants, earned = [], defaultdict[str | None, list[_Earnings]](list)
    for tenant_id, slug, name in Tenant.objects.values_list("pk", "slug", "name"):
        if (sums := ends.get(tenant_id)) is None:
            continue
        booked, value = sums.month == month, values[tenant_id]
        lines = months.lines_of(sums.lines) if booked else []
        credits = _credits(sums, booked, lines, value, exempt_before.get(tenant_id, False))
        usd = _dollars(lines, value)
        if not (booked or sums.pending_seqs or credits != Credits() or usd != Dollars()):
            continue
        by_model = _earnings(lines, value, usd.revenue)
        for model, earnings in by_model.items():
            earned[model].append(earnings)
        tenants.append(
            TenantClose(
                tenant=slug,
                credits=credits,
                usd=usd,
                margin=_margin(slug, name, by_model.values()),
                by_model=_margins({model: [earnings] for model, earnings in by_model.items()}),
                pending_settlement_rows=len(sums.pending_seqs),
                pending_hold=sums.pending_hold,
                digest=sums.digest if booked else months.NO_ROWS_DIGEST,
            )
        )
    return Close(
        month=f"{month:%Y-%m}",
        final=final,
        balanced=not any(one.credits.difference or one.usd.difference for one in tenants),
        credits=_total(Credits(), (one.credits for one in tenants)),
        usd=_total(Dollars(), (one.usd for one in tenants)),
        margin=_margin("", "Total", (part for parts in earned.values() for part in parts)),
        pending_settlement_rows=sum(one.pending_settlement_rows for one in tenants),
        pending_hold=sum((one.pending_hold for one in tenants), ZERO),
        by_model=_margins(earned),
        by_tenant=sorted(tenants, key=lambda one: -one.usd.revenue),
    )


def _as_of_the_same_rows(month: date, final: bool) -> tuple[dict[int, BookedMonth], dict[int, Valuation]]:
    ends = {sums.tenant_id: sums for sums in months.latest(month)}
    drawn_to = dict(DrawMark.objects.values_list("tenant_id", "seq"))
    for tenant_id, sums in ends.items():
        if drawn_to.get(tenant_id, 0) < sums.last_seq:
            draws.catch_up(tenant_id)
    values = valuations(month)
    for tenant_id, sums in ends.items():
        if not final and sums.last_seq < values[tenant_id].seq:  # calls have gone on meanwhile
            later = months.advanced(tenant_id, sums, values[tenant_id].seq)
            ends[tenant_id] = next(sums for sums in reversed(later) if sums.month <= month)
    return ends, values


def _credits(
    sums: BookedMonth, booked: bool, lines: list[Line], value: Valuation, was_exempt: bool
) -> Credits:
    own_debt_before = value.opening_debt if was_exempt else ZERO
    own_debt = value.closing_debt if sums.exempt else ZERO
    c = Credits(
        opening=(sums.opening_balance if booked else sums.closing_balance) + own_debt_before,
        own_use=own_debt_before - own_debt,
        remaining=value.remaining,
        debt=value.closing_debt - own_debt,
    )
    for line in lines:
        if line.kind == Kind.TOP_UP:
            name = _ADDED_AS[Lot.Source(line.source)]
            setattr(c, name, getattr(c, name) + line.amount)
        elif line.kind == Kind.ADJUSTMENT:
            c.adjusted += line.amount
        elif line.kind == Kind.EXPIRY:
            c.expired -= line.amount
        elif line.kind == Kind.REVERSAL:
            c.reversed -= line.amount
        elif line.exempt:
            c.own_use -= line.amount
        elif line.kind == Kind.REFUND:
            c.refunded += line.amount
        else:
            c.used -= line.amount
    c.closing = c.remaining - c.debt
    came = c.sold + c.allowances + c.granted + c.adjusted + c.refunded
    c.difference = c.opening + came - c.used - c.expired - c.reversed - c.own_use - c.closing
    return c


def _dollars(lines: list[Line], value: Valuation) -> Dollars:
    drawn, kind = value.drawn_usd, Draw.Kind
    d = Dollars(
        opening_owed=value.opening_usd,
        cash_received=sum((line.paid_usd for line in lines if line.kind == Kind.TOP_UP), ZERO),
        cash_reversed=sum((line.paid_usd for line in lines if line.kind == Kind.REVERSAL), ZERO),
        adjusted=drawn[kind.ADJUSTMENT],
        # A rollover gives the next lot what it takes from the last, so all that it leaves here is rounding.
        earned_by_use=drawn[kind.USE] + drawn[kind.RETURN] + drawn[kind.REPAYMENT] + drawn[kind.ROLLOVER],
        earned_by_expiry=drawn[kind.EXPIRY],
        closing_owed=value.closing_usd,
    )
    d.revenue_reversed = d.cash_reversed - drawn[kind.REVERSAL]
    d.revenue = d.earned_by_use + d.earned_by_expiry - d.revenue_reversed
    d.difference = (
        d.opening_owed + d.cash_received - d.cash_reversed - d.adjusted - d.revenue - d.closing_owed
    )
    return d


def _earnings(lines: list[Line], value: Valuation, revenue_usd: Decimal) -> dict[str | None, _Earnings]:
    """A tenant's models share what its charges earned by their credits. None has the revenue that is no model's."""
    by_model: dict[str | None, _Earnings] = defaultdict(_Earnings)
    of_requests = [line for line in lines if line.of_requests]
    for line in of_requests:
        earnings = by_model[line.model]
        earnings.requests += line.rows if line.kind in (CHARGE, FLOOR) else 0
        earnings.unpriced_rows += line.unpriced_rows
        if line.exempt:
            earnings.exempt_cost_usd += line.cost_usd
        else:
            earnings.credits -= line.amount
            earnings.cost_usd += line.cost_usd
    for kind, sign in ((Draw.Kind.USE, -1), (Draw.Kind.RETURN, 1)):
        sharing = [line for line in of_requests if line.amount * sign > 0]
        usd, credits = value.drawn_usd[kind], sum(line.amount for line in sharing)
        for line in sharing:
            share = (usd * line.amount / credits).quantize(USD)
            by_model[line.model].revenue_usd += share
            usd, credits, revenue_usd = usd - share, credits - line.amount, revenue_usd - share
    if revenue_usd:
        by_model[None].revenue_usd = revenue_usd
    return by_model


def _margins(by_model: dict[str | None, list[_Earnings]]) -> list[Margin]:
    margins = [
        _margin(model or "", NOT_FROM_CALLS if model is None else model or NO_MODEL, parts)
        for model, parts in by_model.items()
    ]
    return sorted(margins, key=lambda margin: (-margin.revenue_usd, margin.label))


def _margin(key: str, label: str, parts: Iterable[_Earnings]) -> Margin:
    return Margin.on(key, label, *astuple(_total(_Earnings(), parts)))


def _total[S: Struct](total: S, parts: Iterable[S]) -> S:
    return type(total)(*map(sum, zip(astuple(total), *map(astuple, parts), strict=True)))


def _flat(figures: dict[str, Any]) -> dict[str, Any]:
    flat = {name: value for name, value in figures.items() if not isinstance(value, dict | list)}
    for unit in ("credits", "usd"):
        flat |= {f"{name}_{unit}": value for name, value in figures[unit].items()}
    unsaid = ("requests", "cost_usd", "margin_usd", "margin_percent", "unpriced_rows", "exempt_cost_usd")
    return flat | {name: figures["margin"][name] for name in unsaid}


def _of_model(margin: dict[str, Any]) -> dict[str, Any]:
    return {"model": margin["label"]} | {
        name: v for name, v in margin.items() if name not in ("key", "label")
    }
