"""A tenant's requests about jobs: the submit, and the polls, cancels and deletes that may follow it."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, cast

from django.conf import settings
from django.db import Error as DatabaseError

from billing.book import JobTerms, Reason, Refused, Reserve, Submit
from billing.book.writer import Writer
from billing.calls import Call
from billing.gateway import batches
from billing.jobs import store
from billing.jobs.control import jobs_off
from billing.jobs.looking import Look, observation_of
from billing.jobs.observing import Sighting, Tracked, observe
from billing.ledger.rows import Row
from billing.models import Job, OwnedId
from billing.models.ownership import MAX_ID_LENGTH
from billing.text import clean
from billing.threads import in_thread
from providers.adapters import jobs
from providers.adapters.jobs import Action, JobUse, Observation, Observer, State
from providers.client import Client, Exchange, Relay
from providers.outcomes import Outcome, Status
from providers.usage import Ref

if TYPE_CHECKING:
    from billing.gateway.app import Visit

SETTLE_SECONDS = 5  # how long a tenant's poll waits while we read how the job ended
READ_FIRST_SECONDS = 30  # and how long a cancel or a delete does
NOTED_TOKENS, NOTE_SECONDS = 500, 1  # how often a stream's output is recorded, and how long it waits for that

_looks: dict[str, asyncio.Task[Sighting]] = {}  # those under way, so that repeated polls share one download


class _Gauged:
    """Keeps a job's streamed output on record, so that canceling it just before its end saves nothing."""

    def __init__(self, req_id: str, relay: Relay) -> None:
        self._req_id, self._relay, self._noted = req_id, relay, 0

    async def write(self, exchange: Exchange, data: bytes) -> None:
        if (tokens := cast(Observer, exchange.reader).observation.output_seen) >= self._noted + NOTED_TOKENS:
            self._noted = tokens
            with suppress(DatabaseError, TimeoutError):
                await asyncio.wait_for(in_thread(store.note_output, self._req_id, tokens), NOTE_SECONDS)
        await self._relay.write(exchange, data)


class Submission:
    """A call that may be acknowledged as a job. Until it is, it is an ordinary call."""

    def __init__(self, call: Call, writer: Writer, manifest: str = "") -> None:
        if not settings.JOBS_ENABLED:
            raise jobs_off("this request cannot be metered")
        self.job: Tracked | None = None  # once it is acknowledged
        self.submit_row: Row | None = None
        self._call, self._writer, self._manifest = call, writer, manifest
        self._relay: Relay | None = None
        self._early = b""

    async def run(self, reserve: Reserve, client: Client, relay: Relay | None = None) -> Row | None:
        """As `Call.run`. There is no row to return while the job is pending."""
        self._relay = relay and _Gauged(self._call.req_id, relay)
        await self._writer.ask(reserve)
        try:
            await self._call.send(client, relay and self)
        finally:
            row = await self._conclude()
        return row

    async def write(self, exchange: Exchange, data: bytes) -> None:
        """Relay a streamed reply, but none of it before the job is committed."""
        self._early += data
        if self._relay and await self._acknowledge():
            data, self._early = self._early, b""
            await self._relay.write(exchange, data)

    @property
    def observation(self) -> Observation | None:
        exchange = self._call.exchange
        return cast(Observer, exchange.reader).observation if exchange.accepted and exchange.reader else None

    async def _conclude(self) -> Row | None:
        call, seen = self._call, self.observation
        call.exchange.rest = self._early + call.exchange.rest
        if not (seen and (job := await self._acknowledge())):
            return await self._writer.record(call.settlement())
        return await self._writer.record(
            *observe(job, Sighting(observation=seen, http_status=call.exchange.status))
        )

    async def _acknowledge(self) -> Tracked | None:
        call, seen = self._call, self.observation
        if self.job or not (seen and seen.handle):
            return self.job
        self.job = job = Tracked(
            req_id=call.req_id,
            tenant_id=call.tenant_id,
            target=call.target,
            handle=seen.handle,
            quote=call.quote,
            prices=call.prices,
        )
        outcome = Outcome(
            status=Status.SUCCEEDED,
            model=seen.reading.model,
            provider_request_id=seen.reading.provider_request_id,
            http_status=call.exchange.status,
            created=list(dict.fromkeys([job.handle.ref, *seen.reading.created])),
        )
        terms = JobTerms(
            upstream_id=call.target.id,
            ref=job.handle.ref,
            handle=job.handle_text,
            quote=job.quote,
            first_poll_seconds=0 if seen.then else job.schedule.wait_seconds(job.req_id, 0),
            provider_state=seen.raw_state,
            manifest=self._manifest,
        )
        self.submit_row = await self._writer.record(
            Submit(
                tenant_id=job.tenant_id, req_id=job.req_id, job_id=job.handle.id, outcome=outcome, terms=terms
            )
        )
        return job


async def serve(visit: Visit, call: Call, use: JobUse, owned: dict[Ref, OwnedId]) -> None:
    if use.action is Action.SUBMIT:
        await _submit(visit, call, use, owned)
        return
    await visit.admit(call)
    visit.reply.patience_seconds = None
    is_job = use.handle.kind in call.adapter.jobs
    found = await _find(visit, use.handle.ref, owned.get(use.handle.ref), is_job)
    if found and use.action is not Action.POLL:
        await _read_first(visit, *found, use.action)
    # An upstream that was made again under the same name may be another account, which knows nothing of the job.
    if found and is_job and found[1].target.id == call.target.id:
        await _relay_and_observe(visit, call, use, *found)
    else:
        await call.send(visit.client, visit.reply)
        await visit.reply.finish(call)


async def look_now(visit: Visit, job: Tracked, seen: Observation | None = None) -> Sighting:
    """Poll a job for its tenant, or go on from what `seen` says, and book what that shows. It uses no attempt."""
    look = Look(visit.client, job, seen)
    if seen is None:
        await look.poll()
    await _report(visit, job, await look.follow())
    return look.sighting


async def _submit(visit: Visit, call: Call, use: JobUse, owned: dict[Ref, OwnedId]) -> None:
    if use.lines or use.lines_in:
        reserve, manifest = await batches.reservation(visit, call, use, owned)
    else:
        reserve, manifest = visit.reservation(call, owned), ""
    submission = Submission(call, visit.writer, manifest)
    row = await submission.run(reserve, visit.client, visit.reply)
    await visit.reply.finish(call, row or submission.submit_row)


async def _find(visit: Visit, ref: Ref, record: OwnedId | None, is_job: bool) -> tuple[Job, Tracked] | None:
    """The job that has this id, or that made the file which has it."""
    if record is None:
        return None
    where = {"job_id": clean(ref.id, MAX_ID_LENGTH), "kind": ref.kind} if is_job else {"pk": record.req_id}
    find = partial(store.find, tenant_id=visit.tenant_id, upstream__name=visit.upstream, **where)
    return await visit.look_up(find, otherwise=None)


async def _read_first(visit: Visit, row: Job, job: Tracked, action: Action) -> None:
    """Refuse a request that could take away the usage before we have read it."""
    if not row.correctable:
        return
    if not settings.JOBS_ENABLED:
        raise jobs_off("the usage of this job cannot be read before it is deleted or canceled")
    look = _shared_look(visit, job)
    await asyncio.wait([look], timeout=READ_FIRST_SECONDS)
    state = look.result().observation.state if look.done() else State.RUNNING
    if state.ended or (state is State.GARBLED and not row.pending):
        return
    if state is State.GARBLED or not look.done():
        message = (
            "The job's usage has to be read first, and that has not been possible yet. Try again shortly."
        )
        raise Refused(Reason.CONFLICT, message, retry_after_seconds=2)
    if action is Action.ERASE:
        raise Refused(
            Reason.CONFLICT, "This job has not ended. Cancel it or wait for it, and then delete it."
        )


async def _relay_and_observe(visit: Visit, call: Call, use: JobUse, row: Job, job: Tracked) -> None:
    call.plan.reader = partial(use.observe, job.handle)
    call.address = jobs.address(call.adapter, call.request, job.handle, call.target)
    await call.send(visit.client, _Gauged(job.req_id, visit.reply))
    seen, look = observation_of(call.exchange), None
    if row.correctable and seen.state is not State.GARBLED:
        job.handle = seen.handle or job.handle
        # The tenant chose the headers and the query, so an error may be its own doing: we ask for ourselves.
        trusted = call.exchange.accepted
        if trusted:
            await _report(visit, job, Sighting(observation=seen, http_status=call.exchange.status))
        if settings.JOBS_ENABLED and (seen.then or (seen.state.ended and not trusted)):
            look = _shared_look(visit, job, seen if trusted else None)
            await asyncio.wait([look], timeout=SETTLE_SECONDS)
    await visit.reply.finish(call)
    if look:
        await asyncio.shield(look)


def _shared_look(visit: Visit, job: Tracked, seen: Observation | None = None) -> asyncio.Task[Sighting]:
    if job.req_id not in _looks:
        _looks[job.req_id] = asyncio.create_task(look_now(visit, job, seen))
        _looks[job.req_id].add_done_callback(lambda _: _looks.pop(job.req_id))
    return _looks[job.req_id]


async def _report(visit: Visit, job: Tracked, sighting: Sighting) -> None:
    if sighting.observation.state is not State.GARBLED:
        with suppress(Refused):  # the facts go to the spool if they must, and this is only history
            await visit.look_up(partial(store.note_tenants_look, job, sighting), otherwise=None)
    await visit.writer.record(*observe(job, sighting))
