"""What the poller and the gateway read and write about jobs, in a few statements for any number of them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from cryptography.fernet import InvalidToken
from django.db import connection

from billing import catalog, leases
from billing.jobs.observing import Sighting, Tracked, error_of
from billing.models import Job, JobPoll
from billing.text import clean
from providers.adapters import ADAPTERS
from providers.adapters.jobs import polled_hosts
from providers.models import Upstream
from providers.upstreams import Target

_PROGRESS = [
    "due_at",
    "handle",
    "provider_state",
    "attempts",
    "unknown_states",
    "last_unknown_state",
    "last_error",
    "refused_since",
]


def target_of(upstream_id: int, known: catalog.Catalog) -> Target:
    """An upstream as it is now, even if it is retired."""
    for target in known.pricing.upstreams.values():
        if target.id == upstream_id:
            return target
    upstream = Upstream.objects.get(pk=upstream_id)
    try:
        return upstream.target()
    except InvalidToken:
        # No encryption key opens it. The provider will turn this down, which pauses the jobs until it is mended.
        upstream.credential = "unreadable"
        return upstream.target()


def dialled_hosts() -> list[str]:
    """Every host that a poll can go to: those of live upstreams with jobs, and of retired ones with some left."""
    known = catalog.fresh()
    retired = Upstream.objects.filter(retired_at__isnull=False, job__state=Job.State.PENDING).distinct()
    targets = [*known.pricing.upstreams.values(), *(target_of(old.pk, known) for old in retired)]
    adapters = [(ADAPTERS[target.provider], target) for target in targets]
    return sorted(
        {host for adapter, target in adapters if adapter.jobs for host in polled_hosts(adapter, target)}
    )


def find(**where: Any) -> tuple[Job, Tracked] | None:
    """The newest job that matches."""
    job = Job.objects.filter(**where).defer("manifest").order_by("-req_id").first()
    if job is None:
        return None
    known = catalog.fresh()
    return job, Tracked.of(job, target_of(job.upstream_id, known), known)


def due_upstreams(by: datetime, now: datetime) -> list[int]:
    """Those that have a job due by then, and that are neither paused till later nor some poller's already."""
    with connection.cursor() as cursor:
        cursor.execute(
            """
            SELECT id FROM providers_upstream
            LEFT JOIN billing_upstreampolling polling ON upstream_id = id
            WHERE coalesce(leased_until <= %(now)s, true) AND coalesce(paused_until <= %(by)s, true) AND (
                SELECT due_at FROM billing_job job WHERE job.upstream_id = id AND state = 'pending'
                ORDER BY due_at LIMIT 1
            ) <= %(by)s
            """,
            {"by": by, "now": now},
        )
        return [upstream_id for (upstream_id,) in cursor.fetchall()]


def next_due(upstream_id: int) -> datetime | None:
    pending = Job.objects.filter(upstream_id=upstream_id, state=Job.State.PENDING)
    return pending.order_by("due_at").values_list("due_at", flat=True).first()


def poll_record(
    job: Tracked, sighting: Sighting, by: str, at: datetime, attempt: int | None
) -> dict[str, Any]:
    seen = sighting.observation
    return {
        "job_id": job.req_id,
        "at": at,
        "by": by,
        "attempt": attempt,
        "http_status": sighting.http_status,
        "state": seen.state,
        "provider_state": clean(seen.raw_state),
        "error": error_of(job, seen),
        "duration_ms": sighting.duration_ms,
    }


def release(jobs: Sequence[Job], polls: Sequence[dict[str, Any]]) -> set[str]:
    """Save the progress of leased jobs and let go of them. Returns those whose lease was still ours."""
    if not jobs:
        return set()
    rows = [{name: getattr(job, name) for name in ("req_id", "lease_token", *_PROGRESS)} for job in jobs]
    progress = ", ".join(f"{name} = new.{name}" for name in _PROGRESS if name != "due_at")
    columns = "job_id, at, by, attempt, http_status, state, provider_state, error, duration_ms"
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            WITH released AS (
                UPDATE billing_job job
                SET {progress}, lease_token = '', due_at = CASE WHEN job.due_at IS NOT NULL THEN new.due_at END
                FROM json_populate_recordset(NULL::billing_job, %s) new
                WHERE job.req_id = new.req_id AND job.lease_token = new.lease_token AND job.req_id = ANY (ARRAY(
                    SELECT req_id FROM billing_job WHERE req_id = ANY (%s) ORDER BY req_id FOR NO KEY UPDATE
                ))
                RETURNING job.req_id
            ), recorded AS (
                INSERT INTO billing_jobpoll ({columns})
                SELECT {columns} FROM json_populate_recordset(NULL::billing_jobpoll, %s)
                WHERE job_id IN (SELECT req_id FROM released)
            )
            SELECT req_id FROM released
            """,
            [_json(rows), [job.req_id for job in jobs], _json(polls)],
        )
        return {req_id for (req_id,) in cursor.fetchall()}


def note_tenants_look(job: Tracked, sighting: Sighting) -> None:
    """Record a state that a tenant's request found first. It uses no attempt, and moves no schedule."""
    record = poll_record(job, sighting, JobPoll.By.TENANT, leases.now(), None)
    news = Job.objects.filter(pk=job.req_id).exclude(provider_state=record["provider_state"])
    if news.update(provider_state=record["provider_state"], handle=job.handle_text):
        JobPoll.objects.create(**record)


def note_output(req_id: str, tokens: int) -> None:
    Job.objects.filter(pk=req_id, output_seen__lt=tokens).update(output_seen=tokens)


def _json(rows: Sequence[dict[str, Any]]) -> str:
    return msgspec.json.encode(rows).decode()
