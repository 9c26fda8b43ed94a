"""Django behind the ASGI server. Its threads are few, so no client may keep one waiting."""

import asyncio
from collections.abc import Iterator
from contextlib import closing
from itertools import takewhile
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import msgspec
from a2wsgi import WSGIMiddleware
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler

from billing.book import Refused
from billing.gateway import intake

THREADS = 8
CHUNK_BYTES = 2**20  # a larger body waits on disk


class Web:
    def __init__(self) -> None:
        self._django = WSGIHandler()
        # A fixed pool of threads keeps its database connections, and streams exports without buffering them.
        self._threads = WSGIMiddleware(self._respond, workers=THREADS)
        self.executor = self._threads.executor

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self._threads(scope, receive, send)
            return
        with SpooledTemporaryFile(CHUNK_BYTES) as body:
            try:
                size = await intake.spool_body(
                    intake.read_head(scope)[1], receive, body, settings.MAX_REQUEST_BYTES
                )
            except Refused as refusal:
                await _refuse(refusal, send)
            except intake.ClientLeft:
                pass
            else:
                # Django takes a body with no stated length, as a chunked one has, to be empty.
                headers = [pair for pair in scope["headers"] if pair[0] != b"content-length"]
                with closing(_Client(body, size, receive, send)) as client:
                    scope |= {"headers": [*headers, (b"content-length", b"%d" % size)], "tollbook": client}
                    await self._threads(scope, client.receive, client.send)

    def _respond(self, environ: Any, start_response: Any) -> Iterator[bytes]:
        client = environ["asgi.scope"]["tollbook"]
        with closing(self._django(environ, start_response)) as response:
            if response.streaming:
                client.watch()
            yield from takewhile(lambda _: not client.gone, response)


class _Client:
    """What a thread sees of a client: a request that is all here, and a reply that may find no taker."""

    def __init__(self, body: IO[bytes], size: int, receive: Any, send: Any) -> None:
        body.seek(0)
        self._body, self._size, self._receive, self._send = body, size, receive, send
        self._loop = asyncio.get_running_loop()
        self._watcher: Any = None
        self.gone = False

    async def receive(self) -> Any:
        chunk = self._body.read(CHUNK_BYTES)
        return {"type": "http.request", "body": chunk, "more_body": self._body.tell() < self._size}

    async def send(self, message: Any) -> None:
        try:
            if not self.gone:
                async with asyncio.timeout(settings.REQUEST_READ_SECONDS):
                    await self._send(message)
        except OSError, RuntimeError:
            self.gone = True

    def watch(self) -> None:
        """Notice if it leaves, which a send does not."""

        async def until_it_leaves() -> None:
            self.gone |= (await self._receive())["type"] == "http.disconnect"

        self._watcher = asyncio.run_coroutine_threadsafe(until_it_leaves(), self._loop)

    def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()


async def _refuse(refusal: Refused, send: Any) -> None:
    headers = [(b"content-type", b"application/json"), (b"connection", b"close")]
    await send({"type": "http.response.start", "status": refusal.reason.status, "headers": headers})
    error = {"code": refusal.reason.value, "message": str(refusal)}
    await send({"type": "http.response.body", "body": msgspec.json.encode({"error": error})})
