"""Doing now, for one row, what a worker would do at its next tick."""

from django.utils import timezone

from billing import book
from billing.book import Reason, Refused, parking, reaper
from billing.models import AuditEvent, ParkedOperation, Reservation


def reap_hold(hold: Reservation, *, actor: str) -> None:
    if not reaper.stranded(timezone.now()).filter(pk=hold.pk).exists():
        raise Refused(Reason.CONFLICT, "This hold is not stranded, so it will settle by itself.")
    why = "Nothing was left to settle it, so the operator did."
    if book.apply_one(book.Reap(tenant_id=hold.tenant_id, req_id=hold.req_id, why=why)):
        AuditEvent.record(actor, "reservation.reap", hold.req_id, hold.tenant_id)


def retry_parked(parked: ParkedOperation, *, actor: str) -> None:
    if not parking.retry(parked):
        raise Refused(Reason.CONFLICT, "It failed again, and stays parked. Remove the cause of its error.")
    AuditEvent.record(actor, "parked.retry", parked.req_id, parked.tenant_id)
