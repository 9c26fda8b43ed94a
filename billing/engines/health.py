"""How engines are doing: durations against the timeout, what timeouts cost, and the pause that stops them."""

from datetime import timedelta
from decimal import Decimal
from statistics import quantiles
from typing import Any

from django.db import transaction
from django.db.models import Count, Min, Q, QuerySet, Sum
from msgspec import Struct

from billing import leases
from billing.book import Reason
from billing.engines import fitting
from billing.models import Engine, Task, TaskAttempt, Venue
from billing.money import ZERO
from billing.services.editing import locked

# The first two pay the floor. The last is free, but would fail every waiting call in turn.
UNANSWERED = {
    Reason.PROVIDER_TIMEOUT.value: "timed out",
    Reason.NO_ANSWER.value: "got no readable reply",
    Reason.UPSTREAM_UNAVAILABLE.value: "had the upstream's credential or balance turned down",
}
RECENT_DAYS = 30
SAMPLE = 2000  # the latest attempts, whose durations are ranked
RANKS = (50, 90, 99)


class Health(Struct):
    """Of the attempts in the cloud, on the engine's present model, in the last `RECENT_DAYS`."""

    sampled: int
    percentiles_ms: dict[int, int]  # an attempt that timed out counts at its timeout
    timeouts: int
    timeout_credits: Decimal
    timeout_usd: Decimal


def health_of(engine: Engine) -> Health:
    recent = _in_the_cloud(engine).filter(
        model=engine.model, ended_at__gt=leases.now() - timedelta(days=RECENT_DAYS)
    )
    timed_out = Q(error=Reason.PROVIDER_TIMEOUT.value)
    durations = list(recent.filter(Q(error="") | timed_out).values_list("duration_ms", flat=True)[:SAMPLE])
    cuts = quantiles([ms or 0 for ms in durations * 2], n=100, method="inclusive") if durations else []
    return Health(
        sampled=len(durations),
        percentiles_ms={rank: round(cuts[rank - 1]) for rank in RANKS if cuts},
        **recent.filter(timed_out).aggregate(
            timeouts=Count("pk"),
            timeout_credits=Sum("credits", default=ZERO),
            timeout_usd=Sum("usd", default=ZERO),
        ),
    )


@transaction.atomic
def pause_if_failing(engine_id: int) -> None:
    engine = locked(Engine(pk=engine_id))
    since = engine.resumed_at
    told = _in_the_cloud(engine).filter(ended_at__gt=since, started_at__gt=since, error__in=["", *UNANSWERED])
    errors = [] if engine.paused else list(told.values_list("error", flat=True)[: engine.pause_after])
    if len(errors) == engine.pause_after and all(errors):
        what = " or ".join(words for error, words in UNANSWERED.items() if error in errors)
        reason = (
            f"Its last {len(errors)} attempts {what}." if len(errors) > 1 else f"Its last attempt {what}."
        )
        fitting.pause_engine(engine, actor="system", reason=reason)


def open_calls(engine: Engine) -> dict[str, int]:
    states = (Task.State.QUEUED.value, Task.State.RUNNING.value)
    return {state: Task.objects.filter(engine=engine, state=state).count() for state in states}


def status() -> dict[str, Any]:
    now, queued = leases.now(), Task.objects.filter(state=Task.State.QUEUED)
    unpaused = list(Engine.objects.filter(paused_at=None).values_list("pk", flat=True))
    due = Q(offered_to=Venue.CLOUD, waiting_for="", engine__in=unpaused, due_at__lte=now)
    waiting = queued.aggregate(
        queued=Count("pk"),
        left_to_runners=Count("pk", filter=Q(offered_to=Venue.RUNNER)),
        oldest_created_at=Min("created_at"),
        due_since=Min("due_at", filter=due),
    )
    running = Task.objects.filter(state=Task.State.RUNNING).aggregate(
        running=Count("pk"), lapsed_leases=Count("pk", filter=Q(due_at__lt=now))
    )
    return {
        "lag_seconds": round((now - (waiting.pop("due_since") or now)).total_seconds(), 3),
        **waiting,
        **running,
        "waiting_for": dict(queued.exclude(waiting_for="").values_list("waiting_for").annotate(Count("pk"))),
    }


def _in_the_cloud(engine: Engine) -> QuerySet[TaskAttempt]:
    return TaskAttempt.objects.filter(engine=engine, venue=Venue.CLOUD).order_by("-ended_at")
