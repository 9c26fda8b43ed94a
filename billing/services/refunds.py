"""Undoing a charge, the floors of an outage, or a top-up. The book writes each as a new row."""

from decimal import Decimal

from django.db import transaction
from django.db.models import F
from django.db.models.functions import Now
from msgspec.structs import asdict

from billing import book
from billing.book import Reason, Refused
from billing.book.refusals import reused_key
from billing.ids import keyed_id
from billing.ledger.rows import Row
from billing.models import AuditEvent, OutageRefund
from billing.money import ZERO, plain
from billing.reports import outages
from billing.reports.outages import Outage
from billing.services.credits import check_reason
from billing.services.editing import check_amount, check_storable, invalid
from billing.services.idempotency import fingerprint
from tenants.models import Tenant

FLOORS_AT_ONCE = 100  # the tenant's calls wait for them


def refund(
    tenant: Tenant,
    req_id: str,
    *,
    credits: Decimal | None = None,
    reason: str,
    reference: str = "",
    idempotency_key: str,
    actor: str,
) -> Row:
    """Give back part of a request's charge or, with no amount, all that is left of it."""
    check_storable("reference", reference)
    credits = None if credits is None else check_amount("credits", credits)
    reason = check_reason(reason)
    operation = book.Refund(
        tenant_id=tenant.pk,
        req_id=req_id,
        op_id=keyed_id("refund", tenant.pk, idempotency_key),
        fingerprint=fingerprint(credits=credits, reason=reason, reference=reference),
        credits=credits,
        reason=reason,
        reference=reference,
        actor=actor,
    )
    return book.apply_one(operation)


def reverse(tenant: Tenant, req_id: str, *, reason: str, reference: str = "", actor: str) -> Row:
    """Take back a top-up. That can happen once, so a repeat needs no key."""
    check_storable("reference", reference)
    reason = check_reason(reason)
    return book.apply_one(
        book.Reverse(tenant_id=tenant.pk, req_id=req_id, reason=reason, reference=reference, actor=actor)
    )


def preview_outage(outage: Outage) -> outages.Preview:
    _check_outage(outage)
    return outages.preview(outage)


def refund_outage(
    outage: Outage, *, reason: str, expected_credits: Decimal | None = None, idempotency_key: str, actor: str
) -> OutageRefund:
    """`expected_credits` is a preview's total: if the floors have changed since, nothing is booked."""
    _check_outage(outage)
    terms = asdict(outage) | {"reason": check_reason(reason)}
    logged = terms | {"tenant": outage.tenant and outage.tenant.slug}
    order_id, marks = keyed_id("outage", 0, idempotency_key), fingerprint(**logged)
    if expected_credits is not None:
        # In this order, so that a repeat does not take the first one's refunds for a change.
        credits = outages.preview(outage).credits
        if credits != expected_credits and not OutageRefund.objects.filter(pk=order_id).exists():
            raise Refused(
                Reason.CONFLICT,
                f"These floors now come to {plain(credits)} credits, not {plain(expected_credits)}, "
                "so nothing was refunded. Check the preview again.",
            )
    with transaction.atomic():
        order, new = OutageRefund.objects.get_or_create(
            {**terms, "actor": actor, "fingerprint": marks}, pk=order_id
        )
        if new:
            AuditEvent.record(actor, "credits.refund_outage", order.pk, order.tenant_id, **logged)
    if order.fingerprint != marks:
        raise reused_key()
    return finish_outage(order, actor=actor)


def finish_outage(order: OutageRefund, *, actor: str) -> OutageRefund:
    """Book what an order has yet to, as after a crash. Each batch commits with its count."""
    if order.finished_at:
        return order
    stored = OutageRefund.objects.filter(pk=order.pk)
    outage = Outage(**{name: getattr(order, name) for name in Outage.__struct_fields__})
    for tenant, left in outages.floors(outage):
        req_ids = list(left)
        for first in range(0, len(req_ids), FLOORS_AT_ONCE):
            operation = book.RefundFloors(
                tenant_id=tenant.pk,
                req_id=order.pk,
                floors=req_ids[first : first + FLOORS_AT_ONCE],
                reason=order.reason,
                actor=actor,
            )
            with transaction.atomic():
                rows = book.apply_one(operation)
                credits = sum((row.amount for row in rows), ZERO)
                stored.update(floors=F("floors") + len(rows), credits=F("credits") + credits)
    stored.filter(finished_at=None).update(finished_at=Now())
    return stored.get()


def _check_outage(outage: Outage) -> None:
    for name, value in asdict(outage).items():
        check_storable(name, value)
    if outage.until <= outage.since:
        raise invalid("until", "The end is not after the start. Give a later one.")
