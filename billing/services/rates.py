"""Credits per US dollar. A rate that has taken effect never changes; a later one takes its place."""

from datetime import datetime, timedelta
from decimal import Decimal

from django.db import transaction
from django.db.models import BigIntegerField, QuerySet
from django.db.models.functions import Coalesce, Lower, Now
from django.utils import timezone

from billing.book import Reason, Refused
from billing.models import AuditEvent, Rate
from billing.services import dated
from billing.services.editing import assign, check_amount, check_provider, check_storable, invalid
from tenants.models import Tenant

CLOCK_SKEW = timedelta(minutes=5)  # a time this recent is somebody's "now"


def draft_rate(
    *,
    credits_per_usd: Decimal,
    tenant: Tenant | None = None,
    provider: str = "",
    model: str = "",
    effective_at: datetime | None = None,
) -> Rate:
    """A valid rate that is not saved, for a rehearsal. Without a time, it takes effect when it is saved."""
    rate = Rate(tenant=tenant)
    terms = {
        "credits_per_usd": check_amount("credits_per_usd", credits_per_usd),
        "provider": provider,
        "model": model.strip(),
    }
    assign(rate, terms, terms)
    if provider:
        check_provider(provider)
    if effective_at:
        check_storable("effective_at", effective_at)
        if effective_at < timezone.now() - CLOCK_SKEW:
            raise invalid("effective_at", "A rate cannot be backdated. Give a later time, or none for now.")
        if effective_at > timezone.now():
            rate.effective_at = effective_at
    return rate


@transaction.atomic
def set_rate(rate: Rate, *, actor: str) -> Rate:
    """Save a draft."""
    rate.actor = actor
    rate.save()
    _record(actor, "rate.create", rate)
    return rate


@transaction.atomic
def cancel_rate(rate: Rate, *, actor: str) -> None:
    """Also drops any other for the same scope and moment, such as a double click's, or that would apply."""
    terms = {name: getattr(rate, name) for name in ("tenant_id", "provider", "model", "effective_at")}
    if not Rate.objects.filter(effective_at__gt=Now(), **terms).delete()[0]:
        raise Refused(Reason.CONFLICT, "Only a rate that is still to come can be canceled. Set a new rate.")
    _record(actor, "rate.cancel", rate)


def with_states() -> QuerySet[Rate]:
    rates = Rate.objects.alias(for_tenant=Coalesce("tenant_id", 0, output_field=BigIntegerField()))
    return dated.with_states(rates.alias(name=Lower("model")), "for_tenant", "provider", "name")


def _record(actor: str, action: str, rate: Rate) -> None:
    terms = {name: getattr(rate, name) for name in ("credits_per_usd", "provider", "model", "effective_at")}
    AuditEvent.record(actor, action, rate.pk, rate.tenant_id, **terms)
