"""The ASGI entry: the gateway at /p/, with no Django middleware on its path, and Django for the rest."""

import gc
from contextlib import AsyncExitStack
from typing import Any

import django
from django.conf import settings

lazy from billing.gateway.app import Gateway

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
            await self.web(scope, receive, send)

    async def _live(self, receive: Any, send: Any) -> None:
        await receive()
        async with AsyncExitStack() as running:
            if settings.ROLE != "web":
                self.gateway = await running.enter_async_context(Gateway())
            # What start-up loaded lives for ever, and a call leaves almost no cycles: collect seldom.
            gc.freeze()
            gc.set_threshold(50_000, 20, 100)
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})


application = Application()
