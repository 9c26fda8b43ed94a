"""One HTTP request on one connection, from aiohttp's pool, parser and writer.

Its session is left out. That would add redirects, cookies and resends, none of which a metered call may
have, and took a fifth of the gateway's time. The parts used here are why aiohttp's minor version is pinned.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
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
SLICE_BYTES = 2**18  # of a larger one; a provider that takes a slice is not silent
FAILURES = (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, OSError)


class Address(NamedTuple):
    origin: aiohttp.ClientRequest  # never sent: it tells the pool where to connect, and has the usual headers
    path: str


@lru_cache(maxsize=256)
def address(url: str) -> Address:
    with suppress(ValueError):
        parsed = URL(url, encoded=True)
        if parsed.scheme in ("http", "https") and parsed.raw_host and " " not in url:
            return Address(_origin(parsed.origin()), parsed.raw_path_qs)
    raise aiohttp.InvalidURL(url)


@lru_cache(maxsize=256)
def _origin(url: URL) -> aiohttp.ClientRequest:
    # The resolver would raise UnicodeError for a name that this refuses, such as one with an empty label.
    host = (url.raw_host or "").encode("idna").decode()
    return aiohttp.ClientRequest("GET", url.with_host(host))


class _Protocol(ResponseHandler):
    _ending: Callable[[], None] | None = None

    def rest(self) -> None:
        """Between requests there is nothing to wait for and nothing to parse."""
        self._drop_timeout()
        self._read_timeout = self._parser = None

    def data_received(self, data: bytes) -> None:
        if self._parser is not None:
            super().data_received(data)
        elif data:  # nobody asked, and aiohttp would hand it to the next request as its reply
            self.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        if self._reading_paused and self._payload is not None:
            # TLS reports a close even while we are paused, and aiohttp would drop what it has yet to parse.
            self._ending = partial(super().connection_lost, exc)
            self._connection_lost_called, self.transport = True, None
        else:
            super().connection_lost(exc)

    def resume_reading(self, resume_parser: bool = True) -> None:
        super().resume_reading(resume_parser)
        if self._ending and resume_parser and not self._reading_paused:
            ending, self._ending = self._ending, None
            ending()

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
        if pooled.closed:  # hung up on as it opened
            pooled.close()
            raise aiohttp.ServerDisconnectedError
        return Connection(pooled, to, silence_seconds, self._loop)


@lru_cache(maxsize=256)
def _connect_timeout(silence_seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=min(CONNECT_SECONDS, silence_seconds))


class Connection:
    content: aiohttp.StreamReader | None = None
    _upload: asyncio.Task[None] | None = None
    _sent = False

    def __init__(
        self, pooled: Pooled, to: Address, silence_seconds: float, loop: asyncio.AbstractEventLoop
    ) -> None:
        assert isinstance(pooled.protocol, _Protocol)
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
            await writer.write_eof(body)
            self._sent = True
        else:  # a provider may refuse a large request before it has read it all
            chunks = _slices(body) if isinstance(body, bytes) else body
            self._upload = self._loop.create_task(self._write(writer, chunks, int(head["content-length"])))
        while True:
            if not len(self._protocol):  # no message is waiting
                self._protocol.start_timeout()  # again after a 1xx, which stops it
            message, content = await self._protocol.read()
            if message.code == 101:
                self._protocol.force_close()
            elif 100 <= message.code < 200:
                continue
            self.content = content
            return message, content

    def release(self) -> None:
        """Only a connection whose request and reply are both whole goes back to the pool."""
        if self._upload:
            self._upload.cancel()
        transport = self._protocol.transport
        sent = self._sent and transport and not transport.get_write_buffer_size()
        if not (sent and self.content and self.content.at_eof()):
            self._protocol.force_close()
            self._protocol.abort()
        self._protocol.rest()
        self._pooled.release()

    async def _write(self, writer: StreamWriter, chunks: AsyncIterator[bytes], left_bytes: int) -> None:
        with suppress(Exception):  # from the socket or from the body's source; either way it was not sent
            async for chunk in chunks:
                left_bytes -= len(chunk)
                if left_bytes < 0:  # the provider would read the excess as another request
                    break
                await writer.write(chunk)
                if self.content is None:  # after that, only the reply counts as a sign of life
                    self._protocol.start_timeout()
            if left_bytes == 0:
                await writer.write_eof()
                self._sent = True
        if not self._sent:
            self._protocol.feed_eof()  # no reply is awaited, but one that has begun is still read


async def _slices(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), SLICE_BYTES):
        yield body[start : start + SLICE_BYTES]
