"""The database's side of sending: which deliveries are due, and what came of each attempt."""

import random
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

import msgspec
from django.db import connection, transaction
from django.db.models import Q, Value
from django.db.models.functions import Coalesce

from billing import leases
from billing.ids import new_id
from billing.models import Alert, Delivery, Subscription
from billing.models.alerts import STANDING
from billing.reports import timestamp

HOUR = 3600
WAITS_SECONDS = (5, 300, HOUR / 2, 2 * HOUR, 5 * HOUR, 10 * HOUR, 14 * HOUR, 20 * HOUR, 24 * HOUR)
LEASE_SECONDS = 60  # well over an attempt, so that no claim needs renewing
REST_SECONDS = 5
MAX_DUE_SUBSCRIPTIONS = 10_000
KEPT_ATTEMPTS = 20
RETENTION = timedelta(days=30)
PRUNE_BATCH = 1000


class Result(msgspec.Struct):
    """How an attempt went. With no error, the alert was delivered."""

    error: str = ""
    http_status: int | None = None
    final: bool = False  # trying again would not help
    gone: bool = False  # the endpoint wants nothing more
    rest: bool = False  # the endpoint is down or busy, so its other deliveries should wait too
    asked_seconds: float = 0
    duration_ms: int = 0


Done = tuple[Delivery, Result]


def due_subscriptions(now: datetime) -> list[Subscription]:
    with transaction.atomic():
        leases.keep_to_indexes()
        due = _waiting().due_turns(0, MAX_DUE_SUBSCRIPTIONS, now)
    awake = Q(resting_until=None) | Q(resting_until__lte=now)
    return list(Subscription.objects.filter(awake, pk__in=due)) if due else []


@transaction.atomic
def claim(wanted: dict[Subscription, int], now: datetime) -> list[Delivery]:
    """Up to so many of each subscription's deliveries, those that have been due longest."""
    leases.keep_to_indexes()
    by_count, keys = defaultdict[int, list[int]](list), list[int]()
    for subscription, count in wanted.items():
        by_count[count].append(subscription.pk)
    token, until, waiting = new_id("lease"), leases.after(now, LEASE_SECONDS), _waiting()
    for count, turns in by_count.items():
        keys += [key for taken in waiting.lease(turns, count, token, until, now).values() for key in taken]
    claimed = list(Delivery.objects.filter(pk__in=keys).select_related("alert__tenant").order_by("pk"))
    subscriptions = {subscription.pk: subscription for subscription in wanted}
    for delivery in claimed:
        delivery.subscription = subscriptions[delivery.subscription_id]
    return claimed


@transaction.atomic
def record(done: list[Done], now: datetime) -> None:
    leases.keep_to_indexes()
    latest = {delivery.subscription: result for delivery, result in done}
    for subscription in sorted(latest, key=lambda subscription: subscription.pk):
        _note_health(subscription, latest[subscription], now)
    with connection.cursor() as cursor:
        cursor.execute(
            """
            UPDATE billing_delivery d
            SET (state, due_at, failures, attempts, lease_token) = (n.state, n.due_at, n.failures, n.attempts, '')
            FROM json_populate_recordset(NULL::billing_delivery, %s) n
            WHERE d.id = ANY (%s) AND d.id = n.id AND d.lease_token = n.lease_token
            """,
            [msgspec.json.encode([_after(*one, now) for one in done]).decode(), [one.pk for one, _ in done]],
        )


def hand_back(unsent: list[Delivery]) -> None:
    mine = Delivery.objects.filter(lease_token__in={delivery.lease_token for delivery in unsent})
    mine.filter(pk__in=[delivery.pk for delivery in unsent]).update(due_at=leases.now(), lease_token="")


def prune() -> None:
    """Forget old alerts and their deliveries. One that still stands is kept, or it would fire again."""
    old = Alert.objects.filter(~STANDING, created_at__lt=leases.now() - RETENTION).order_by()
    while ids := list(old.values_list("pk", flat=True)[:PRUNE_BATCH]):
        with transaction.atomic():
            Delivery.objects.filter(alert_id__in=ids).delete()
            Alert.objects.filter(pk__in=ids).delete()


def _waiting() -> leases.Waiting:
    return leases.Waiting(Delivery.objects.all(), by="subscription_id")


def _after(delivery: Delivery, result: Result, now: datetime) -> dict[str, Any]:
    state, due_at = Delivery.State.DELIVERED, None
    if result.final or result.gone or (result.error and delivery.failures >= len(WAITS_SECONDS)):
        state = Delivery.State.FAILED
    elif result.error:
        seconds = max(WAITS_SECONDS[delivery.failures] * random.uniform(0.9, 1.1), result.asked_seconds)
        state, due_at = Delivery.State.PENDING, leases.after(now, seconds)
    attempt = {name: getattr(result, name) for name in ("http_status", "error", "duration_ms")}
    return {
        "id": delivery.pk,
        "lease_token": delivery.lease_token,
        "state": state.value,
        "due_at": due_at,
        "failures": delivery.failures + bool(result.error),
        "attempts": [*delivery.attempts, {"at": timestamp(now), **attempt}][-KEPT_ATTEMPTS:],
    }


def _note_health(subscription: Subscription, result: Result, now: datetime) -> None:
    # What an old address answered says nothing of a new one.
    same = Subscription.objects.filter(pk=subscription.pk, address=subscription.address, enabled=True)
    if result.error:
        rest_seconds = max(REST_SECONDS, result.asked_seconds)
        same.update(
            failing_since=Coalesce("failing_since", Value(now)),
            last_error=result.error,
            resting_until=leases.after(now, rest_seconds) if result.rest else None,
            enabled=not result.gone,
        )
    elif subscription.failing_since:
        same.update(failing_since=None, last_error="", resting_until=None)
