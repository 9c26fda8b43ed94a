"""Liveness and readiness, answered ahead of the gateway and Django so that load cannot delay them."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from django.db import Error, connection

from billing.models import CatalogVersion

Application = Callable[[dict[str, Any], Any, Any], Awaitable[None]]

PATIENCE_SECONDS = 3


def _database_answers() -> bool:
    for _ in range(2):  # the first try may only find that the database has restarted
        try:
            return CatalogVersion.objects.exists()
        except Error:
            connection.close()
    return False


def with_probes(application: Application) -> Application:
    thread = ThreadPoolExecutor(1, "health")
    check: Future[bool] | None = None

    async def ready() -> bool:
        nonlocal check
        if check is None or check.done():  # probes that arrive together share one query
            check = thread.submit(_database_answers)
        done, _ = await asyncio.wait([asyncio.wrap_future(check)], timeout=PATIENCE_SECONDS)
        return any(answer.result() for answer in done)

    async def probe(scope: dict[str, Any], send: Any) -> None:
        well = scope["path"] == "/livez" or await ready()
        headers = [(b"content-type", b"text/plain"), (b"cache-control", b"no-store")]
        await send({"type": "http.response.start", "status": 200 if well else 503, "headers": headers})
        body = b"ok\n" if well else b"The database does not answer, or has not been migrated.\n"
        await send({"type": "http.response.body", "body": body})

    async def probed(scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope.get("path") in ("/healthz", "/livez") and scope["type"] == "http":
            await probe(scope, send)
        else:
            await application(scope, receive, send)

    return probed
