"""Who hears of which alerts. With no tenant, a subscription is the operator's own."""

from datetime import timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now
from django.utils import timezone
from yarl import URL

from billing import book
from billing.alerts import network, webhooks
from billing.book import Reason, Refused
from billing.ids import new_id
from billing.models import Account, Alert, AuditEvent, Delivery, Event, Subscription
from billing.models.alerts import OPERATOR_EVENTS, TENANT_EVENTS
from billing.services.editing import assign, check_amount, edit, invalid, locked
from providers import credentials
from tenants.models import Tenant

Channel = Subscription.Channel

EDITABLE = ("address", "events", "enabled")
MAX_SUBSCRIPTIONS = 20
MAX_TESTS_AN_HOUR = 30
OLD_SECRET_LASTS = timedelta(hours=24)


def offered_events(tenant: Tenant | None, channel: str) -> list[Event]:
    events = TENANT_EVENTS if tenant else OPERATOR_EVENTS + TENANT_EVENTS
    # A mail for every job would be a flood.
    return [event for event in events if channel == Channel.WEBHOOK or event != Event.JOB_SETTLED]


def usual_events(tenant: Tenant | None, channel: str) -> list[Event]:
    return offered_events(tenant, channel) if tenant else OPERATOR_EVENTS


@transaction.atomic
def set_low_balance(tenant: Tenant, credits: Decimal, *, actor: str) -> None:
    """0 turns the alert off. A balance that is already this low raises it now."""
    account = locked(Account(pk=tenant.pk))
    credits = check_amount("low_balance", credits, zero=True)
    if changes := edit(account, {"low_balance": credits}, ["low_balance"]):
        account.save(update_fields=["low_balance"])
        AuditEvent.record(actor, "alerts.update", tenant.slug, tenant.pk, **changes)
        book.tend(tenant.pk)


@transaction.atomic
def subscribe(tenant: Tenant | None, *, channel: str, actor: str, **fields: Any) -> tuple[Subscription, str]:
    """Also returns a webhook's signing secret, which is not shown again."""
    if Subscription.objects.filter(tenant=tenant).count() >= MAX_SUBSCRIPTIONS:
        raise Refused(
            Reason.CONFLICT, f"There are already {MAX_SUBSCRIPTIONS} subscriptions. Delete one first."
        )
    subscription, secret = Subscription(tenant=tenant), ""
    fields = {"channel": channel, "events": usual_events(tenant, channel), **fields}
    assign(subscription, fields, ("channel", *EDITABLE))
    _check(subscription, address=True)
    if channel == Channel.WEBHOOK:
        secret = webhooks.new_secret()
        subscription.encrypted_secret = credentials.encrypt(secret)
    subscription.save()
    _audit(actor, "create", subscription, events=subscription.events)
    return subscription, secret


@transaction.atomic
def update_subscription(subscription: Subscription, *, actor: str, **fields: Any) -> Subscription:
    subscription = locked(subscription)
    if changes := edit(subscription, fields, EDITABLE):
        moved = bool(changes.pop("address", None))
        _check(subscription, address=moved)
        if moved or "enabled" in changes:
            subscription.failing_since, subscription.last_error, subscription.resting_until = None, "", None
        subscription.save()
        _audit(actor, "update", subscription, **changes)
    return subscription


@transaction.atomic
def unsubscribe(subscription: Subscription, *, actor: str) -> None:
    """Its log goes with it."""
    if Subscription.objects.filter(pk=subscription.pk).delete()[0]:
        subscription.deliveries.all().delete()
        _audit(actor, "delete", subscription)


@transaction.atomic
def rotate_secret(subscription: Subscription, *, actor: str) -> str:
    """For a day the old secret signs too, so the endpoint can change over without missing anything."""
    if subscription.channel != Channel.WEBHOOK:
        raise Refused(Reason.CONFLICT, "Only a webhook has a signing secret.")
    subscription, secret = locked(subscription), webhooks.new_secret()
    old = subscription.encrypted_secret if credentials.readable(subscription.encrypted_secret) else ""
    subscription.encrypted_secret, subscription.encrypted_old_secret = credentials.encrypt(secret), old
    subscription.old_secret_until = timezone.now() + OLD_SECRET_LASTS if old else None
    subscription.save()
    _audit(actor, "rotate_secret", subscription)
    return secret


@transaction.atomic
def send_test(subscription: Subscription, *, actor: str) -> Delivery:
    _wake(subscription)
    now, tests = timezone.now(), Alert.objects.filter(tenant=subscription.tenant, type=Event.TEST)
    if tests.filter(created_at__gt=now - timedelta(hours=1)).count() >= MAX_TESTS_AN_HOUR:
        message = f"{MAX_TESTS_AN_HOUR} tests were sent in the last hour. Try again later."
        raise Refused(Reason.RATE_LIMITED, message, retry_after_seconds=600)
    alert = tests.create(
        id=new_id("alert"), tenant=subscription.tenant, type=Event.TEST, data={}, created_at=now
    )
    _audit(actor, "test", subscription)
    return Delivery.objects.create(alert=alert, subscription=subscription, due_at=now)


@transaction.atomic
def replay(delivery: Delivery, *, actor: str) -> Delivery:
    """Send it again now, under the same id, and start its retries afresh."""
    subscription = delivery.subscription
    if subscription.channel == Channel.EMAIL and delivery.state == Delivery.State.DELIVERED:
        raise Refused(Reason.CONFLICT, "This email was delivered. Only a webhook can be delivered twice.")
    _replay(subscription, subscription.deliveries.filter(pk=delivery.pk), actor, delivery=delivery.pk)
    delivery.refresh_from_db()
    return delivery


@transaction.atomic
def replay_undelivered(subscription: Subscription, *, actor: str) -> int:
    """After an outage: all that failed, and all that wait for a retry. Returns how many."""
    return _replay(subscription, subscription.deliveries.exclude(state=Delivery.State.DELIVERED), actor)


def _replay(subscription: Subscription, deliveries: QuerySet[Delivery], actor: str, **about: int) -> int:
    _wake(subscription)
    # One that is being sent just now keeps its claim.
    idle = deliveries.filter(lease_token="")
    count = idle.update(state=Delivery.State.PENDING, due_at=Now(), failures=0)
    _audit(actor, "replay", subscription, deliveries=count, **about)
    return count


def _wake(subscription: Subscription) -> None:
    if not Subscription.objects.filter(pk=subscription.pk, enabled=True).update(resting_until=None):
        raise Refused(Reason.CONFLICT, "This subscription is off. Turn it on first.")


def _check(subscription: Subscription, *, address: bool) -> None:
    offered = offered_events(subscription.tenant, subscription.channel)
    if not subscription.events or not set(subscription.events) <= set(offered):
        raise invalid("events", f"Choose one or more of: {', '.join(offered)}.")
    subscription.events = [event.value for event in offered if event in subscription.events]
    if address and subscription.channel == Channel.WEBHOOK:
        _check_url(subscription.address, for_tenant=bool(subscription.tenant))
    elif address:
        try:
            validate_email(subscription.address)
        except ValidationError:
            raise invalid("address", "Give one email address, such as billing@example.com.") from None
        others = Subscription.objects.filter(tenant=subscription.tenant).exclude(pk=subscription.pk)
        if others.filter(address__iexact=subscription.address).exists():
            raise invalid("address", "This address already has a subscription. Change that one.")


def _check_url(address: str, *, for_tenant: bool) -> None:
    try:
        url = URL(address)
        readable = url.scheme in ("http", "https") and url.host and url.port and urlsplit(address).hostname
    except ValueError:
        readable = None
    if not readable or not address.isprintable() or " " in address:
        raise invalid("address", "Give a whole URL, such as https://example.com/hooks/tollbook.")
    if url.user or url.password:
        raise invalid(
            "address", "Leave the user and password out, and check each request's signature instead."
        )
    if for_tenant and network.plainly_closed(str(url.host)):
        raise invalid("address", network.NO_PUBLIC_ADDRESS)


def _audit(actor: str, action: str, subscription: Subscription, **changes: Any) -> None:
    # A URL's path can be a secret.
    is_url = subscription.channel == Channel.WEBHOOK
    to = urlsplit(subscription.address).netloc if is_url else subscription.address
    AuditEvent.record(actor, f"subscription.{action}", subscription, subscription.tenant_id, to=to, **changes)
