"""The operator's own prices."""

from collections.abc import Mapping
from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Lower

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


def with_states() -> QuerySet[PriceOverride]:
    return dated.with_states(PriceOverride.objects.alias(name=Lower("model")), "provider", "name")
