import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal

import pytest
from cryptography.fernet import Fernet
from django.core.management import call_command
from django.db import connection
from django.utils import timezone
from standardwebhooks import Webhook, WebhookVerificationError

from billing import book, leases, outbox
from billing.alerts import queue, sender, webhooks
from billing.models import Budget, Delivery, Event, Subscription
from billing.services import alerts
from tests.billing.alerts.conftest import last_alert, send, spend, subscribe, try_out
from tests.support.gateway import wait_for

LOW = {"balance": "1", "available": "1", "threshold": "2"}


def raise_many(tenant, count):
    outbox.write([outbox.Notice(Event.BALANCE_LOW, tenant.pk, LOW) for _ in range(count)])


def verify(secret, request):
    headers, body = request
    return Webhook(secret).verify(body, headers)


@contextmanager
def workers(count=1):
    """Ticks that run beside the test, and are stopped as a worker stops them."""

    def work():
        sender.tick(stopping)
        connection.close()

    stopping = threading.Event()
    with ThreadPoolExecutor(count) as pool:
        ticks = [pool.submit(work) for _ in range(count)]
        try:
            yield ticks
        finally:
            stopping.set()
    for tick in ticks:
        tick.result()


def test_the_official_library_verifies_a_webhook(acme, endpoint):
    hook = subscribe(acme, endpoint.url)
    alerts.set_low_balance(acme, Decimal(50), actor="test")
    spend(acme, "0.6")

    send()
    send()

    [request] = endpoint.received
    payload = verify(hook.secret, request)
    assert (payload["type"], endpoint.ids) == ("balance.low", [last_alert().pk])
    assert payload["data"] == {
        "tenant": "acme",
        "message": "The balance is 40 credits, at or below the alert level of 50.",
        "balance": "40",
        "available": "40",
        "threshold": "50",
    }
    with pytest.raises(WebhookVerificationError):
        verify(webhooks.new_secret(), request)


def test_after_a_rotation_both_secrets_work_for_a_day(acme, endpoint):
    hook = subscribe(acme, endpoint.url)
    new = alerts.rotate_secret(hook, actor="test")
    try_out(hook)
    Subscription.objects.update(old_secret_until=timezone.now())
    try_out(hook)

    during, after = endpoint.received
    assert verify(hook.secret, during) == verify(new, during)
    assert verify(new, after)
    with pytest.raises(WebhookVerificationError):
        verify(hook.secret, after)


def test_secrets_are_encrypted_and_survive_rotate_key(acme, endpoint, settings):
    hook, key = subscribe(acme, endpoint.url), Fernet.generate_key().decode()
    assert hook.secret[6:] not in str(Subscription.objects.values().get())

    settings.ENCRYPTION_KEYS = [key, *settings.ENCRYPTION_KEYS]
    call_command("rotate_key", stdout=io.StringIO())
    settings.ENCRYPTION_KEYS = [key]
    try_out(hook)

    assert verify(hook.secret, endpoint.received[0])


def test_a_secret_that_no_key_opens_sends_nothing_until_it_is_replaced(acme, endpoint, settings):
    hook = subscribe(acme, endpoint.url)
    settings.ENCRYPTION_KEYS = [Fernet.generate_key().decode()]

    assert "new secret" in try_out(hook).attempts[0]["error"]
    assert endpoint.received == []
    new = alerts.rotate_secret(hook, actor="test")
    try_out(hook)
    assert verify(new, endpoint.received[0])


def test_ten_attempts_over_three_days_then_a_replay(acme, endpoint, later):
    endpoint.status = 500
    hook = subscribe(acme, endpoint.url)
    delivery, waited = try_out(hook), 0
    while delivery.due_at:
        send()
        assert len(endpoint.received) == len(delivery.attempts)
        later(wait := (delivery.due_at - leases.now()).total_seconds())
        waited += wait
        send()
        delivery.refresh_from_db()

    assert (delivery.state, len(delivery.attempts), Subscription.objects.get().state) == (
        "failed",
        10,
        "failing",
    )
    assert 68 < waited / 3600 < 84

    endpoint.status = 204
    assert alerts.replay_undelivered(hook, actor="test") == 1
    send()
    assert (Delivery.objects.get().state, Subscription.objects.get().state) == ("delivered", "active")
    assert endpoint.ids == [delivery.alert_id] * 11


def test_retry_after_rests_the_whole_endpoint(acme, endpoint, later):
    endpoint.status, endpoint.headers = 429, {"retry-after": "120"}
    subscribe(acme, endpoint.url)
    raise_many(acme, 5)

    send()
    later(100)
    send()
    assert len(endpoint.received) == 1

    endpoint.status = 200
    later(21)
    send()
    assert Delivery.objects.filter(state="delivered").count() == 5


def test_410_turns_the_subscription_off(acme, endpoint):
    endpoint.status = 410
    subscribe(acme, endpoint.url)
    raise_many(acme, 3)

    send()

    assert (len(endpoint.received), Subscription.objects.get().state) == (1, "off")
    assert Delivery.objects.filter(state="failed").count() == 3


def test_an_endpoint_that_never_answers_times_out(acme, endpoint, monkeypatch):
    monkeypatch.setattr(webhooks, "TIMEOUT_SECONDS", 0.05)
    endpoint.open.clear()
    delivery = try_out(subscribe(acme, endpoint.url))
    assert delivery.state == "pending"
    assert "did not answer" in delivery.attempts[0]["error"]


def test_a_hanging_endpoint_holds_up_no_other_and_a_stop_hands_its_delivery_back(
    acme, endpoints, monkeypatch
):
    monkeypatch.setattr(sender, "STOP_SECONDS", 0.01)
    hanging, healthy = endpoints(), endpoints()
    hanging.open.clear()
    stuck = subscribe(acme, hanging.url)
    raise_many(acme, 500)

    with workers():
        wait_for(lambda: hanging.received)
        working = subscribe(acme, healthy.url)
        raise_many(acme, 40)
        wait_for(lambda: working.deliveries.filter(state="delivered").count() == 40)
        assert len(hanging.received) == 1

    assert stuck.deliveries.filter(lease_token="", attempts=[], due_at__lte=leases.now()).count() == 540


def test_workers_side_by_side_send_each_delivery_once(acme, endpoint):
    subscribe(acme, endpoint.url)
    raise_many(acme, 100)

    with workers(3):
        wait_for(lambda: not Delivery.objects.filter(state="pending").exists())

    assert len(endpoint.ids) == len(set(endpoint.ids)) == 100


def test_a_dead_workers_claim_runs_out_and_its_late_word_changes_nothing(acme, endpoint, later):
    hook = subscribe(acme, endpoint.url)
    raise_many(acme, 1)
    [claimed] = queue.claim({hook: 1}, leases.now())

    send()
    assert endpoint.received == []
    later(queue.LEASE_SECONDS)
    send()
    queue.record([(claimed, queue.Result("Too late."))], leases.now())

    assert (len(endpoint.received), Delivery.objects.get().state) == (1, "delivered")


def test_an_email_arrives_with_users_text_kept_as_text(acme, mailbox):
    acme.name = "Acme <b>\r\nBcc: eve@example.com"
    acme.save()
    subscribe(acme, "ann@example.com")
    Budget.objects.create(tenant=acme, period="day", credits=10, user="{é} & co")
    spend(acme, "0.09", caller=book.Caller(user="{é} & co"))

    send()

    [message] = mailbox.messages
    assert (message["to"], message["bcc"]) == ("ann@example.com", None)
    assert message["subject"] == "Acme <b> Bcc: eve@example.com: Budget nearly used"
    assert (
        "The budget of 10 credits a day for user {é} & co is nearly used: 9 spent." in message.get_content()
    )
    assert "/t/acme/alerts" in message.get_content()


@pytest.mark.parametrize(
    ("reply", "state"), [("451 Secret words", "pending"), ("550 Secret words", "failed")]
)
def test_a_refused_email_is_retried_only_if_that_may_help(database, mailbox, reply, state):
    mailbox.reply = reply
    delivery = try_out(subscribe(None, "ops@example.com"))
    assert delivery.state == state
    assert delivery.attempts[0]["error"] == f"The mail server refused this address ({reply[:3]})."


def test_with_no_mail_server_an_email_says_so_and_can_be_replayed_later(acme, request):
    subscription = subscribe(acme, "ann@example.com")
    delivery = try_out(subscription)
    assert (subscription.state, delivery.state) == ("no_mail_server", "failed")
    assert "TOLLBOOK_EMAIL_URL" in delivery.attempts[0]["error"]

    mailbox = request.getfixturevalue("mailbox")
    alerts.replay(delivery, actor="test")
    send()
    assert len(mailbox.messages) == 1
