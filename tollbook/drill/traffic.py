"""The operator, who sets the installation up over REST, and the tenants' callers."""

import asyncio
import json
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from random import Random
from typing import Any, Self

import aiohttp
from django.core.management import CommandError

from tollbook.drill import providers
from tollbook.drill.leaks import Secrets
from tollbook.drill.requests import Ending, Kind, Request, Tenant, Twist, wire_form
from tollbook.drill.site import until

SHARES = {Kind.CALL: 64, Kind.STREAM: 32.5, Kind.JOB: 2, Kind.QUEUED: 1, Kind.TOP_UP: 0.5}
PROVIDERS = {Kind.JOB: "replicate", Kind.QUEUED: "openai"}
OPENING_CREDITS = 10**7
BACK_OFF_SECONDS = 0.2
STALL_SECONDS = 7  # longer than the gateway waits for a caller that lags
BROKEN = (aiohttp.ClientError, OSError)


class Traffic:
    def __init__(self, url: str, seed: int, operator_key: str) -> None:
        self.url, self._seed = url, seed
        self._as_operator = {"authorization": f"Bearer {operator_key}"}
        self.secrets = Secrets()
        self.secrets.add("the operator's key", operator_key)
        self.requests: list[Request] = []
        self.failures: list[str] = []
        self.tenants = [
            Tenant("acme", share=40),
            Tenant("globex", share=20, credits_per_usd=137),
            Tenant("initech", share=20),
            Tenant("ourselves", share=19, exempt=True),
            Tenant("penniless", share=1, funded=False),
        ]
        self.replicate = providers.Replicate(self.requests)
        languages = providers.OpenAI, providers.Anthropic, providers.Gemini
        self._languages = [simulator(self.requests) for simulator in languages]
        self._simulators: list[providers.Rigged] = [*self._languages, self.replicate]

    async def __aenter__(self) -> Self:
        self._running = AsyncExitStack()
        for simulator in self._simulators:
            self._running.callback(simulator.start().stop)
        session = aiohttp.ClientSession(
            self.url,
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_read=120),
        )
        self._http = await self._running.enter_async_context(session)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._running.aclose()

    @property
    def served(self) -> int:
        """The requests that have reached a provider."""
        return sum(simulator.served for simulator in self._simulators)

    async def set_up(self) -> None:
        poll = {"initial_seconds": 0.2, "max_seconds": 1, "max_concurrent": 16}
        for simulator in self._simulators:
            name = simulator.provider
            self.secrets.add(f"the credential for {name}", simulator.credential)
            upstream = {"provider": name, "base_url": simulator.url, "credential": simulator.credential}
            await self.api("upstreams", name=name, poll=poll, **upstream)
            await self.api(
                "upstreams", name=f"{name}-hasty", timeout_seconds=providers.HASTY_SECONDS, **upstream
            )
        engine = {
            "upstream": "openai",
            "model": "gpt-4o-mini",
            "max_output_tokens": 1000,
            "pause_after": 1000,
        }
        retries = {"attempts": 10, "backoff_seconds": 0.1, "deadline_seconds": 3600}
        for name, seconds in ("openai", 100), ("openai-hasty", providers.HASTY_SECONDS):
            await self.api("engines", name=name, timeout_seconds=seconds, **engine, **retries)
        for tenant in self.tenants:
            slug = tenant.slug
            await self.api("tenants", slug=slug, name=slug.title(), operator_exempt=tenant.exempt)
            await self.api("rates", tenant=slug, credits_per_usd=str(tenant.credits_per_usd))
            tenant.key = (await self.api(f"tenants/{slug}/keys", name="drill"))["secret"]
            self.secrets.add(f"the key of {slug}", tenant.key)
            if tenant.funded:
                await self.api(f"tenants/{slug}/top-ups", credits=str(OPENING_CREDITS))
                await self.api(f"tenants/{slug}/budgets", credits=str(OPENING_CREDITS), period="month")

    async def api(self, path: str, **body: Any) -> Any:
        """As the operator, while nothing is wrong."""
        headers = {**self._as_operator, "idempotency-key": path}
        method, url = "POST" if body else "GET", f"/api/v1/{path}"
        async with self._http.request(method, url, json=body or None, headers=headers) as reply:
            self.secrets.look(f"the reply to {method} {url}", text := await reply.read())
            if not reply.ok:
                raise CommandError(f"{method} {url} was answered with {reply.status}: {text.decode()}")
            return json.loads(text)

    async def export(self, tenant: Tenant) -> AsyncIterator[bytes]:
        url = f"/api/v1/tenants/{tenant.slug}/ledger?format=jsonl"
        async with self._http.get(url, headers=self._as_operator, raise_for_status=True) as reply:
            async for line in reply.content:
                yield line

    def new(
        self,
        kind: Kind | None = None,
        twist: Twist | None = None,
        gate: threading.Event | None = None,
        tenant: Tenant | None = None,
    ) -> Request:
        """The next request. What is not given follows from the seed and its number."""
        random = Random(f"{self._seed}:{len(self.requests)}")
        kind = kind or random.choices(list(SHARES), list(SHARES.values()))[0]
        tenant = tenant or random.choices(self.tenants, [tenant.share for tenant in self.tenants])[0]
        if kind in (Kind.TOP_UP, Kind.QUEUED) and not tenant.funded:
            tenant = self.tenants[0]
        provider = PROVIDERS.get(kind) or random.choice(self._languages).provider
        request = Request(len(self.requests), kind, tenant, provider, random.getrandbits(32), twist, gate)
        self.requests.append(request)
        return request

    async def keep_calling(self, enough: asyncio.Event) -> None:
        while not enough.is_set():
            await self.send(self.new())

    async def send(self, request: Request) -> None:
        request.sent_at = time.time()
        try:
            await {Kind.TOP_UP: self._top_up, Kind.QUEUED: self._queue}.get(request.kind, self._call)(request)
        except BROKEN:
            request.ending = request.ending or Ending.CUT_OFF
        request.ended_at = time.time()
        if request.ending not in (Ending.ANSWERED, Ending.ACCEPTED) and request.tenant.funded:
            await asyncio.sleep(BACK_OFF_SECONDS)

    async def _call(self, request: Request) -> None:
        path, body, closing = wire_form(request)
        headers = {"content-type": "application/json", "x-tollbook-tags": f"mark={request.mark}"}
        headers |= {"authorization": f"Bearer {request.tenant.key}"}
        post = self._post(
            request, f"/p/{request.upstream}{path}", json.dumps(body).encode(), headers, closing
        )
        if request.twist is Twist.LEAVES and request.kind is not Kind.STREAM:
            await self._leave_before_the_reply(request, asyncio.create_task(post))
            return
        text = await post
        if request.kind is Kind.JOB and request.ending is Ending.ANSWERED and request.seed % 3 == 0:
            # Its own poll races the poller's.
            own_poll = f"/p/{request.upstream}/v1/predictions/{json.loads(text)['id']}"
            async with self._http.get(own_poll, headers=headers) as reply:
                self._note(request, reply, await reply.read())

    async def _post(
        self, request: Request, url: str, body: bytes, headers: dict[str, str], closing: bytes
    ) -> bytes:
        if request.twist is Twist.STOPS_SENDING:
            with suppress(TimeoutError):
                async with (
                    asyncio.timeout(STALL_SECONDS),
                    self._http.post(url, data=_half(body), headers=headers),
                ):
                    pass
            request.ending = Ending.LEFT
            return b""
        async with self._http.post(url, data=body, headers=headers) as reply:
            request.status, request.told_credits = reply.status, reply.headers.get("x-tollbook-credits")
            if reply.ok and request.twist in (Twist.LEAVES, Twist.STOPS_READING):
                await asyncio.sleep(STALL_SECONDS if request.twist is Twist.STOPS_READING else 0)
                request.ending = Ending.LEFT
                reply.close()
                return b""
            text = b""
            async for chunk in reply.content.iter_any():
                text += chunk
                if reply.ok and closing in text:  # it has its answer, whatever becomes of the connection
                    request.ending = Ending.ANSWERED
            self._note(request, reply, text)
            refused = reply.status in (402, 503)
            request.ending = request.ending or (Ending.REFUSED if refused else Ending.FAILED)
            return text

    async def _leave_before_the_reply(self, request: Request, post: asyncio.Task[bytes]) -> None:
        request.gate = threading.Event()
        try:
            await until(lambda: request.received or post.done())
            if post.cancel():
                request.ending = Ending.LEFT
                await asyncio.sleep(0.1)
            else:
                await post
        finally:
            request.gate.set()

    async def _top_up(self, request: Request) -> None:
        body = {"credits": str(request.credits), "reference": request.mark}
        await self._deliver(request, "top-ups", body, self._as_operator, Ending.ANSWERED)

    async def _queue(self, request: Request) -> None:
        body = {"engine": request.upstream, "input": wire_form(request)[1], "tags": {"mark": request.mark}}
        headers = {"authorization": f"Bearer {request.tenant.key}"}
        await self._deliver(request, "tasks", body, headers, Ending.ACCEPTED)

    async def _deliver(
        self, request: Request, resource: str, body: dict[str, Any], headers: dict[str, str], success: Ending
    ) -> None:
        """As a payment system delivers an event: until it is acknowledged, and sometimes once more."""
        url = f"/api/v1/tenants/{request.tenant.slug}/{resource}"
        headers = {**headers, "idempotency-key": request.mark}
        deliveries = 1 + request.seed % 2
        while deliveries:
            with suppress(*BROKEN):
                async with self._http.post(url, json=body, headers=headers) as reply:
                    self._note(request, reply, await reply.read())
                    if reply.status < 500:
                        deliveries, request.status = deliveries - 1, reply.status
                        request.ending = success if reply.ok else Ending.FAILED
                        continue
            await asyncio.sleep(BACK_OFF_SECONDS)

    def _note(self, request: Request, reply: aiohttp.ClientResponse, text: bytes) -> None:
        self.secrets.look(f"a reply to {request.mark}", text + repr(reply.raw_headers).encode())
        if reply.status == 500 and request.twist is not Twist.ERROR:
            self.failures.append(f"{request.mark}: {reply.method} {reply.url.path} was answered with 500")


async def _half(body: bytes) -> AsyncIterator[bytes]:
    yield body[: len(body) // 2]
    await asyncio.Event().wait()
