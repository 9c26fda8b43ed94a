"""Takes a request from its key to its reply."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Self

from django.db import Error as DatabaseError

from billing import catalog, ownership, tallies
from billing.book import Admit, Caller, Own, Reason, Refused, Reserve
from billing.book.limits import invalid_key
from billing.book.refusals import meter_unavailable
from billing.book.writer import Writer
from billing.calls import Call
from billing.catalog import Catalog
from billing.gateway import batches, facade, intake, jobs, listings
from billing.gateway.reply import Reply, Send
from billing.ids import new_id
from billing.models import OwnedId, Tally
from billing.text import clean
from billing.threads import in_thread
from providers.adapters import ADAPTERS
from providers.adapters.base import BadRequest, Request, Route
from providers.client import Client
from providers.upstreams import Target
from providers.usage import Ref
from tenants.models import digest

MAX_QUOTES = 5  # a request is quoted again when prices or upstreams change under it
LOOKUP_SECONDS = 5

logger = logging.getLogger(__name__)


class Gateway:
    """`async with Gateway() as app`. Leaving waits for every call to settle, even if its caller has gone."""

    async def __aenter__(self) -> Self:
        self._resources = AsyncExitStack()
        self.writer = await self._resources.enter_async_context(Writer())
        self.client = await self._resources.enter_async_context(Client())
        self._open_requests = 0
        self.body_bytes = Counter[int]()  # by tenant
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._open_requests:
            await asyncio.sleep(0.05)
        await self._resources.aclose()

    async def __call__(self, scope: dict[str, Any], receive: intake.Receive, send: Send) -> None:
        visit = Visit(self, scope, receive, send)
        self._open_requests += 1
        try:
            await visit.serve()
        except Refused as refusal:
            await visit.refuse(refusal)
        except BadRequest as error:
            await visit.refuse(Refused(Reason.INVALID_REQUEST, clean(str(error), 1000)))
        except intake.ClientLeft:
            pass
        except Exception:
            logger.exception("The gateway failed.", extra={"req_id": visit.reply.req_id})
            if not visit.reply.started:
                await visit.refuse(Refused(Reason.INTERNAL_ERROR, "The gateway failed. Tell the operator."))
        finally:
            self._open_requests -= 1
            if visit.body:
                visit.body.release()


class Visit:
    """One request."""

    tenant_id = 0
    body: intake.Body | None = None
    catalog: Catalog
    target: Target
    caller: Caller

    def __init__(self, gateway: Gateway, scope: dict[str, Any], receive: intake.Receive, send: Send) -> None:
        self.writer, self.client, self.receive = gateway.writer, gateway.client, receive
        self.upstream, self.request = intake.read_head(scope)
        self.websocket = scope["type"] == "websocket"
        self.reply = Reply(send, new_id(), ADAPTERS["openai"], "websocket.http" if self.websocket else "http")
        self.unpriced_model, self._body_bytes = "", gateway.body_bytes

    async def serve(self) -> None:
        if self.websocket:
            raise Refused(Reason.WEBSOCKET, "WebSockets cannot be metered. Use the provider's HTTP routes.")
        for quotes_left in reversed(range(MAX_QUOTES)):
            await self._identify()
            try:
                await self._attempt()
                return
            except Refused as refusal:
                if refusal.reason is not Reason.STALE_QUOTE or not quotes_left:
                    raise

    async def refuse(self, refusal: Refused) -> None:
        subject = self.unpriced_model if refusal.reason is Reason.MODEL_UNPRICED else ""
        tallies.count(Tally.Kind.REFUSAL, refusal.reason.value, subject, self.tenant_id or None)
        await self.reply.refuse(refusal)

    def plan(self, request: Request, route: Route, fields: dict[str, str]) -> Call:
        plan = route.plan(request, fields, self.target)
        if route.metered and not (plan.demands or plan.job):
            raise BadRequest("This request asks for no work that can be metered. Check its body.")
        return Call(
            self.reply.req_id, self.tenant_id, self.caller, self.target, route.endpoint, request, plan
        )

    @property
    def exempt(self) -> bool:
        return self.catalog.access.tenants[self.tenant_id].exempt

    async def look_up[T](self, read: Callable[[], T], otherwise: T) -> T:
        """Read the database. While it is away, only the exempt tenant goes on, with `otherwise`."""
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                return await in_thread(read)
        except DatabaseError, TimeoutError:
            if self.exempt:
                return otherwise
            raise meter_unavailable() from None

    async def owned(self, refs: list[Ref]) -> dict[Ref, OwnedId]:
        check = partial(ownership.check_owned, self.tenant_id, self.upstream, refs, exempt=self.exempt)
        return await self.look_up(check, otherwise={})

    def reservation(self, call: Call, owned: dict[Ref, OwnedId]) -> Reserve:
        passed_tokens = ownership.passed_tokens(owned.values())
        reserve = call.reservation(
            self.catalog, process_id=self.writer.process_id, passed_tokens=passed_tokens
        )
        if reserve.quote.unpriced_model is not None:
            self.unpriced_model = f"{self.target.provider}/{reserve.quote.unpriced_model}"
        return reserve

    async def admit(self, call: Call, *, new_work: bool = True) -> None:
        """Let through a request that costs nothing. One that names an id is about work that the tenant has."""
        await self.writer.ask(
            Admit(
                tenant_id=self.tenant_id,
                req_id=call.req_id,
                caller=self.caller,
                upstream=self.upstream,
                new_work=new_work and not call.plan.refs,
                pricing_version=self.catalog.version.pricing,
            )
        )

    async def _attempt(self) -> None:
        if maker := facade.maker_for(self.target, self.request):
            await self._read_body()
            await facade.serve(self, maker)
            return
        route, fields = self._route(self.request)
        if not route.upload:
            await self._read_body()
        await self._relay(self.plan(self.request, route, fields), route)

    async def _read_body(self) -> None:
        if not self.body:
            self.body = intake.Body(self._body_bytes, self.tenant_id)
            self.request.body = await self.body.read(self.request, self.receive)

    async def _relay(self, call: Call, route: Route) -> None:
        plan = call.plan
        owned = await self.owned(plan.refs) if plan.refs else {}
        if plan.job:
            await jobs.serve(self, call, plan.job, owned)
        elif plan.demands:
            row = await call.run(self.reservation(call, owned), self.writer, self.client, self.reply)
            await self.reply.finish(call, row)
        elif plan.listing:
            await listings.serve(self, call, plan.listing)
        elif route.upload:
            await batches.upload(self, call, route.upload)
        else:
            await self._free(call)

    async def _free(self, call: Call) -> None:
        await self.admit(call)
        self.reply.patience_seconds = None
        await call.send(self.client, self.reply)
        if call.exchange.accepted and call.exchange.reader and (made := call.exchange.reader.reading.created):
            await self.writer.record(
                Own(tenant_id=self.tenant_id, req_id=call.req_id, upstream=self.upstream, refs=made)
            )
        await self.reply.finish(call)

    async def _identify(self) -> None:
        """Find the upstream and the key. The book checks both again; only a miss needs the database here."""
        if known := catalog.last():
            try:
                return self._find(known)
            except Refused as refusal:
                if refusal.reason not in (Reason.UNKNOWN_UPSTREAM, Reason.INVALID_KEY):
                    raise
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                known = await in_thread(catalog.fresh)
        except DatabaseError, TimeoutError:
            raise meter_unavailable() from None
        return self._find(known)

    def _find(self, known: Catalog) -> None:
        target = known.pricing.upstreams.get(self.upstream)
        if target is None:
            raise Refused(
                Reason.UNKNOWN_UPSTREAM,
                f"There is no upstream {clean(self.upstream)}. The base URL must be /p/<upstream>.",
            )
        self.catalog, self.target = known, target
        adapter = ADAPTERS[target.provider]
        self.reply.adapter = ADAPTERS["openai"] if facade.maker_for(target, self.request) else adapter
        key = known.access.keys_by_digest.get(digest(adapter.caller_key(self.request)))
        if key is None:
            raise invalid_key()
        if key.tenant_id is None:
            raise Refused(
                Reason.SCOPE_NOT_ALLOWED, "Only a tenant's key can call providers. Use one of those."
            )
        self.tenant_id, self.caller = key.tenant_id, intake.read_caller(key.id, self.request)

    def _route(self, request: Request) -> tuple[Route, dict[str, str]]:
        if found := self.reply.adapter.match(request.method, request.path):
            return found
        raise Refused(
            Reason.UNKNOWN_ROUTE,
            f"{request.method} {clean(request.path)} is not a route that Tollbook meters for "
            f"{self.target.provider}. Check the base URL, or see the provider table in the docs.",
        )
