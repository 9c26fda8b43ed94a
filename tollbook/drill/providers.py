"""The simulators, rigged to misbehave on cue and to note each bill against the request that caused it."""

import asyncio
import secrets
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from decimal import Decimal
from functools import partial
from typing import Any

from aiohttp import web

from providers.simulators.anthropic import AnthropicSimulator
from providers.simulators.base import Simulator
from providers.simulators.gemini import GeminiSimulator
from providers.simulators.jobs import Job
from providers.simulators.language import LanguageSimulator
from providers.simulators.openai import OpenAISimulator
from providers.simulators.replicate import ReplicateSimulator
from tollbook.drill.requests import HIDING, MARK, Request, Twist

HASTY_SECONDS = 1  # the timeout of the upstreams that are used for timeouts
JUNK = b'\xff\xfe{"id": <html>\x00\n\n'
FLOOD = " ".join(["x" * 2**16] * 256)  # more than the gateway and the sockets hold for a caller that lags

_serving: ContextVar[tuple[Request, Twist | None]] = ContextVar("serving")


class Rigged(Simulator):
    def __init__(self, requests: list[Request]) -> None:
        super().__init__(remember=0)
        self.credential = f"sk-drill-{secrets.token_hex(16)}"
        self.requests = requests
        self.served = 0

    def routes(self) -> list[web.RouteDef]:
        return [web.route(r.method, r.path, partial(self._answer, r.handler)) for r in super().routes()]

    def prepare(self, request: Request) -> None:
        """Choose how much work the request takes."""
        raise NotImplementedError

    def marked(self, text: bytes) -> Request | None:
        return self.requests[int(found[1])] if (found := MARK.search(text)) else None

    async def _answer(self, handler: Any, http: web.Request) -> web.StreamResponse:
        if not (request := self.marked(await http.read())):
            return await handler(http)
        request.received += 1
        self.served += 1
        twist = request.twist if request.received == 1 else None
        _serving.set((request, twist))
        await asyncio.sleep(request.seed % 50 / 1000)
        while request.gate and not request.gate.is_set():
            await asyncio.sleep(0.02)
        if twist in (Twist.ERROR, Twist.REJECTION):
            error = {
                "code": f"bad_{self.credential}",
                "message": f"Something is wrong with {self.credential}.",
            }
            body = {"type": "error", "error": error, "detail": error["message"]}
            return web.json_response(body, status=500 if twist is Twist.ERROR else 401)
        self.prepare(request)
        reply = web.Response() if twist is Twist.EARLY_RESET else await handler(http)
        if twist in HIDING and not reply.prepared:
            reply = web.StreamResponse(headers={"content-type": "application/json"})
            await _spoil(twist, http, reply)
        return reply


class RiggedLanguage(Rigged, LanguageSimulator):
    def prepare(self, request: Request) -> None:
        random = request.random()
        self.input_tokens, self.output_tokens = random.randint(1, 3000), random.randint(1, 1000)
        self.cached_tokens = random.choice([0, 0, 1024])
        self.text = FLOOD if request.twist is Twist.STOPS_READING else "Three simulated words."
        self.event_seconds = 0.1 if request.twist is Twist.LEAVES else 0

    def charge(self, id: str, model: str, *, writes: bool = True) -> Decimal:
        usd = super().charge(id, model, writes=writes)
        _serving.get()[0].bills += (usd,)
        return usd

    async def stream(
        self, request: web.Request, events: Iterable[str], content_type: str = "text/event-stream"
    ) -> web.StreamResponse:
        if (twist := _serving.get()[1]) not in HIDING:
            return await super().stream(request, events, content_type)
        events = list(events)
        reply = await super().stream(request, events[: len(events) // 2], content_type)
        await _spoil(twist, request, reply)
        return reply


class OpenAI(RiggedLanguage, OpenAISimulator):
    pass


class Anthropic(RiggedLanguage, AnthropicSimulator):
    pass


class Gemini(RiggedLanguage, GeminiSimulator):
    pass


class Replicate(Rigged, ReplicateSimulator):
    def prepare(self, request: Request) -> None:
        random = request.random()
        self.polls_until_end = random.randrange(3)
        self.ending = "failed" if random.random() < 0.1 else "succeeded"

    def end(self, job: Job, ending: str) -> None:
        was_running = job.state == "running"
        super().end(job, ending)
        if was_running and job.usd and (request := self.marked(job.request["prompt"].encode())):
            request.bills += (job.usd,)

    def end_all(self) -> None:
        """A job is billed whether or not anyone asks how it went."""
        for job in self.jobs.values():
            self.end(job, job.ending)


async def _spoil(twist: Twist | None, http: web.Request, reply: web.StreamResponse) -> None:
    if twist is Twist.GARBAGE:
        with suppress(ConnectionError):
            await reply.prepare(http)
            await reply.write(JUNK)
        return
    await asyncio.sleep(2 * HASTY_SECONDS if twist is Twist.TIMEOUT else 0.05)
    if transport := http.transport:
        transport.write(JUNK if twist is Twist.NOT_HTTP else b"")
        transport.abort()
