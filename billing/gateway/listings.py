"""List routes. The provider lists the whole account, and a tenant sees only its own."""

from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from billing import ownership
from billing.book import Reason, Refused
from billing.calls import Call
from billing.gateway.reply import failure_of
from providers.adapters.jobs import Listing
from providers.client import Exchange

if TYPE_CHECKING:
    from billing.gateway.app import Visit

MAX_PAGES = 200  # of other tenants' ids, for one of this tenant's

_Item = dict[str, Any]


async def serve(visit: "Visit", call: Call, listing: Listing) -> None:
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
        visible = await visit.look_up(find, otherwise=set(ids))
        page[listing.items] = [item for item in items if item["id"] in visible]
        # An SDK takes an empty page for the last, and its cursor would be another tenant's id.
        if visible or not query:
            if listing.mend:
                listing.mend(page)
            call.exchange.rest = msgspec.json.encode(page)
            break
        call.request, call.exchange = replace(call.request, query=query), Exchange()
    else:
        raise Refused(Reason.NO_ANSWER, "The provider's list is too long to search. Read each by its id.")
    await visit.reply.finish(call)


def _read(body: bytes, listing: Listing) -> tuple[dict[str, Any], list[_Item]]:
    try:
        page = msgspec.json.decode(body, type=dict[str, Any])
        items = msgspec.convert(page.get(listing.items), list[_Item])
    except (ValueError, RecursionError):
        raise Refused(Reason.NO_ANSWER, "The provider's list could not be read. Try again.") from None
    return page, [item for item in items if isinstance(item.get("id"), str)]
