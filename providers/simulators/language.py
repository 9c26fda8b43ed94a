"""What the stand-ins for language models share: a set reply, its pace, and a small price list."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Iterable
from decimal import Decimal
from typing import Any

from aiohttp import web

from providers.simulators.base import Billed, Handler, Simulator

Json = dict[str, Any]

# US dollars for a million tokens of input, of cached input and of output.
PRICES = {
    "gpt-4o-mini": ("0.15", "0.075", "0.6"),
    "gpt-4o": ("2.5", "1.25", "10"),
    "gpt-5": ("1.25", "0.125", "10"),
    "gpt-5-nano": ("0.05", "0.005", "0.4"),
    "text-embedding-3-small": ("0.02", "0.02", "0"),
    "claude-haiku-4-5": ("1", "0.1", "5"),
    "claude-sonnet-4-5": ("3", "0.3", "15"),
    "claude-opus-4-6": ("5", "0.5", "25"),
    "gemini-2.5-flash": ("0.3", "0.03", "2.5"),
    "gemini-embedding-001": ("0.15", "0.15", "0"),
    "mistral-small-latest": ("0.15", "0.015", "0.6"),
}
OTHER_MODELS = ("1", "0.1", "2")


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def sse(data: Json, *, named: bool = False, end: str = "\n\n") -> str:
    return (f"event: {data['type']}\n" if named else "") + f"data: {json.dumps(data)}{end}"


class LanguageSimulator(Simulator):
    """Answers every request with the same text and counts. Set these attributes to change them."""

    input_tokens = 1_000  # not counting the cached ones
    cached_tokens = 0
    output_tokens = 500
    text = "This reply comes from a simulated provider."  # a stream sends a word an event
    delay_seconds: float = 0  # before the reply begins
    event_seconds: float = 0  # before each event of a stream
    prices = PRICES

    def credential_in(self, request: web.Request) -> str:
        return request.headers.get("authorization", "").removeprefix("Bearer ")

    def error(self, status: int, message: str) -> web.Response:
        raise NotImplementedError

    def guarded(self, answer: Callable[[web.Request, Json], Awaitable[web.StreamResponse]]) -> Handler:
        """Check the credential, wait, and hand the JSON body to `answer`."""

        async def handle(request: web.Request) -> web.StreamResponse:
            if self.credential_in(request) != self.credential:
                return self.error(401, f"Incorrect API key provided: {self.credential_in(request)}")
            if self.delay_seconds:
                await asyncio.sleep(self.delay_seconds)
            is_json = request.content_type == "application/json" and request.body_exists
            return await answer(request, json.loads(await request.read()) if is_json else {})

        return handle

    async def get_model(self, request: web.Request, asked: Json) -> web.Response:
        return web.json_response({"id": request.match_info["id"]})

    def words(self) -> list[str]:
        first, *rest = self.text.split(" ")
        return [first, *(" " + word for word in rest)]

    def charge(self, id: str, model: str, *, writes: bool = True) -> Decimal:
        """Put the set counts on the bill."""
        counts = {
            "input_tokens": self.input_tokens,
            "cache_read_tokens": self.cached_tokens,
            "output_tokens": self.output_tokens if writes else 0,
        }
        prices = map(Decimal, self.prices.get(model.rpartition("/")[2], OTHER_MODELS))
        usd = sum((n * price for n, price in zip(counts.values(), prices, strict=True)), Decimal(0)) / 10**6
        self.bill.append(Billed(id, model, usd, counts))
        return usd

    async def stream(
        self, request: web.Request, events: Iterable[str], content_type: str = "text/event-stream"
    ) -> web.StreamResponse:
        reply = web.StreamResponse(headers={"content-type": content_type})
        try:
            await reply.prepare(request)
            for event in events:
                if self.event_seconds:
                    await asyncio.sleep(self.event_seconds)
                await reply.write(event.encode())
        except ConnectionError:
            pass  # the caller left, and is billed all the same
        return reply
