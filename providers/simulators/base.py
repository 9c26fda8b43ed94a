"""The frame of a stand-in provider: a loopback server that records requests and keeps its own bill."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, ClassVar, Self

from aiohttp import web

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@dataclass
class Received:
    method: str
    path: str
    query: str
    headers: dict[str, str]
    body: bytes


@dataclass
class Billed:
    """One piece of work on the simulator's bill, priced without any of Tollbook's arithmetic."""

    id: str
    model: str
    usd: Decimal
    units: dict[str, Any] = field(default_factory=dict)


class Simulator:
    provider: ClassVar[str]
    credential = "simulated-credential"

    def __init__(self, *, remember: int | None = None) -> None:
        self.received: deque[Received] = deque(maxlen=remember)
        self.bill: deque[Billed] = deque(maxlen=remember)
        self.script: deque[Handler] = deque()  # handlers that answer the next requests, one each
        self.url = ""

    def routes(self) -> list[web.RouteDef]:
        raise NotImplementedError

    def reply_next(
        self, body: bytes | str, status: int = 200, content_type: str = "application/json"
    ) -> None:
        async def reply(request: web.Request) -> web.Response:
            return web.Response(body=body, status=status, headers={"content-type": content_type})

        self.script.append(reply)

    def start(self, port: int = 0) -> Self:
        """Serve on a thread of its own."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._listen(port), self._loop).result()
        return self

    def stop(self) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self, port: int) -> None:
        @web.middleware
        async def record(request: web.Request, handler: Handler) -> web.StreamResponse:
            headers = {name.lower(): value for name, value in request.headers.items()}
            body = await request.read()
            self.received.append(Received(request.method, request.path, request.query_string, headers, body))
            return await (self.script.popleft() if self.script else handler)(request)

        app = web.Application(middlewares=[record], client_max_size=2**29)
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
