"""Jobs as the REST API and the command line show them. Nothing here is a cost or a rate."""

from typing import Any

from django.db.models import QuerySet

from billing.models import Job

POLL_FIELDS = ("at", "by", "attempt", "http_status", "state", "provider_state", "error", "duration_ms")
_AS_STORED = (
    *("provider", "endpoint", "model", "job_id", "state", "provider_state", "attempts", "unknown_states"),
    *("last_unknown_state", "last_error", "hold", "credits", "basis", "submitted_at", "ended_at"),
)
_FILTERS = {"tenant": "tenant", "upstream": "upstream__name", "state": "state", "job_id": "job_id"}


def jobs(**filters: Any) -> QuerySet[Job]:
    """By `tenant`, `upstream` (a name), `state` or `job_id`; a filter that is empty is left out."""
    where = {lookup: filters[name] for name, lookup in _FILTERS.items() if filters.get(name)}
    found = Job.objects.filter(**where).select_related("tenant", "upstream")
    return found.only(*_AS_STORED, "due_at", "lease_token", "tenant__slug", "upstream__name")


def summary(job: Job) -> dict[str, Any]:
    return {
        "req_id": job.req_id,
        "tenant": job.tenant.slug,
        "upstream": job.upstream.name,
        **{name: getattr(job, name) for name in _AS_STORED},
        "next_poll_at": None if job.lease_token else job.due_at,
    }


def with_polls(job: Job) -> dict[str, Any]:
    return summary(job) | {"polls": list(job.polls.values(*POLL_FIELDS))}
