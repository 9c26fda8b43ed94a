"""What the operator's status and capabilities say of alerts."""

from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.db.models import Count, Min

from billing.alerts import messages
from billing.models import Alert, Delivery, Subscription
from billing.models.alerts import STANDING

MAX_LISTED = 100


def status() -> dict[str, Any]:
    standing = Alert.objects.filter(STANDING, tenant=None)[:MAX_LISTED]
    return {
        "standing": [messages.payload(alert) for alert in standing],
        **Delivery.objects.exclude(due_at=None).aggregate(
            pending_deliveries=Count("pk"), next_due_at=Min("due_at")
        ),
        "failing_subscriptions": Subscription.objects.filter(enabled=True)
        .exclude(failing_since=None)
        .count(),
    }


def capabilities() -> dict[str, Any]:
    live = Subscription.objects.filter(enabled=True)
    urls = live.filter(channel=Subscription.Channel.WEBHOOK).values_list("address", flat=True)
    hosts = {urlsplit(url).netloc for url in urls}
    if live.filter(channel=Subscription.Channel.EMAIL).exists():
        hosts.update(settings.MAIL_HOST.split())
    return {
        "webhooks": True,
        "email": bool(settings.MAIL_HOST),
        "dials_out": sorted(hosts),
        "private_networks_open_to_tenants": [str(network) for network in settings.WEBHOOK_ALLOWED_NETWORKS],
    }
