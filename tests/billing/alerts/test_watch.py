from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from billing import alerts, book, tallies
from billing.alerts import Event, messages, queue, watch
from billing.models import Alert, Allowance, Delivery, Tally, UpstreamPolling
from providers.models import Upstream
from providers.outcomes import Status
from tests.billing.alerts.conftest import fired, last_alert, spend, subscribe
from tests.support.api import ok
from tests.support.books import TenantFactory, key_for, reserve, settle, top_up

DAY = 24 * 3600


def look(tenant=None):
    tallies.flush()
    watch.look()
    watch.look()
    return fired(tenant)


@pytest.fixture(autouse=True)
def no_earlier_tallies(database):
    tallies.flush()
    Tally.objects.all().delete()


def test_fire_is_once_until_cleared_and_goes_with_its_transaction():
    def pause(engine):
        alerts.fire(Event.ENGINE_PAUSED, engine, engine=engine, reason="Its {upstream} is gone.")

    subscribe(None, "ops@example.com")
    with transaction.atomic():
        pause("fast")
        transaction.set_rollback(True)
    assert fired() == []

    for engine in ("fast", "fast", "slow"):
        pause(engine)
    alerts.clear(Event.ENGINE_PAUSED, "fast")
    pause("slow")
    pause("fast")

    assert [alert.subject for alert in Alert.objects.reverse()] == ["fast", "slow", "fast"]
    assert Delivery.objects.count() == 3
    assert messages.sentence(last_alert()) == "Engine fast is paused. Its {upstream} is gone."


def test_old_alerts_are_pruned_with_their_deliveries_unless_they_stand(later):
    subscribe(None, "ops@example.com")
    for engine in ("standing", "cleared"):
        alerts.fire(Event.ENGINE_PAUSED, engine, engine=engine, reason="")
    alerts.clear(Event.ENGINE_PAUSED, "cleared")

    later(29 * DAY)
    queue.prune()
    assert Alert.objects.count() == 2
    later(2 * DAY)
    queue.prune()
    assert Delivery.objects.get().alert.subject == Alert.objects.get().subject == "standing"


def test_credits_are_announced_once_a_week_before_they_expire(later):
    tenant, spent = TenantFactory(), TenantFactory()
    for one in (tenant, spent):
        top_up(one, 100, expires_at=timezone.now() + timedelta(days=60))
        book.tend(one.pk)
    spend(tenant, "0.25")
    spend(spent, "1")

    later(52 * DAY)
    assert look(tenant) == []
    later(2 * DAY)
    assert look(tenant) == ["credits.expiring"]
    assert messages.sentence(last_alert()).startswith("75 unused credits expire on 20")
    assert "credits.expiring" not in fired(spent)
    later(7 * DAY)
    assert look(tenant) == ["credits.expiring"]
    assert not last_alert().standing


def test_a_weekly_allowance_is_announced_near_its_end_and_a_daily_one_never(later):
    weekly, daily = TenantFactory(), TenantFactory()
    for tenant, period in ((weekly, "week"), (daily, "day")):
        Allowance.objects.create(
            tenant=tenant, credits=10, period=period, anchor=timezone.now(), rollover_cap=4
        )
        book.tend(tenant.pk)

    later(0.9 * DAY)
    assert look(weekly) == fired(daily) == []
    later(5 * DAY)
    assert look(weekly) == ["credits.expiring"]
    assert messages.sentence(last_alert()).endswith("Up to 4 roll over.")


def test_a_rejected_credential_stands_until_a_call_succeeds(server, upstream, acme, monkeypatch):
    def use(credential):
        ours = Upstream.objects.get()
        ours.credential = credential
        ours.save()
        return server.chat(key, max_tokens=10).status_code

    provider, key = upstream("openai"), key_for(acme)
    assert use("wrong") == use("wrong") == 503
    assert look() == ["upstream.rejected"]
    assert use(provider.credential) == 200
    assert use("wrong") == 503
    assert look() == ["upstream.rejected"]

    monkeypatch.setattr(watch, "RECOVERY", timedelta())
    look()
    assert last_alert().standing
    assert use(provider.credential) == 200
    assert look() == ["upstream.rejected"]
    assert not last_alert().standing
    assert use("wrong") == 503
    assert look() == ["upstream.rejected"] * 2


def test_an_upstream_that_only_the_poller_finds_unfunded_is_reported(api):
    upstream = Upstream.objects.create(name="video", provider="runwayml")
    UpstreamPolling.objects.create(upstream=upstream, fault="balance", paused_until=timezone.now())

    assert look() == ["upstream.unfunded"]
    assert ok(api.get("/status"))["alerts"]["standing"][0]["data"]["upstream"] == "video"
    UpstreamPolling.objects.update(fault="", paused_until=None)
    look()
    assert ok(api.get("/status"))["alerts"]["standing"] == []


def test_an_unpriced_model_stands_until_its_rows_are_corrected(acme):
    held = [reserve(acme, "0.01", model="new-model") for _ in range(2)]
    for reservation in held:
        settle(reservation, Status.SUCCEEDED)

    assert look() == ["model.unpriced"]
    assert messages.sentence(last_alert()).startswith("openai/new-model lacks a price. Unpriced rows: 2.")
    for reservation in held:
        settle(reservation, "0.01")
    look()
    assert not last_alert().standing


def test_made_up_model_names_cannot_flood_the_operator_nor_hide_unpriced_rows(acme):
    for number in range(30):
        tallies.count(Tally.Kind.REFUSAL, "model_unpriced", f"openai/typo-{number}", acme.pk)
    assert len(look()) == watch.MAX_UNPRICED_AN_HOUR

    settle(reserve(acme, "0.01", model="new-model"), Status.SUCCEEDED)
    look()
    assert last_alert().subject == "openai/new-model"
