"""What a reply means for a job, whether it came to the poller, to the tenant's own poll or to the submit."""

from typing import Any, Self

import msgspec
from msgspec import Struct

from billing import catalog, tallies
from billing.book import EndJob, Operation, Own
from billing.jobs.schedule import Schedule, schedule_for
from billing.models import Job
from billing.text import clean
from providers import endings
from providers.adapters import ADAPTERS
from providers.adapters.base import Adapter
from providers.adapters.jobs import Handle, Observation, State
from providers.adapters.streams import fall_back_on_seen
from providers.outcomes import Cost, Outcome, Quote, Status
from providers.prices import PriceList
from providers.upstreams import Target
from providers.usage import Reading


class Tracked(Struct, kw_only=True):
    """A job with all that it takes to poll it, and to settle it at the prices of its submit."""

    req_id: str
    tenant_id: int
    target: Target  # its upstream as that is now, even if it is retired
    handle: Handle
    quote: Quote
    prices: PriceList
    attempts: int = 0
    output_seen: int = 0

    @classmethod
    def of(cls, job: Job, target: Target, known: catalog.Catalog) -> Self:
        quote = msgspec.json.decode(job.quote, type=Quote)
        return cls(
            req_id=job.req_id,
            tenant_id=job.tenant_id,
            target=target,
            handle=msgspec.json.decode(job.handle, type=Handle),
            quote=quote,
            prices=known.pricing.prices.at(quote.stamp),
            attempts=job.attempts,
            output_seen=job.output_seen,
        )

    @property
    def adapter(self) -> Adapter:
        return ADAPTERS[self.target.provider]

    @property
    def handle_text(self) -> str:
        return msgspec.json.encode(self.handle).decode()

    @property
    def slow(self) -> bool:
        kind = self.adapter.jobs.get(self.handle.kind)
        return kind is not None and kind.slow

    @property
    def schedule(self) -> Schedule:
        return schedule_for(self.target.poll, slow=self.slow)


class Sighting(Struct, kw_only=True):
    """One look at a job, which may have taken several requests."""

    observation: Observation  # the last
    http_status: int | None = None
    duration_ms: int = 0
    bodies: list[bytes] = []  # of each reply but a batch's results
    summed: Outcome | None = None  # a batch's results, priced line by line
    counts: dict[str, Any] = {}  # of those lines, for the row


def observe(job: Tracked, sighting: Sighting) -> list[Operation]:
    """The facts to book. The book takes each any number of times, so anyone may report what they saw."""
    seen = sighting.observation
    facts: list[Operation] = []
    if made := [ref for ref in seen.reading.created if ref != job.handle.ref]:
        facts.append(Own(tenant_id=job.tenant_id, req_id=job.req_id, upstream=job.target.name, refs=made))
    if seen.state.ended:
        outcome = sighting.summed or _priced(job, seen)
        outcome.http_status, outcome.created = sighting.http_status, []
        outcome.detail = f"{error_of(job, seen)} {outcome.detail}".strip()
        tallies.count_unknown_usage(job.target.provider, outcome)
        facts.append(_ending(job, outcome, sighting.counts))
    return facts


def abandon(job: Tracked, last_error: str, unknown_state: str) -> EndJob:
    """Only the poller may say this."""
    detail = f"poll attempt cap ({job.schedule.max_attempts:.0f}) exhausted"
    if unknown_state:
        detail += f"; unknown state: {unknown_state}"
    if last_error:
        detail += f"; last error: {last_error}"
    outcome = _outcome(job, Status.ABANDONED, Reading())
    outcome.detail = detail
    return _ending(job, outcome, {})


def error_of(job: Tracked, seen: Observation) -> str:
    return clean(endings.redact(seen.error, job.target), endings.MAX_ERROR_TEXT)


def garbled(error: str) -> Observation:
    return Observation(state=State.GARBLED, error=error)


def _priced(job: Tracked, seen: Observation) -> Outcome:
    outcome = _outcome(job, Status(seen.state), seen.reading)
    outcome.work_began = outcome.work_began or not seen.never_ran
    if job.slow:
        outcome.floor = None  # the quote of a batch keeps only the sum of its lines
    if seen.billed_lines == 0 and seen.state is State.SUCCEEDED:
        outcome.cost = Cost(items=[])
    return outcome


def _outcome(job: Tracked, status: Status, reading: Reading) -> Outcome:
    if job.output_seen:
        fall_back_on_seen(reading, job.output_seen)
    return endings.outcome_of(status, reading, job.quote, job.prices, job.target)


def _ending(job: Tracked, outcome: Outcome, extra: dict[str, Any]) -> EndJob:
    return EndJob(
        tenant_id=job.tenant_id,
        req_id=job.req_id,
        job_id=job.handle.id,
        outcome=outcome,
        attempts=job.attempts,
        extra=extra,
    )
