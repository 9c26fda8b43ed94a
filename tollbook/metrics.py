"""Prometheus metrics. They are read from the database, so any process gives the whole installation's."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from django.db.models import Count, F, Max, Min, Q, Sum
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from billing import reports
from billing.jobs import control
from billing.models import Account, Heartbeat, ParkedOperation, Reservation, Tally
from tenants.models import ApiKey, Scope, Tenant, digest

RECENT = timedelta(seconds=30)  # several heartbeats


@require_safe
@never_cache
def view(request: HttpRequest) -> HttpResponse:
    secret = request.headers.get("Authorization", "").partition(" ")[2].strip()
    key = ApiKey.objects.filter(digest=digest(secret), revoked_at=None).exclude(expires_at__lte=Now()).first()
    if key and key.tenant_id is None and Scope.OPERATOR in key.scopes:
        return HttpResponse(generate_latest(Installation()), content_type=CONTENT_TYPE_LATEST)
    return HttpResponse(
        "Send an operator key as a bearer token. `tollbook operator-key` makes one.\n",
        content_type="text/plain",
        status=403 if key else 401,
        headers={"WWW-Authenticate": "Bearer"},
    )


class Installation:
    def collect(self) -> Iterator[Metric]:
        yield from _open_work()
        yield from _accounts()
        yield from _tallies()
        yield from _today()


def _gauge(name: str, meaning: str, value: Any) -> Metric:
    return GaugeMetricFamily(f"tollbook_{name}", meaning, float(value or 0))


def _labelled(
    name: str,
    meaning: str,
    labels: Sequence[str],
    rows: Iterable[Sequence[Any]],
    family: Any = GaugeMetricFamily,
) -> Metric:
    """Each row is the labels' values and then the figure, which is left out where it is unknown."""
    metric = family(f"tollbook_{name}", meaning, labels=labels)
    for *values, figure in rows:
        if figure is not None:
            metric.add_metric(values, float(figure))
    return metric


def _open_work() -> Iterator[Metric]:
    now = timezone.now()
    holds = Reservation.objects.aggregate(calls=Count("pk", filter=Q(submit_seq=None)), due=Min("deadline"))
    beats = Heartbeat.objects.exclude(process_id="reaper")
    reaped_at = Heartbeat.objects.filter(process_id="reaper").values_list("seen_at", flat=True).first()
    gateways = beats.filter(seen_at__gt=now - RECENT).aggregate(n=Count("pk"), spool=Max("spooled"))
    jobs = control.status()
    overdue_seconds = max(0, (now - (holds["due"] or now)).total_seconds())
    yield _gauge("calls_in_flight", "Open reservations that are not jobs.", holds["calls"])
    yield _gauge("reaper_lag_seconds", "How far the most overdue hold is past its deadline.", overdue_seconds)
    yield _gauge(
        "last_tick_timestamp_seconds", "When a worker last reaped.", reaped_at and reaped_at.timestamp()
    )
    yield _gauge("metering_processes", "Processes that hold reservations, heard from in 30 s.", gateways["n"])
    yield _gauge("spooled_operations", "Operations waiting in the fullest host's spool.", gateways["spool"])
    yield _gauge("parked_operations", "Operations that failed and wait.", ParkedOperation.objects.count())
    yield _gauge("jobs_pending", "Jobs that a provider has yet to finish.", jobs["pending"])
    yield _gauge("poll_lag_seconds", "How late the most overdue poll is.", jobs["poll_lag_seconds"])
    yield _gauge("paused_upstreams", "Upstreams whose polls are paused.", len(jobs["paused_upstreams"]))


def _accounts() -> Iterator[Metric]:
    rows = Account.objects.aggregate(n=Sum("seq"))["n"] or 0
    yield CounterMetricFamily("tollbook_ledger_rows", "Rows booked.", rows)
    accounts = Account.objects.exclude(tenant__state=Tenant.State.CLOSED)
    available = accounts.values_list("tenant__slug", F("balance") - F("held"))
    yield _labelled("available_credits", "Balance less holds.", ["tenant"], available)
    yield _labelled(
        "held_credits", "Credits on hold.", ["tenant"], accounts.values_list("tenant__slug", "held")
    )


def _tallies() -> Iterator[Metric]:
    refusals = Tally.objects.filter(kind=Tally.Kind.REFUSAL).values_list("name").annotate(Sum("count"))
    yield _labelled(
        "refusals", "Requests that the gateway refused.", ["reason"], refusals, CounterMetricFamily
    )
    faults = Tally.objects.filter(kind=Tally.Kind.UPSTREAM_FAULT).values_list("subject", "name")
    yield _labelled(
        "upstream_faults",
        "Providers' refusals of our own account.",
        ["upstream", "fault"],
        faults.annotate(Sum("count")),
        CounterMetricFamily,
    )


def _today() -> Iterator[Metric]:
    # Gauges and not counters: a job's ending moves it to another status, and a correction can lower a sum.
    by = ("upstream", "status")
    groups = reports.usage(None, reports.Filters.last_days(1, "UTC"), by=by).groups
    for measure, meaning in {
        "requests": "Requests",
        "input_tokens": "Input tokens",
        "output_tokens": "Output tokens",
        "cost_usd": "Provider cost of priced requests",
        "credits": "Credits charged",
        "floors": "Requests charged their floor",
        "unpriced_rows": "Requests whose cost is unknown",
    }.items():
        rows = [(*group.key, getattr(group.totals, measure)) for group in groups]
        yield _labelled(f"today_{measure}", f"{meaning} since midnight UTC.", by, rows)
