"""One poller's turn at one upstream: the database's side of it, which runs on a thread, a round at a time."""

import logging
from collections import Counter
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Q
from msgspec import Struct

from billing import catalog, leases, tallies
from billing.book import EndJob, Operation, parking
from billing.ids import new_id
from billing.jobs import store
from billing.jobs.observing import Sighting, Tracked, abandon, error_of, observe
from billing.jobs.schedule import MAX_PAUSE_SECONDS, schedule_for
from billing.ledger.rows import Row
from billing.models import Job, JobPoll, UpstreamPolling
from billing.text import clean
from providers.adapters.jobs import Observation, State
from providers.outcomes import Status

LEASE_SECONDS = 12  # so long after a worker is killed, another takes over
RENEW_SECONDS = 3
LOOKAHEAD_SECONDS = 1.5  # longer than a tick, so that a poll which is nearly due need not wait for the next

logger = logging.getLogger(__name__)


class Claim(Struct):
    row: Job
    job: Tracked
    sighting: Sighting | None = None  # still None if it is handed back without a poll


class Shift:
    def __init__(self, upstream_id: int, counts: Counter[str]) -> None:
        self.upstream_id, self._counts = upstream_id, counts
        self.max_concurrent = 1
        self.idle_seconds = 0.0  # until there may be something to claim
        self._token = new_id("lease")
        self._mine = UpstreamPolling.objects.filter(pk=upstream_id, lease_token=self._token)
        self._waiting = Job.objects.filter(upstream_id=upstream_id)
        self._held: dict[str, str] = {}  # the token of each job that is out

    def begin(self) -> bool:
        """Take the upstream, unless another poller has it."""
        now = self._renewed_at = leases.now()
        UpstreamPolling.objects.bulk_create([UpstreamPolling(pk=self.upstream_id)], ignore_conflicts=True)
        free = UpstreamPolling.objects.filter(Q(leased_until=None) | Q(leased_until__lte=now))
        until = leases.after(now, LEASE_SECONDS)
        if not free.filter(pk=self.upstream_id).update(lease_token=self._token, leased_until=until):
            return False
        self._claimer = leases.Claimer(self._mine.get().after_tenant_id)
        return True

    def end(self) -> None:
        self._mine.update(lease_token="", leased_until=None, after_tenant_id=self._claimer.after_tenant_id)

    def round(self, done: list[Claim], wanted: int) -> list[Claim] | None:
        """Book what was seen, and claim up to `wanted` more. None if the upstream is no longer ours."""
        now, known = leases.now(), catalog.fresh()
        target = store.target_of(self.upstream_id, known)
        self.max_concurrent = max(1, int(schedule_for(target.poll).max_concurrent))
        with transaction.atomic():
            leases.keep_to_indexes()
            polling = self._mine.select_for_update().first()
            facts = self._save(done, polling or UpstreamPolling(), now)
            rows = self._claim(polling, wanted, now) if polling else []
        self._book(facts)
        tallies.flush()
        self._held |= {row.req_id: row.lease_token for row in rows}
        return [Claim(row, Tracked.of(row, target, known)) for row in rows] if polling else None

    def _save(self, done: list[Claim], polling: UpstreamPolling, now: datetime) -> list[Operation]:
        pause = polling.paused_until, polling.refused_since, polling.fault
        polls, facts, abandoned = [], [], []
        for claim in done:
            row, job = claim.row, claim.job
            self._held.pop(row.req_id, None)
            if claim.sighting is None:
                row.due_at = now
                continue
            seen = claim.sighting.observation
            counted = _advance(row, job, seen, polling, now)
            attempt = row.attempts if counted else None
            polls.append(store.poll_record(job, claim.sighting, JobPoll.By.POLLER, now, attempt))
            facts += _facts(job, claim.sighting)
            if counted and row.attempts >= job.schedule.max_attempts:
                # After its ending, if it has one: then this changes nothing.
                abandoned.append(abandon(job, row.last_error, row.last_unknown_state))
        ours = store.release([claim.row for claim in done], polls)
        if polling.pk and pause != (polling.paused_until, polling.refused_since, polling.fault):
            polling.save(update_fields=["paused_until", "refused_since", "fault"])
            if polling.fault != pause[2] and polling.fault:
                logger.warning("Polls of upstream %s are paused: %s.", done[0].job.target.name, polling.fault)
        self._counts["polled"] += len(polls)
        ended = {fact.req_id for fact in facts if isinstance(fact, EndJob)}
        return facts + [ending for ending in abandoned if ending.req_id in ours - ended]

    def _claim(self, polling: UpstreamPolling, wanted: int, now: datetime) -> list[Job]:
        until = leases.after(now, LEASE_SECONDS)
        if (now - self._renewed_at).total_seconds() >= RENEW_SECONDS:
            self._renewed_at = now
            self._mine.update(leased_until=until)
            leases.renew(Job.objects.filter(pk__in=list(self._held)), set(self._held.values()), until)
        paused_until = polling.paused_until or now
        keys: list[Any] = []
        if wanted > 0 and paused_until <= now:
            _, keys = self._claimer.claim(self._waiting, wanted, until, now)
        self.idle_seconds = 0
        if len(keys) < wanted:
            due_at = store.next_due(self.upstream_id)
            self.idle_seconds = (max(due_at, paused_until) - now).total_seconds() if due_at else float("inf")
        rows = Job.objects.defer("manifest").in_bulk(keys) if keys else {}
        return [rows[key] for key in keys]

    def _book(self, facts: list[Operation]) -> None:
        """An ending that cannot be booked now is not lost: its job is already due again."""
        for start in range(0, len(facts), 500):
            page = facts[start : start + 500]
            for fact, result in zip(page, parking.apply_around_locks(page), strict=True):
                if isinstance(fact, EndJob) and isinstance(result, Row):
                    self._counts["abandoned" if fact.outcome.status is Status.ABANDONED else "settled"] += 1


def _facts(job: Tracked, sighting: Sighting) -> list[Operation]:
    try:
        return observe(job, sighting)
    except Exception:
        logger.exception("A job's ending could not be priced.", extra={"req_id": job.req_id})
        return []


def _advance(row: Job, job: Tracked, seen: Observation, polling: UpstreamPolling, now: datetime) -> bool:
    """Move a job along its schedule. Returns whether the poll used an attempt."""
    row.handle, row.last_error = job.handle_text, error_of(job, seen) or row.last_error
    row.provider_state = clean(seen.raw_state) or row.provider_state
    if seen.state is State.UNKNOWN:
        row.unknown_states, row.last_unknown_state = row.unknown_states + 1, clean(seen.raw_state)

    if seen.fault is None:
        row.refused_since = None
        if not polling.paused_until or polling.paused_until <= now:
            polling.paused_until, polling.refused_since, polling.fault = None, None, ""
    else:
        row.refused_since, polling.refused_since = row.refused_since or now, polling.refused_since or now
        since = min(row.refused_since, max(polling.refused_since, row.submitted_at))
        refused_seconds = (now - since).total_seconds()
        if refused_seconds < MAX_PAUSE_SECONDS:
            # The upstream backs off by its own record, so that one job's trouble does not hold up the rest.
            pause_seconds, asked = job.schedule.pause_seconds, seen.retry_after_seconds
            until = leases.after(now, pause_seconds((now - polling.refused_since).total_seconds(), asked))
            polling.paused_until, polling.fault = max(until, polling.paused_until or now), seen.fault
            row.due_at = leases.after(now, pause_seconds(refused_seconds, asked))
            return False

    job.attempts = row.attempts = row.attempts + 1
    row.due_at = leases.after(now, job.schedule.wait_seconds(row.req_id, row.attempts))
    return True
