"""Django behind the ASGI server. Its threads are few, so no client may keep one waiting."""

import asyncio
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import msgspec
from a2wsgi import WSGIMiddleware
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler

from billing.book import Reason, Refused

THREADS = 8
CHUNK_BYTES = 2**20  # a larger body waits on disk


class Web:
    def __init__(self) -> None:
        # A fixed pool of threads keeps its database connections, and streams exports without buffering them.
        self._django = WSGIMiddleware(WSGIHandler(), workers=THREADS)  # type: ignore[arg-type]
        self.executor = self._django.executor

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self._django(scope, receive, send)
            return
        with SpooledTemporaryFile(CHUNK_BYTES) as body:
            try:
                await _read(scope, receive, body)
            except Refused as refusal:
                await _refuse(refusal, send)
            except ConnectionResetError:
                pass
            else:
                await self._answer(scope, body, send)

    async def _answer(self, scope: Any, body: IO[bytes], send: Any) -> None:
        size, failure = body.tell(), None
        body.seek(0)

        async def replay() -> Any:
            return {"type": "http.request", "body": body.read(CHUNK_BYTES), "more_body": body.tell() < size}

        async def deliver(message: Any) -> None:
            # The thread waits on this, so the rest of a reply that nobody takes is dropped.
            nonlocal failure
            try:
                if not failure:
                    async with asyncio.timeout(settings.REQUEST_READ_SECONDS):
                        await send(message)
            except (OSError, RuntimeError) as error:
                failure = error

        # Django takes a body with no stated length, as a chunked one has, to be empty.
        headers = [pair for pair in scope["headers"] if pair[0] != b"content-length"]
        await self._django(
            {**scope, "headers": [*headers, (b"content-length", b"%d" % size)]}, replay, deliver
        )
        if failure:
            raise failure


async def _read(scope: Any, receive: Any, body: IO[bytes]) -> None:
    limit, seconds = settings.MAX_REQUEST_BYTES, settings.REQUEST_READ_SECONDS
    stated = int(dict(scope["headers"]).get(b"content-length", 0))
    try:
        async with asyncio.timeout(seconds):
            more = True
            while max(stated, body.tell()) <= limit:
                if not more:
                    return
                if (message := await receive())["type"] != "http.request":
                    raise ConnectionResetError
                body.write(message["body"])
                more = message["more_body"]
    except TimeoutError:
        raise Refused(
            Reason.REQUEST_TIMEOUT, f"The request was not here in {seconds:g} s. Try again."
        ) from None
    raise Refused(Reason.REQUEST_TOO_LARGE, f"The request is over {limit:,} bytes. Send less at a time.")


async def _refuse(refusal: Refused, send: Any) -> None:
    headers = [(b"content-type", b"application/json"), (b"connection", b"close")]
    await send({"type": "http.response.start", "status": refusal.status, "headers": headers})
    error = {"code": refusal.reason.value, "message": str(refusal)}
    await send({"type": "http.response.body", "body": msgspec.json.encode({"error": error})})
