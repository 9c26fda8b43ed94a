"""OpenAI's images route on providers that answer later: submit the job, wait for it, and answer as OpenAI does.

The job is an ordinary one. It settles whether or not the caller is still waiting.
"""

import asyncio
import base64
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from billing.book import Reason, Refused
from billing.calls import Call, failure_of
from billing.gateway import jobs
from billing.gateway.reply import charge_header
from billing.jobs.observing import Sighting, Tracked
from billing.ledger import store
from billing.ledger.rows import Kind, Row
from billing.text import clean
from providers.adapters import ADAPTERS, observers
from providers.adapters.base import Request
from providers.adapters.images import PATH, ImageMaker, Order
from providers.adapters.jobs import State, is_on
from providers.adapters.replies import WholeReader
from providers.client import Exchange
from providers.endings import redact
from providers.upstreams import Target

if TYPE_CHECKING:
    from billing.gateway.app import Visit

# Well short of the ten minutes after which OpenAI's SDKs give up and send the request again.
MAX_WAIT_SECONDS = 180
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 3.0
DOWNLOAD_SECONDS = 30


def maker_for(target: Target, request: Request) -> ImageMaker | None:
    """The upstream's adapter, if the request is one for the facade."""
    if request.path != PATH or request.method != "POST":
        return None
    adapter = ADAPTERS[target.provider]
    return adapter if isinstance(adapter, ImageMaker) else None


async def serve(visit: Visit, maker: ImageMaker) -> None:
    order = Order.read(visit.request)
    request = maker.image_request(order)
    call = visit.plan(request, *maker.image_route(request))
    owned = await visit.owned(call.plan.refs) if call.plan.refs else {}
    submission = jobs.Submission(call, visit.writer)
    await submission.run(visit.reservation(call, owned), visit.client)
    job, seen = submission.job, submission.observation
    if job is None or seen is None:
        await _explain_submit(visit, call)
        return

    sighting = Sighting(observation=seen, bodies=[call.exchange.rest])
    if not seen.state.ended:
        sighting = await _wait(visit, job)
    urls = []
    if sighting.observation.state is State.SUCCEEDED:
        urls = maker.images(observers.Reply(200, call.exchange.headers, sighting.bodies[-1]))
    if not urls:
        raise _no_image(job, sighting)
    images = await asyncio.gather(*(_image(visit, maker, order, url) for url in urls))
    headers = [("content-type", "application/json"), ("x-tollbook-job-id", job.handle.id)]
    headers += charge_header(await _settlement(visit, job))
    await visit.reply.whole(200, headers, msgspec.json.encode({"created": int(time.time()), "data": images}))


async def _explain_submit(visit: Visit, call: Call) -> None:
    if refusal := failure_of(call):
        raise refusal
    exchange = call.exchange
    if exchange.accepted:
        message = "The provider's reply named no job. It may have done the work, so an estimate is charged."
        raise Refused(Reason.JOB_FAILED, message)
    status = exchange.status or 502
    words = clean(redact(exchange.rest.decode(errors="replace"), call.target), 1000)
    body = visit.reply.adapter.error_body(status, "provider_error", f"{call.target.provider} said: {words}")
    headers = dict(call.adapter.reply_headers(exchange.headers)) | {"content-type": "application/json"}
    await visit.reply.whole(status, headers.items(), body)


async def _wait(visit: Visit, job: Tracked) -> Sighting:
    """Look until the job ends, the wait runs out or the caller leaves. The poller takes over from there."""
    give_up_at = time.monotonic() + min(job.target.timeout_seconds, MAX_WAIT_SECONDS)
    left = asyncio.ensure_future(visit.receive())  # the body has been read, so only a disconnect can come
    pause_seconds = FIRST_PAUSE_SECONDS
    try:
        while True:
            await asyncio.wait([left], timeout=min(pause_seconds, give_up_at - time.monotonic()))
            sighting = await jobs.look_now(visit, job)
            seen = sighting.observation
            if seen.state.ended or left.done() or time.monotonic() >= give_up_at:
                return sighting
            pause_seconds = seen.retry_after_seconds or min(pause_seconds * 1.5, LONGEST_PAUSE_SECONDS)
    finally:
        left.cancel()


def _no_image(job: Tracked, sighting: Sighting) -> Refused:
    seen, name = sighting.observation, f"{job.target.provider} job {job.handle.id} ({job.req_id})"
    if not seen.state.ended:
        return Refused(
            Reason.JOB_PENDING,
            f"The {name} is still running, and will be charged when it ends. Do not send the request again: "
            f"read the job by its id on {job.target.name}'s own routes.",
        )
    if seen.state is State.SUCCEEDED:
        return Refused(Reason.JOB_FAILED, f"The {name} succeeded, but made no image. Choose an image model.")
    cause = " ".join([seen.raw_state, seen.error]).strip()
    return Refused(
        Reason.JOB_FAILED, f"The {name} ended as {seen.state} ({cause}). Read it by its id for more."
    )


async def _settlement(visit: Visit, job: Tracked) -> Row | None:
    """Whoever saw the ending first booked it. None while it waits in the spool."""
    with suppress(Refused):
        rows: list[Row] = await visit.look_up(partial(store.record, job.tenant_id, job.req_id), otherwise=[])
        return next((row for row in rows if row.kind is Kind.SETTLEMENT), None)
    return None


async def _image(visit: Visit, maker: ImageMaker, order: Order, url: str) -> dict[str, str]:
    if url.startswith("data:") and order.response_format != "url":
        return {"b64_json": url.partition(",")[2]}
    base_url = visit.target.base_url or maker.base_url
    trusted = is_on(maker.delivery_domains, url) or url.startswith(f"{base_url}/")
    if order.response_format == "b64_json" and trusted:
        exchange = Exchange()
        await visit.client.send(
            exchange,
            "GET",
            url,
            {},
            b"",
            lambda status, headers: WholeReader(lambda body, reading: None),
            silence_seconds=DOWNLOAD_SECONDS,
            total_seconds=DOWNLOAD_SECONDS,
            relay=visit.reply,  # it is given nothing, and so the client bounds the size
        )
        if exchange.accepted and not exchange.failure:
            return {"b64_json": base64.b64encode(exchange.rest).decode()}
    return {"url": url}  # also where it could not be fetched: the image has been paid for
