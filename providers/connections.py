"""One HTTP request on one connection, from aiohttp's pool, parser and writer.

Its session is left out. That would add redirects, cookies and resends, none of which a metered call may
have, and took a fifth of the gateway's time. The parts used here are why aiohttp's minor version is pinned.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection as Pooled
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from multidict import CIMultiDict
from yarl import URL

type Body = bytes | AsyncIterator[bytes]  # an iterator's length must be among the headers

CONNECT_SECONDS = 10
# Sooner than any provider drops an idle connection: a request written to a dead one would pay the floor.
IDLE_SECONDS = 4
READ_BYTES = 2**17
SMALL_BYTES = 2**15  # a body that a socket takes without waiting
FAILURES = (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, OSError)


class Address(NamedTuple):
    origin: aiohttp.ClientRequest  # never sent: it tells the pool where to connect, and has the usual headers
    path: str


@lru_cache(maxsize=256)
def address(url: str) -> Address:
    parsed = URL(url, encoded=True)
    if parsed.scheme not in ("http", "https") or not parsed.raw_host:
        raise aiohttp.InvalidURL(parsed)
    return Address(_origin(parsed.origin()), parsed.raw_path_qs)


@lru_cache(maxsize=256)
def _origin(url: URL) -> aiohttp.ClientRequest:
    return aiohttp.ClientRequest("GET", url)


class _Protocol(ResponseHandler):
    def set_exception(self, error: BaseException, *cause: Any) -> None:
        super().set_exception(error, *cause)
        # When a body stops being HTTP, aiohttp drops the timeout and never tells the body's reader.
        if isinstance(error, HttpProcessingError) and self._payload and not self._payload.is_eof():
            self._payload.set_exception(aiohttp.ClientPayloadError())


class Pool(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=IDLE_SECONDS)
        self._factory = partial(_Protocol, loop=self._loop)  # type: ignore[assignment]

    async def take(self, to: Address, silence_seconds: float) -> Connection:
        """No byte of a request has left when this returns or raises."""
        pooled = await self.connect(to.origin, [], _connect_timeout(silence_seconds))
        return Connection(pooled, to, silence_seconds, self._loop)


@lru_cache(maxsize=256)
def _connect_timeout(silence_seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=min(CONNECT_SECONDS, silence_seconds))


class Connection:
    content: aiohttp.StreamReader | None = None
    _upload: asyncio.Task[None] | None = None

    def __init__(
        self, pooled: Pooled, to: Address, silence_seconds: float, loop: asyncio.AbstractEventLoop
    ) -> None:
        assert pooled.protocol is not None
        self._pooled, self._protocol, self._to = pooled, pooled.protocol, to
        self._silence_seconds, self._loop = silence_seconds, loop

    async def request(
        self, method: str, headers: Mapping[str, str], body: Body
    ) -> tuple[RawResponseMessage, aiohttp.StreamReader]:
        self._protocol.set_response_params(
            skip_payload=method == "HEAD",
            read_until_eof=True,
            read_timeout=self._silence_seconds,
            read_bufsize=READ_BYTES,
        )
        head = CIMultiDict(self._to.origin.headers)
        head.update(headers)
        if isinstance(body, bytes) and (body or method not in ("GET", "HEAD")):
            head["content-length"] = str(len(body))
        writer = StreamWriter(self._protocol, self._loop)
        await writer.write_headers(f"{method} {self._to.path} HTTP/1.1", head)
        if isinstance(body, bytes) and len(body) < SMALL_BYTES:
            await self._write(writer, body)
        else:  # a provider may refuse a large request before it has read it all
            self._upload = self._loop.create_task(self._write(writer, body))
        while True:
            message, content = await self._protocol.read()
            if not 100 <= message.code < 200 or message.code == 101:
                self.content = content
                return message, content

    def release(self) -> None:
        """Only a connection whose request and reply are both whole goes back to the pool."""
        if (self._upload and self._upload.cancel()) or not (self.content and self.content.at_eof()):
            self._protocol.force_close()
            self._protocol.abort()
        self._protocol.read_timeout = None
        self._protocol.start_timeout()  # with no length, this stops it
        self._pooled.release()

    async def _write(self, writer: StreamWriter, body: Body) -> None:
        try:
            if not isinstance(body, bytes):
                async for chunk in body:
                    await writer.write(chunk)
            await writer.write_eof(body if isinstance(body, bytes) else b"")
        except FAILURES as error:
            self._protocol.set_exception(error)  # a reply that has already come is still read
        else:
            self._protocol.start_timeout()
