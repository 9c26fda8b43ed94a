"""What an operator sees of the poller and asks of it. Nothing here dials out."""

import logging
from collections import Counter
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import transaction
from django.db.models import Count, Min, Q

from billing import leases
from billing.book import Reason, Refused
from billing.models import AuditEvent, Job, JobPoll, UpstreamPolling

PRUNE_BATCH = 500

logger = logging.getLogger(__name__)


class Run:
    """What one worker's poller has done since it started."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.stopping = self._announced = False

    def announce(self) -> None:
        self._announced = True
        logger.info("Job poller started: %s jobs adopted.", adopted := _pending(), extra={"adopted": adopted})

    def stop(self) -> None:
        self.stopping = True

    def sign_off(self) -> None:
        if self._announced:
            counts = {"carried_forward": _pending()}
            counts |= {name: self.counts[name] for name in ("polled", "settled", "abandoned")}
            line = "Job poller stopped: %s jobs carried forward, %s polled, %s settled, %s abandoned."
            logger.info(line, *counts.values(), extra=counts)


def jobs_off(refused: str) -> Refused:
    return Refused(
        Reason.JOBS_OFF, f"Jobs are turned off here, so {refused}. Ask the operator to set TOLLBOOK_JOBS=on."
    )


def poll_now(job: Job, actor: str) -> None:
    """Make a pending job due, and lift any pause of its upstream."""
    if not settings.JOBS_ENABLED:
        raise jobs_off("nothing is polled")
    if not job.pending:
        raise Refused(Reason.CONFLICT, f"This job has ended as {job.state}. Read its record instead.")
    now = leases.now()
    Job.objects.filter(pk=job.pk, due_at__gt=now, lease_token="").update(
        due_at=now
    )  # unless one is under way
    UpstreamPolling.objects.filter(pk=job.upstream_id).update(paused_until=None)
    AuditEvent.record(actor, "job.poll_now", job.req_id, job.tenant_id)


def prune() -> int:
    """Delete jobs that ended long ago, with their polls. Ledger rows and ownership stay. Returns how many."""
    if not settings.JOB_RETENTION_HOURS:
        return 0
    old = Job.objects.filter(ended_at__lt=leases.now() - timedelta(hours=settings.JOB_RETENTION_HOURS))
    pruned = 0
    while req_ids := list(old.values_list("pk", flat=True)[:PRUNE_BATCH]):
        with transaction.atomic():
            JobPoll.objects.filter(job_id__in=req_ids).delete()
            pruned += Job.objects.filter(pk__in=req_ids).delete()[0]
    return pruned


def status() -> dict[str, Any]:
    """Counts of the jobs that are pending and of those that ended within a day, and how late polls are."""
    now = leases.now()
    pauses = UpstreamPolling.objects.filter(refused_since__isnull=False, paused_until__gt=now)
    due = Q(due_at__lte=now)
    pending = Job.objects.filter(state=Job.State.PENDING).aggregate(
        pending=Count("pk"),
        due=Count("pk", filter=due),
        in_unknown_state=Count("pk", filter=Q(unknown_states__gt=0)),
        oldest_submitted_at=Min("submitted_at"),
        due_since=Min("due_at", filter=due),
    )
    ended = (
        Job.objects.filter(ended_at__gt=now - timedelta(days=1)).values_list("state").annotate(Count("pk"))
    )
    return {
        "poll_lag_seconds": round((now - (pending.pop("due_since") or now)).total_seconds(), 3),
        **pending,
        "ended_last_day": {state: 0 for state in Job.State.values if state != Job.State.PENDING}
        | dict(ended),
        "paused_upstreams": [
            {"upstream": p.upstream.name, "fault": p.fault, "since": p.refused_since, "until": p.paused_until}
            for p in pauses.select_related("upstream")
        ],
    }


def _pending() -> int | str:
    try:
        return Job.objects.filter(state=Job.State.PENDING).count()
    except DatabaseError:
        return "uncounted"
