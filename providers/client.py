"""Sends requests to providers. It alone decides whether one was dispatched, and it never resends."""

import asyncio
import ssl
from collections.abc import Callable, Mapping
from typing import Protocol, Self

import aiohttp

from providers import connections
from providers.adapters.base import Reader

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


class Client:
    """A pool of connections for one event loop: `async with Client() as client`."""

    async def __aenter__(self) -> Self:
        self._pool = connections.Pool()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    async def send(
        self,
        exchange: Exchange,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: connections.Body,
        reader: Callable[[int, Mapping[str, str]], Reader],
        *,
        silence_seconds: float,
        total_seconds: float,
        relay: Relay | None = None,
    ) -> None:
        """Fill in the exchange. A failure of the network or of the provider is recorded there, not raised."""
        if not "".join([method, url, *headers, *headers.values()]).isprintable():
            exchange.failure = "The URL, a header or the credential holds a control character."
            return
        kept: list[bytes] = []
        try:
            async with asyncio.timeout(total_seconds):
                connection = await self._pool.take(connections.address(url), silence_seconds)
                exchange.dispatched = True
                try:
                    reply, content = await connection.request(method, headers, body)
                    exchange.status, exchange.headers = reply.code, reply.headers
                    exchange.reader = reader(reply.code, reply.headers)
                    read = _read_reply if exchange.accepted else _read_error
                    await read(exchange, exchange.reader, content, relay, kept)
                finally:
                    connection.release()
        except TimeoutError:
            exchange.failure, exchange.timed_out = "The provider did not answer in time.", True
        except connections.FAILURES as error:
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
