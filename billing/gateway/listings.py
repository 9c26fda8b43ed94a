"""List routes. The provider lists the whole account, and a tenant sees only its own."""

from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from billing import ownership
from billing.book import Own, Reason, Refused
from billing.calls import Call, failure_of
from billing.ledger.rows import Basis
from billing.models import Job
from providers.adapters.jobs import Listing
from providers.client import Exchange

if TYPE_CHECKING:
    from billing.gateway.app import Visit

MAX_PAGES = 200  # of other tenants' ids, for one of this tenant's

_Item = dict[str, Any]


async def serve(visit: Visit, call: Call, listing: Listing) -> None:
    await visit.admit(call)
    for _ in range(MAX_PAGES):
        await call.send(visit.client)
        if failure_of(call) or not call.exchange.accepted:
            break
        page, items = _read(call.exchange.rest, listing)
        query = listing.next_query and listing.next_query(page)
        ids = [item["id"] for item in items]
        find = partial(
            ownership.visible, visit.tenant_id, visit.upstream, listing.kind, ids, exempt=visit.exempt
        )
        visible = await visit.look_up(find, otherwise=dict.fromkeys(ids, ""))
        page[listing.items] = [item for item in items if item["id"] in visible]
        # An SDK takes an empty page for the last, and its cursor would be another tenant's id.
        if visible or not query:
            await _own_what_jobs_made(visit, listing, page[listing.items], visible)
            if listing.mend:
                listing.mend(page)
            call.exchange.rest = msgspec.json.encode(page)
            break
        call.request, call.exchange = replace(call.request, query=query), Exchange()
    else:
        raise Refused(Reason.NO_ANSWER, "The provider's list is too long to search. Read each by its id.")
    await visit.reply.finish(call)


async def _own_what_jobs_made(
    visit: Visit, listing: Listing, items: list[_Item], req_ids: dict[str, str]
) -> None:
    """A list can show a job's files before any poll has."""
    made = {req_ids[item["id"]]: refs for item in items if listing.made and (refs := listing.made(item))}
    if made:
        unread = Job.objects.filter(pk__in=made, basis__in=("", Basis.FLOOR)).values_list("pk", flat=True)
        for req_id in await visit.look_up(lambda: list(unread), otherwise=list[str]()):
            await visit.writer.record(
                Own(tenant_id=visit.tenant_id, req_id=req_id, upstream=visit.upstream, refs=made[req_id])
            )


def _read(body: bytes, listing: Listing) -> tuple[dict[str, Any], list[_Item]]:
    try:
        page = msgspec.json.decode(body, type=dict[str, Any])
        items = msgspec.convert(page.get(listing.items), list[_Item])
    except ValueError, RecursionError:
        raise Refused(Reason.NO_ANSWER, "The provider's list could not be read. Try again.") from None
    return page, [item for item in items if isinstance(item.get("id"), str)]
