"""Conditions that no single transaction sees. They are read from committed rows, so a late look still finds them.

Each look reads what stands before it reads the condition. That way two workers cannot undo each other.
"""

from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import F, Max, Q

from billing import leases, outbox, reports
from billing.alerts import clear, fire
from billing.book import draws
from billing.models import Alert, Allowance, Event, Job, Lot, Tally, UpstreamPolling
from billing.models.alerts import STANDING
from billing.money import plain
from billing.reports.attention import RECENT_DAYS, unpriced_models
from providers.adapters.base import Fault
from providers.models import Upstream
from providers.outcomes import Status
from tenants.models import Tenant

EXPIRY_NOTICE = timedelta(days=7)
SHORTEST_ALLOWANCE = timedelta(days=2)  # a daily one would alert every day
RECOVERY = timedelta(minutes=5)
MAX_UNPRICED_AN_HOUR = 10  # of the models that were only asked for: callers can make up any number of names


def look() -> None:
    now = leases.now()
    _upstreams(Event.UPSTREAM_REJECTED, Fault.CREDENTIAL, now)
    _upstreams(Event.UPSTREAM_UNFUNDED, Fault.BALANCE, now)
    _pending_jobs()
    _expiring_credits(now)
    _unpriced_models(now)


def _standing(event: Event) -> set[str]:
    return set(Alert.objects.filter(STANDING, type=event).values_list("subject", flat=True))


def _upstreams(event: Event, fault: Fault, now: datetime) -> None:
    standing = _standing(event)
    tallies = Tally.objects.filter(
        kind=Tally.Kind.UPSTREAM_FAULT,
        name=fault,
        day__gt=now.date() - timedelta(days=RECENT_DAYS),
        subject__in=Upstream.objects.filter(retired_at=None).values("name"),
    )
    failing = {
        name
        for name, last_at in tallies.values_list("subject").annotate(Max("last_at"))
        if (not _recovered(name, last_at, now) if name in standing else not _cleared(event, name, last_at))
    }
    paused = UpstreamPolling.objects.filter(fault=fault, paused_until__gt=now - RECOVERY)
    failing.update(paused.values_list("upstream__name", flat=True))
    for name in failing - standing:
        fire(event, name, upstream=name)
    clear(event, *standing - failing)


def _recovered(upstream: str, last_fault_at: datetime, now: datetime) -> bool:
    """Silence alone proves nothing: a call must have succeeded."""
    since = reports.Filters(since=last_fault_at, upstream=upstream, status=Status.SUCCEEDED)
    return now - last_fault_at >= RECOVERY and reports.usage(None, since, ()).total.requests > 0


def _cleared(event: Event, upstream: str, since: datetime) -> bool:
    return Alert.objects.filter(tenant=None, type=event, subject=upstream, cleared_at__gt=since).exists()


def _pending_jobs() -> None:
    """At the threshold and at each doubling of it, until the count is back under half the threshold."""
    standing, threshold = _standing(Event.PENDING_GROWING), settings.ALERT_PENDING_JOBS
    pending = Job.objects.filter(state=Job.State.PENDING).count()
    if pending >= threshold:
        level = threshold << ((pending // threshold).bit_length() - 1)
        if level > max(map(int, standing), default=0):
            fire(Event.PENDING_GROWING, str(level), pending=pending, threshold=level)
    elif pending < threshold / 2:
        clear(Event.PENDING_GROWING, *standing)


def _expiring_credits(now: datetime) -> None:
    """A week ahead, or for credits that last under four weeks, in the last quarter of their time."""
    standing, life = _standing(Event.CREDITS_EXPIRING), F("expires_at") - F("created_at")
    soon = (
        Lot.objects.filter(expires_at__range=(now, now + EXPIRY_NOTICE), expires_at__lte=life / 4 + now)
        .exclude(Q(source=Lot.Source.ALLOWANCE, expires_at__lt=F("created_at") + SHORTEST_ALLOWANCE))
        .exclude(tenant__state=Tenant.State.CLOSED)
    )
    lots = {str(lot.pk): lot for lot in soon}
    clear(Event.CREDITS_EXPIRING, *standing - lots.keys())
    for subject, lot in lots.items():
        if subject not in standing and lot.remaining:
            draws.catch_up(lot.tenant_id)
            lot.refresh_from_db()
            if lot.remaining and lot.expires_at:
                outbox.write(
                    [outbox.Notice(Event.CREDITS_EXPIRING, lot.tenant_id, _terms(lot), subject=subject)]
                )


def _terms(lot: Lot) -> dict[str, object]:
    assert lot.expires_at
    plan = Allowance.objects.filter(pk=lot.allowance_id or 0, ended_at=None, rollover_cap__gt=0).first()
    return {
        "lot": lot.seq,
        "source": lot.source,
        "credits": plain(lot.remaining),
        "expires_at": reports.timestamp(lot.expires_at),
        "rollover_cap": plan and plain(plan.rollover_cap),
    }


def _unpriced_models(now: datetime) -> None:
    standing = _standing(Event.MODEL_UNPRICED)
    models = {f"{model['provider']}/{model['model']}": model for model in reversed(unpriced_models(now))}
    lately = Alert.objects.filter(
        tenant=None, type=Event.MODEL_UNPRICED, created_at__gt=now - timedelta(hours=1)
    )
    room = MAX_UNPRICED_AN_HOUR - lately.count()
    for name, model in reversed(models.items()):
        if name not in standing and (model["rows"] or room > 0):
            fire(Event.MODEL_UNPRICED, name, **model)
            room -= 1
    clear(Event.MODEL_UNPRICED, *standing - models.keys())
