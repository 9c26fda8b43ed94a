"""Batches and the files that hold them: checks and sizes each line, in little memory and in short slices."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import IO, TYPE_CHECKING

from django.conf import settings
from msgspec.structs import replace

from billing import catalog, ownership
from billing.book import Own, Reason, Refused, Reserve, limits
from billing.book.refusals import unpriced
from billing.calls import Call
from billing.gateway import intake
from billing.jobs.control import jobs_off
from billing.jobs.lines import Manifest
from billing.models import OwnedId
from billing.money import ZERO
from providers.adapters.base import BadRequest
from providers.adapters.jobs import JobUse, Line, Upload
from providers.prices.fields import BATCH
from providers.usage import Demand, Ref

if TYPE_CHECKING:
    from billing.gateway.app import Visit


SLICE_SECONDS = 0.001  # of work between turns for the other calls on this loop
LINES_PER_LOOKUP = 500
CHUNK_BYTES = 2**18


async def upload(visit: Visit, call: Call, plan: Upload) -> None:
    """Take the body into a temporary file, so that none of it leaves before all of it is checked."""
    await visit.admit(call)
    with tempfile.TemporaryFile(dir=settings.DATA_DIR) as file:
        size = await intake.spool_body(call.request, visit.receive, file, plan.max_bytes)
        contents = plan.read(call.request, call.target, file)
        async for _ in _in_slices(contents.scan()):
            pass
        if contents.is_batch and not settings.JOBS_ENABLED:
            raise jobs_off("a batch cannot be metered")
        facts = {"manifest": (await _sized(visit, contents.lines())).text()} if contents.is_batch else {}
        url, headers = call.adapter.outbound(call.request, call.target)
        call.address, call.body = (url, headers | {"content-length": str(size)}), _chunks(file)
        await call.send(visit.client)
    if call.exchange.accepted and call.exchange.reader and (made := call.exchange.reader.reading.created):
        own = Own(
            tenant_id=call.tenant_id, req_id=call.req_id, upstream=visit.upstream, refs=made, facts=facts
        )
        await visit.writer.record(replace(own, input_tokens=contents.input_tokens))
    await visit.reply.finish(call)


async def reservation(
    visit: Visit, call: Call, use: JobUse, owned: dict[Ref, OwnedId]
) -> tuple[Reserve, str]:
    """A hold of the sum of the batch's lines, at today's prices, and their manifest."""
    if use.lines:
        await visit.admit(call, new_work=False)
        manifest = await _sized(visit, use.lines())
    else:
        manifest = Manifest(owned[use.lines_in].facts.get("manifest", "") if use.lines_in in owned else "")
    if not len(manifest):
        if not visit.exempt:
            raise BadRequest("The input file was not uploaded here as a batch. Upload it with purpose=batch.")
        manifest.add("", Demand(model="", cost_reported=True))  # its size is unknown, so it holds the ceiling

    prices = visit.catalog.pricing.prices.current(datetime.now(UTC))
    by_model: dict[str, Demand] = {}
    hold_usd = estimate_usd = ZERO
    async for _, demand in _in_slices(manifest):
        by_model.setdefault(demand.model, demand)
        quote = prices.quote(call.target, call.endpoint, [demand])
        hold_usd, estimate_usd = hold_usd + quote.hold_usd, estimate_usd + quote.estimate_usd
    call.plan.demands = list(by_model.values())
    reserve = visit.reservation(call, {})
    call.prices, call.quote = (
        prices,
        replace(
            call.quote,
            hold_usd=hold_usd,
            estimate_usd=estimate_usd,
            stamp=prices.stamp,
            output_usd_per_token=ZERO,
        ),
    )
    return replace(reserve, quote=call.quote), manifest.text()


async def _sized(visit: Visit, lines: Iterator[Line]) -> Manifest:
    manifest, checked = Manifest(), set[tuple[str, bool]]()
    while page := [line async for line in _in_slices(islice(lines, LINES_PER_LOOKUP))]:
        owned = await _owned(visit, page)
        async for line in _in_slices(page):
            passed_tokens = ownership.passed_tokens(owned[ref] for ref in line.refs if ref in owned)
            for demand in line.demands:
                if (kind := (demand.model, demand.output_limit == 0)) not in checked:
                    await _check_model(visit, line, demand)
                    checked.add(kind)
                manifest.add(line.id, replace(demand, input_tokens=demand.input_tokens + passed_tokens))
                passed_tokens = 0
    if not len(manifest):
        raise BadRequest("The batch has no request that can be metered. Add at least one.")
    return manifest


async def _owned(visit: Visit, page: list[Line]) -> dict[Ref, OwnedId]:
    refs = [ref for line in page for ref in line.refs]
    try:
        return await visit.owned(refs) if refs else {}
    except Refused as refusal:
        if refusal.reason is not Reason.NOT_FOUND:
            raise
        if len(page) == 1:
            raise _at(page[0], refusal) from None
    half = len(page) // 2
    return await _owned(visit, page[:half]) | await _owned(visit, page[half:])


async def _check_model(visit: Visit, line: Line, demand: Demand) -> None:
    """As the book will at the submit, but here the refusal can name the line."""
    now = datetime.now(UTC)
    quote = visit.catalog.pricing.prices.current(now).quote(
        visit.target, "", [replace(demand, service_tier=BATCH)]
    )
    try:
        known = catalog.last() or visit.catalog
        limits.check_access(known, now, visit.tenant_id, visit.caller, visit.upstream, [demand.model])
        if quote.unpriced_model is not None and not visit.exempt:
            visit.unpriced_model = f"{visit.target.provider}/{demand.model}"
            raise unpriced(demand.model)
    except Refused as refusal:
        raise _at(line, refusal) from None


def _at(line: Line, refusal: Refused) -> Refused:
    return Refused(refusal.reason, f"Batch line {line.number}: {refusal.message}")


async def _in_slices[T](items: Iterable[T]) -> AsyncIterator[T]:
    until = time.monotonic() + SLICE_SECONDS
    for item in items:
        yield item
        if time.monotonic() > until:
            await asyncio.sleep(0)
            until = time.monotonic() + SLICE_SECONDS


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while chunk := file.read(CHUNK_BYTES):
        yield chunk
        await asyncio.sleep(0)
