"""Writes to the caller. A caller that leaves or lags never keeps us from reading on to the usage."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from billing.book import Reason, Refused
from billing.calls import Call, broke_off, failure_of
from billing.ledger.rows import Row
from billing.money import plain
from providers.adapters.base import Adapter
from providers.client import Exchange

Send = Callable[[dict[str, Any]], Awaitable[None]]
Headers = Iterable[tuple[str, str]]

BUFFER_BYTES = 4 * 2**20
LAG_SECONDS = 5.0  # how long in all a metered call waits for a caller whose buffer is full
STALL_SECONDS = 60.0  # how long one write may wait otherwise
NOT_TO_REPEAT = (Reason.UPSTREAM_UNAVAILABLE, Reason.JOB_FAILED, Reason.JOB_PENDING)  # beside every 4xx


class Reply:
    def __init__(self, send: Send, req_id: str, adapter: Adapter, kind: str = "http") -> None:
        self.req_id, self.adapter = req_id, adapter
        self.patience_seconds: float | None = LAG_SECONDS  # None lets a free download go at the caller's pace
        self.started = False
        self._send, self._kind = send, kind
        self._pump: asyncio.Task[None] | None = None
        self._buffer: list[bytes] = []
        self._buffered_bytes = 0
        self._dropped = False

    async def write(self, exchange: Exchange, data: bytes) -> None:
        if self._dropped:
            return
        if not self.started:
            await self._start(exchange.status or 200, self.adapter.reply_headers(exchange.headers))
        self._buffer.append(data)
        self._buffered_bytes += len(data)
        if self._pump is None:
            self._pump = asyncio.create_task(self._drain())
        elif self._buffered_bytes > BUFFER_BYTES:
            await self._wait_for_caller(self.patience_seconds)

    async def finish(self, call: Call, row: Row | None = None) -> None:
        """Send the rest of the provider's reply, or say why there is none."""
        exchange = call.exchange
        if self.started:
            await self._wait_for_caller(None)
            if call.rejected and (refusal := failure_of(call)):
                exchange.rest = b"event: error\ndata: %b\n\n" % self._error_body(refusal)
            # Leaving a broken stream unfinished breaks the caller's connection too, so its SDK notices.
            if not self._dropped:
                await self._body(exchange.rest, more=broke_off(exchange))
        elif refusal := failure_of(call):
            await self.refuse(refusal, charge_header(row))
        else:
            body = exchange.rest
            if not exchange.accepted and call.target.credential:
                body = body.replace(call.target.credential.encode(), b"[redacted]")
            headers = self.adapter.reply_headers(exchange.headers)
            await self.whole(exchange.status or 502, [*headers, *charge_header(row)], body)

    async def refuse(self, refusal: Refused, extra: Headers = ()) -> None:
        status = refusal.reason.status
        headers = [("content-type", "application/json"), *extra]
        if refusal.retry_after_seconds:
            headers.append(("retry-after", str(refusal.retry_after_seconds)))
        elif status < 500 or refusal.reason in NOT_TO_REPEAT:
            headers.append(("x-should-retry", "false"))
        await self.whole(status, headers, self._error_body(refusal))

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        await self._start(status, headers)
        await self._body(body, more=False)

    def _error_body(self, refusal: Refused) -> bytes:
        return self.adapter.error_body(refusal.reason.status, refusal.reason.value, refusal.message)

    async def _start(self, status: int, headers: Headers) -> None:
        self.started = True
        raw = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in headers]
        raw.append((b"x-tollbook-request-id", self.req_id.encode()))
        await self._send({"type": f"{self._kind}.response.start", "status": status, "headers": raw})

    def _body(self, data: bytes, *, more: bool) -> Awaitable[None]:
        return self._send({"type": f"{self._kind}.response.body", "body": data, "more_body": more})

    async def _drain(self) -> None:
        try:
            while self._buffer:
                data = b"".join(self._buffer)
                self._buffer, self._buffered_bytes = [], 0
                await self._body(data, more=True)
        except OSError:
            self._dropped = True
        finally:
            self._pump = None

    async def _wait_for_caller(self, patience_seconds: float | None) -> None:
        if pump := self._pump:
            clock = asyncio.get_running_loop().time
            began = clock()
            await asyncio.wait(
                [pump], timeout=STALL_SECONDS if patience_seconds is None else patience_seconds
            )
            if patience_seconds is not None:
                self.patience_seconds = patience_seconds - (clock() - began)
            if not pump.done():
                pump.cancel()
                self._dropped, self._buffer = True, []


def charge_header(row: Row | None) -> Headers:
    return [("x-tollbook-credits", plain(row.credits))] if row else []
