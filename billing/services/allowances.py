"""Allowances: credits that a plan grants each period."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db import transaction

from billing import book
from billing.book import Reason, Refused, clock
from billing.book.refusals import reused_key
from billing.ids import keyed_id
from billing.models import Allowance, AuditEvent
from billing.money import CREDIT, USD, ZERO
from billing.services.credits import check_priority
from billing.services.editing import assign, check_amount, edit
from billing.services.idempotency import fingerprint
from tenants.models import Tenant

# The period and the anchor say which periods were granted, so changing them could grant one twice.
CHANGEABLE = ("credits", "rollover_cap", "paid_usd", "priority")


@transaction.atomic
def create_allowance(
    tenant: Tenant,
    *,
    credits: Decimal,
    period: str,
    anchor: datetime | None = None,
    rollover_cap: Decimal = ZERO,
    paid_usd: Decimal = ZERO,
    priority: int = 0,
    idempotency_key: str,
    actor: str,
) -> Allowance:
    """Its first lot is granted with it, whole, and lasts until the next period starts."""
    terms = _checked(
        {"credits": credits, "rollover_cap": rollover_cap, "paid_usd": paid_usd, "priority": priority}
    ) | {"period": period, "anchor": anchor}
    allowance = Allowance(
        tenant=tenant, op_id=keyed_id("allow", tenant.pk, idempotency_key), fingerprint=fingerprint(**terms)
    )
    book.tend(tenant.pk)  # its lock makes a repeat wait for the first
    if first := tenant.allowances.filter(op_id=allowance.op_id).first():
        if first.fingerprint != allowance.fingerprint:
            raise reused_key()
        return first
    if tenant.state == Tenant.State.CLOSED:
        raise Refused(Reason.CONFLICT, "A closed tenant gets no allowance. Make it active first.")
    terms["anchor"] = anchor or clock.now().replace(microsecond=0)
    assign(allowance, terms, terms)
    allowance.save()
    AuditEvent.record(actor, "allowance.create", allowance.pk, tenant.pk, **terms)
    book.tend(tenant.pk)
    allowance.refresh_from_db()
    return allowance


@transaction.atomic
def update_allowance(allowance: Allowance, *, actor: str, **terms: Any) -> Allowance:
    """The new terms apply from the next period."""
    allowance = _up_to_date(allowance)
    if allowance.ended_at:
        raise Refused(Reason.CONFLICT, "This allowance has been stopped. Make a new one.")
    if changes := edit(allowance, _checked(terms), CHANGEABLE):
        allowance.save(update_fields=changes)
        AuditEvent.record(actor, "allowance.update", allowance.pk, allowance.tenant_id, **changes)
    return allowance


@transaction.atomic
def stop_allowance(allowance: Allowance, *, actor: str) -> Allowance:
    """What was granted lasts until its period ends, and none of it rolls over."""
    allowance = _up_to_date(allowance)
    if not allowance.ended_at:
        allowance.ended_at = clock.now()
        allowance.save(update_fields=["ended_at"])
        terms = {"credits": allowance.credits, "period": allowance.period}
        AuditEvent.record(actor, "allowance.stop", allowance.pk, allowance.tenant_id, **terms)
    return allowance


def _up_to_date(allowance: Allowance) -> Allowance:
    """Periods that have begun are granted on the old terms, and the account stays locked until the commit."""
    book.tend(allowance.tenant_id)
    return Allowance.objects.get(pk=allowance.pk)


def _checked(terms: dict[str, Any]) -> dict[str, Any]:
    check_priority(terms.get("priority", 0))
    steps = {"credits": CREDIT, "rollover_cap": CREDIT, "paid_usd": USD}
    return {
        name: check_amount(name, value, steps[name], zero=name != "credits") if name in steps else value
        for name, value in terms.items()
    }
