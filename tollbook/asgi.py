"""The ASGI entry: the gateway at /p/, with no Django middleware on its path, and Django for the rest."""

import asyncio
import gc
from contextlib import AsyncExitStack
from typing import Any

import django
from django.conf import settings

django.setup()

from tollbook.web import Web  # noqa: E402 (it loads models)


class Application:
    def __init__(self) -> None:
        self.gateway: Any = None
        self.web = Web()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
        elif self.gateway and (
            scope["path"].startswith("/p/") or scope["type"] == "websocket" or settings.ROLE == "gateway"
        ):
            await self.gateway(scope, receive, send)
        else:
            await self.web(scope, _in_time(receive), send)

    async def _live(self, receive: Any, send: Any) -> None:
        await receive()
        async with AsyncExitStack() as running:
            if settings.ROLE != "web":
                from billing.gateway.app import Gateway

                self.gateway = await running.enter_async_context(Gateway())
            # What start-up loaded lives for ever, and a call leaves almost no cycles: collect seldom.
            gc.freeze()
            gc.set_threshold(50_000, 20, 100)
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})


def _in_time(receive: Any) -> Any:
    """`receive` as a coroutine, which a2wsgi needs and Granian's is not, and with a limit on slow senders."""
    deadline = asyncio.get_running_loop().time() + settings.REQUEST_READ_SECONDS

    async def limited() -> Any:
        async with asyncio.timeout_at(deadline):
            return await receive()

    return limited


application = Application()
