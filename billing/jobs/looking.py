"""Our own requests about a job. They go only to `jobs.address`, and follow no redirect."""

import asyncio
import logging
import time
from functools import partial
from typing import cast

from billing.jobs.lines import Manifest, Sum
from billing.jobs.observing import Sighting, Tracked, garbled
from billing.jobs.schedule import POLL_SECONDS
from billing.models import Job
from billing.threads import in_thread
from providers.adapters import jobs
from providers.adapters.base import Fault
from providers.adapters.jobs import Fetch, Observation, Observer, State
from providers.client import Client, Exchange
from providers.outcomes import Status

DOWNLOAD_SECONDS = 3600  # for a batch's results, as long as they keep coming
MAX_FETCHES = 5

logger = logging.getLogger(__name__)


class Look:
    """`await look.poll()`, and then `await look.follow()` to read how it ended, if that is elsewhere."""

    def __init__(self, client: Client, job: Tracked, seen: Observation | None = None) -> None:
        self._client, self._job = client, job
        self._sum: Sum | None = None
        self.sighting = Sighting(observation=seen or garbled(""))

    @property
    def unfinished(self) -> bool:
        return self.sighting.observation.then is not None

    async def poll(self) -> Sighting:
        job = self._job
        if job.handle.kind not in job.adapter.jobs:
            self.sighting.observation = garbled("The upstream is now of another provider than this job.")
        else:
            await self._fetch(jobs.poll(job.adapter, job.handle), POLL_SECONDS)
        return self.sighting

    async def follow(self) -> Sighting:
        job, sighting = self._job, self.sighting
        for _ in range(MAX_FETCHES):
            if (then := sighting.observation.then) is None:
                break
            if job.slow and self._sum is None:
                self._sum = Sum(await in_thread(_manifest, job.req_id), job.quote, job.prices, job.target)
            await self._fetch(then, DOWNLOAD_SECONDS if job.slow else POLL_SECONDS)
        seen = sighting.observation
        if self._sum and seen.state.ended and seen.billed_lines is not None:
            sighting.summed = self._sum.outcome(Status(seen.state), seen.billed_lines)
            sighting.counts = self._sum.counts
        return sighting

    async def write(self, exchange: Exchange, data: bytes) -> None:
        """As the client's relay: price the results so far and let them go."""
        self._take_results(exchange)
        await asyncio.sleep(0)

    async def _fetch(self, fetch: Fetch, seconds: float) -> None:
        job, sighting, exchange, started = self._job, self.sighting, Exchange(), time.monotonic()
        url, headers = jobs.address(job.adapter, fetch.request, job.handle, job.target)
        try:
            await self._client.send(
                exchange,
                fetch.request.method,
                url,
                headers,
                fetch.request.body,
                partial(fetch.observe, job.handle),
                silence_seconds=min(POLL_SECONDS, job.target.timeout_seconds),
                total_seconds=seconds,
                relay=self,
            )
            self._take_results(exchange)
            seen = observation_of(exchange)
        except Exception as error:
            # One reply that trips a reader must not stop the other jobs, nor be polled for ever.
            logger.exception("A poll could not be read.", extra={"req_id": job.req_id})
            seen = garbled(f"The reply could not be read ({type(error).__name__}).")
        if seen.state is State.GARBLED and exchange.status and not exchange.accepted:
            seen.fault = seen.fault or job.adapter.fault(exchange.status, exchange.rest)
        if seen.fault in (Fault.CREDENTIAL, Fault.BALANCE):
            # The provider's words may quote a part of the credential, or our balance.
            seen.error = f"HTTP {exchange.status}: the provider turned down the operator's account."
        seen.reading.created += sighting.observation.reading.created
        job.handle = seen.handle or job.handle
        sighting.observation, sighting.http_status = seen, exchange.status
        sighting.duration_ms += int((time.monotonic() - started) * 1000)
        if self._sum is None:
            sighting.bodies.append(exchange.rest)

    def _take_results(self, exchange: Exchange) -> None:
        if self._sum and exchange.reader:
            results = cast(Observer, exchange.reader).observation.results
            self._sum.add(results)
            results.clear()


def observation_of(exchange: Exchange) -> Observation:
    """A reply that broke off says nothing, however far it got."""
    if exchange.failure or exchange.reader is None:
        return garbled(exchange.failure)
    return cast(Observer, exchange.reader).observation


def _manifest(req_id: str) -> Manifest:
    return Manifest(Job.objects.filter(pk=req_id).values_list("manifest", flat=True).first() or "")
