"""Alerts, by email and by webhook.

The book raises those about balances, budgets and jobs (`book.crossings`), and other code calls `fire`.

    watch     looks for what no one transaction can see: expiry drawing near, and the operator's troubles
    messages  what an alert says
    sender    keeps many deliveries under way; `queue` claims them and records how each went
    webhooks  signs and posts; `network` says where a tenant's may go; `mail` is the other channel
"""

from typing import Any

from django.db.models.functions import Now

from billing import outbox
from billing.models import Alert, Event
from billing.models.alerts import STANDING

__all__ = ["Event", "clear", "fire"]


def fire(event: Event, subject: str, /, **data: Any) -> None:
    """Alert the operator, with the caller's transaction. A repeat does nothing until `clear`."""
    outbox.write([outbox.Notice(event, None, data, subject=subject)])


def clear(event: Event, *subjects: str) -> None:
    Alert.objects.filter(STANDING, type=event, subject__in=subjects).update(cleared_at=Now())
