"""The operator's own prices."""

from collections.abc import Mapping
from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Lower, Now

from billing.book import Reason, Refused
from billing.models import AuditEvent
from billing.services import dated
from providers.models import PriceOverride
from providers.prices import set_override


@transaction.atomic
def override_price(
    *,
    model: str,
    prices: Mapping[str, object] | None,
    provider: str = "",
    effective_at: datetime | None = None,
    actor: str,
) -> PriceOverride:
    """Price a model from a moment on. With no prices, go back to the table's."""
    override = set_override(provider, model, prices, effective_at)
    action = "price.withdraw" if prices is None else "price.override"
    subject = f"{provider or '*'}/{override.model}"
    AuditEvent.record(actor, action, subject, prices=override.prices, effective_at=override.effective_at)
    return override


@transaction.atomic
def cancel_override(override: PriceOverride, *, actor: str) -> None:
    """Drop one that is still to come, with any twin. Unlike a withdrawal, this leaves the one before it in force."""
    terms = {"provider": override.provider, "effective_at": override.effective_at}
    twins = with_states().filter(model__iexact=override.model, effective_at__gt=Now(), **terms)
    if not twins.update(canceled=True):
        raise Refused(Reason.CONFLICT, "Only an override that is still to come can be canceled. Withdraw it.")
    subject = f"{override.provider or '*'}/{override.model}"
    AuditEvent.record(
        actor, "price.cancel", subject, prices=override.prices, effective_at=override.effective_at
    )


def scheduled_for(provider: str, model: str, moment: datetime) -> PriceOverride | None:
    """The prices that are still to take effect at just that moment."""
    to_come = with_states().filter(effective_at=moment, effective_at__gt=Now(), prices__isnull=False)
    return to_come.filter(provider=provider, model__iexact=model.strip()).first()


def with_states() -> QuerySet[PriceOverride]:
    """All that were not canceled."""
    overrides = PriceOverride.objects.filter(canceled=False).alias(name=Lower("model"))
    return dated.with_states(overrides, "provider", "name")
