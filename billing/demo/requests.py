"""A made-up request of the past, as the operations that the gateway and the poller would have booked."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count
from random import Random
from typing import Any, NamedTuple

import msgspec

from billing import book
from billing.catalog import Catalog
from billing.demo.cast import PREFIX, Work
from billing.jobs.schedule import Schedule
from billing.models import JobPoll
from providers import endings
from providers.adapters.jobs import Handle
from providers.outcomes import Outcome, Status
from providers.prices import PriceList
from providers.usage import Demand, Reading, Usage
from tenants.models import ApiKey

# Each provider's words for a job that runs, and for one that has succeeded.
_WORDS = {
    "openai": ("in_progress", "completed"),
    "replicate": ("processing", "succeeded"),
    "runwayml": ("RUNNING", "SUCCEEDED"),
}
_FAILURES = {
    Status.PROVIDER_ERROR: (503, "The model is overloaded."),
    Status.UNRESOLVED: (None, "The connection closed before a reply came."),
    Status.FAILED: (200, "The model ran out of memory."),
    Status.ABANDONED: (None, f"poll attempt cap ({Schedule().max_attempts}) exhausted"),
}


class Event(NamedTuple):
    at: datetime
    operation: book.Operation


def past_id(prefix: str, at: datetime, random: Random) -> str:
    return f"{prefix}_{int(at.timestamp() * 1000):011x}{random.getrandbits(72):018x}"


class Request:
    def __init__(
        self,
        work: Work,
        at: datetime,
        status: Status,
        key: ApiKey,
        known: Catalog,
        prices: PriceList,
        random: Random,
    ) -> None:
        self.work, self.at, self.status, self.prices = work, at, status, prices
        self.req_id = past_id("req", at, random)
        self.ids: dict[str, Any] = {"tenant_id": key.tenant_id, "req_id": self.req_id}
        self.target = known.pricing.upstreams[PREFIX + work.provider]
        self.provider_id = f"demo_{random.getrandbits(64):016x}"
        size = random.lognormvariate(0, 0.35)
        self.usage = Usage(
            input_tokens=round(work.input_tokens * size),
            output_tokens=round(work.output_tokens * random.uniform(0.4, 1.6)),
            cache_read_tokens=round(work.cache_read_tokens * min(size, 2)),
            cache_write_tokens=round(work.cache_write_tokens * random.uniform(0, 2)),
            units=work.units,
        )
        read = self.usage.input_tokens + self.usage.cache_read_tokens + self.usage.cache_write_tokens
        demand = Demand(
            model=work.model, input_tokens=read, output_limit=2 * work.output_tokens, units=work.units
        )
        self.quote = prices.quote(self.target, work.endpoint, [demand])
        user = f"user-{1 + int(work.users * random.random() ** 2.5):02d}" if work.users else ""
        tags = {"feature": work.feature, "source": "demo"}
        self.caller = book.Caller(key_id=key.pk, user=user, tags=tags)
        writing = 0 if work.job or status is Status.PROVIDER_ERROR else self.usage.output_tokens / 90
        self.answered_at = at + timedelta(seconds=random.uniform(0.2, 0.7) + writing)
        self.polls = list(self._polls(random.uniform(8, 50))) if work.job else []

    def events(self) -> Iterator[Event]:
        where: dict[str, Any] = {
            "upstream": self.target.name,
            "provider": self.work.provider,
            "endpoint": self.work.endpoint,
        }
        yield Event(self.at, book.Reserve(caller=self.caller, quote=self.quote, **self.ids, **where))
        if not self.work.job:
            yield Event(self.answered_at, self.ending(self.status))
            return
        handle = Handle(kind=self.work.job, id=self.provider_id, model=self.work.model)
        terms = book.JobTerms(
            upstream_id=self.target.id,
            ref=handle.ref,
            handle=msgspec.json.encode(handle).decode(),
            quote=self.quote,
            first_poll_seconds=0,
            provider_state=self.polls[-1].provider_state,
        )
        taken = Outcome(status=Status.SUCCEEDED, http_status=200)
        yield Event(
            self.answered_at, book.Submit(job_id=self.provider_id, outcome=taken, terms=terms, **self.ids)
        )
        yield Event(self.polls[-1].at, self.ending(self.status))

    def ending(self, status: Status) -> book.Settle:
        succeeded = status is Status.SUCCEEDED
        reading = Reading(model=self.work.model, usage=[self.usage] if succeeded else [])
        outcome = endings.outcome_of(status, reading, self.quote, self.prices, self.target)
        outcome.http_status, outcome.detail = _FAILURES.get(status, (200, ""))
        if self.work.job:
            return book.EndJob(job_id=self.provider_id, outcome=outcome, attempts=len(self.polls), **self.ids)
        outcome.provider_request_id = self.provider_id if succeeded else ""
        return book.Settle(outcome=outcome, **self.ids)

    def _polls(self, seconds: float) -> Iterator[JobPoll]:
        schedule, at = Schedule(), self.answered_at
        running, succeeded = _WORDS[self.work.provider]
        for attempt in count(1):
            at += timedelta(seconds=schedule.wait_seconds(self.req_id, attempt - 1))
            ended = self.status is not Status.ABANDONED and at - self.at > timedelta(seconds=seconds)
            word = succeeded if self.status is Status.SUCCEEDED else self.status
            yield JobPoll(
                job_id=self.req_id,
                at=at,
                by=JobPoll.By.POLLER,
                attempt=attempt,
                http_status=200,
                state=self.status if ended else "running",
                provider_state=word if ended else running,
                duration_ms=90,
            )
            if ended or attempt == schedule.max_attempts:
                return
