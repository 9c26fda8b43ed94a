"""Sends requests to providers. It alone decides whether one was dispatched, and it never resends a POST."""

import ssl
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, Protocol, Self

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError
from yarl import URL

from providers.adapters.base import Reader

CONNECT_SECONDS = 10
# Sooner than any provider drops an idle connection: a request written to a dead one would pay the floor.
IDLE_SECONDS = 4
MAX_ERROR_BYTES = 2**20
MAX_WITHHELD_BYTES = 2**28


class Relay(Protocol):
    async def write(self, exchange: Exchange, data: bytes) -> None:
        """Pass on part of a 2xx reply. It must not raise, and may wait only for a bounded time."""


class Exchange:
    """One request and what came of it. It is up to date at every moment, whatever interrupts it."""

    dispatched = False  # until a connection is there to write to, provably no byte has left
    status: int | None = None
    headers: Mapping[str, str] = {}
    reader: Reader | None = None
    rest = b""  # what has not been relayed: a whole plain body, a closing event, or an error's body
    failure = ""  # why no whole reply came
    timed_out = False

    @property
    def accepted(self) -> bool:
        return self.status is not None and 200 <= self.status < 300


_exchange: ContextVar[Exchange] = ContextVar("exchange")


class _Protocol(ResponseHandler):
    def set_exception(self, error: BaseException, *cause: Any) -> None:
        super().set_exception(error, *cause)
        # When a body stops being HTTP, aiohttp drops the timeout and never tells the body's reader.
        if isinstance(error, HttpProcessingError) and self._payload and not self._payload.is_eof():
            self._payload.set_exception(aiohttp.ClientPayloadError())


class _Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._factory = partial(_Protocol, loop=self._loop)  # type: ignore[assignment]

    async def connect(self, *arguments: Any, **options: Any) -> Any:
        connection = await super().connect(*arguments, **options)
        _exchange.get().dispatched = True
        return connection


class Client:
    """A pool of connections for one event loop: `async with Client() as client`."""

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=_Connector(limit=0, keepalive_timeout=IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),  # one tenant's reply must not colour the next one's request
            read_bufsize=2**17,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send(
        self,
        exchange: Exchange,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: Any,
        reader: Callable[[int, Mapping[str, str]], Reader],
        *,
        silence_seconds: float,
        total_seconds: float,
        relay: Relay | None = None,
    ) -> None:
        """Fill in the exchange. A failure of the network or of the provider is recorded there, not raised."""
        _exchange.set(exchange)
        if not "".join(headers.values()).isprintable():
            exchange.failure = "A header or the credential holds a control character."
            return
        kept: list[bytes] = []
        try:
            async with self._session.request(
                method,
                _url(url),
                headers=headers,
                data=body or None,
                allow_redirects=False,
                timeout=_timeout(silence_seconds, total_seconds),
            ) as reply:
                exchange.status, exchange.headers = reply.status, reply.headers
                exchange.reader = reader(reply.status, reply.headers)
                read = _read_reply if exchange.accepted else _read_error
                await read(exchange, exchange.reader, reply.content, relay, kept)
        except TimeoutError:
            exchange.failure, exchange.timed_out = "The provider did not answer in time.", True
        except (aiohttp.ClientError, OSError) as error:
            exchange.failure = _describe(error, exchange)
        finally:
            if exchange.reader:
                last = exchange.reader.finish()
                exchange.rest = b"".join([*kept, last] if exchange.accepted else kept)


async def _read_reply(
    exchange: Exchange, reader: Reader, content: aiohttp.StreamReader, relay: Relay | None, kept: list[bytes]
) -> None:
    withheld = 0
    while chunk := await content.readany():
        ready = reader.feed(chunk)
        if content.at_eof():
            kept.append(ready)  # so that the last byte waits for the settlement
            return
        if relay:
            withheld += len(chunk) - len(ready)
            if withheld > MAX_WITHHELD_BYTES:
                exchange.failure = f"The reply is over {MAX_WITHHELD_BYTES // 2**20} MiB."
                return
            if ready:
                await relay.write(exchange, ready)
        elif ready:
            kept.append(ready)


async def _read_error(
    exchange: Exchange, reader: Reader, content: aiohttp.StreamReader, relay: Relay | None, kept: list[bytes]
) -> None:
    size = 0
    while size < MAX_ERROR_BYTES and (chunk := await content.readany()):
        reader.feed(chunk)
        kept.append(chunk)
        size += len(chunk)


def _describe(error: Exception, exchange: Exchange) -> str:
    # Never the error's own text: it may quote the URL or the headers.
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError) and not exchange.dispatched:
        return "No secure connection to the provider could be made."
    if not exchange.dispatched:
        return "The provider could not be reached."
    return "The reply broke off." if exchange.status else "The connection ended without a reply."


@lru_cache(maxsize=256)
def _url(url: str) -> URL:
    return URL(url, encoded=True)


@lru_cache(maxsize=256)
def _timeout(silence_seconds: float, total_seconds: float) -> aiohttp.ClientTimeout:
    connect_seconds = min(CONNECT_SECONDS, silence_seconds)
    return aiohttp.ClientTimeout(total=total_seconds, connect=connect_seconds, sock_read=silence_seconds)
