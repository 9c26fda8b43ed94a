"""Reads a caller's request, within limits of size and time."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import IO, Any

from django.conf import settings

from billing.book import Caller, Reason, Refused
from providers.adapters.base import Request

Receive = Callable[[], Awaitable[dict[str, Any]]]

MAX_TAGS = 20
MAX_LABEL = 200
LARGEST_BODIES_AT_ONCE = 8  # for one tenant in one process


class ClientLeft(Exception):
    pass


def read_head(scope: dict[str, Any]) -> tuple[str, Request]:
    """The upstream's name, and the request without its body."""
    name, _, path = scope["raw_path"].decode(errors="replace").removeprefix("/p/").partition("/")
    return name, Request(
        scope.get("method", "GET"),
        f"/{path}",
        scope["query_string"].decode(errors="replace"),
        {name.decode(): value.decode(errors="replace") for name, value in scope["headers"]},
        public_url=f"{settings.PUBLIC_URL}/p/{name}",
    )


def read_caller(key_id: str, request: Request) -> Caller:
    user, tags = request.headers.get("x-tollbook-user", ""), request.headers.get("x-tollbook-tags")
    if len(user) > MAX_LABEL:
        raise Refused(Reason.INVALID_REQUEST, f"x-tollbook-user is over {MAX_LABEL} characters. Shorten it.")
    return Caller(key_id=key_id, user=user, tags=_tags(tags) if tags else {})


class Body:
    """A request's body in memory. Until it is released, it counts toward its tenant's share of the process."""

    def __init__(self, kept_bytes: Counter[int], tenant_id: int) -> None:
        self._kept_bytes, self._tenant_id, self._size = kept_bytes, tenant_id, 0
        self._parts: list[bytes] = []

    async def read(self, request: Request, receive: Receive) -> bytes:
        await _receive(
            request, receive, self._keep, settings.MAX_REQUEST_BYTES, settings.REQUEST_READ_SECONDS
        )
        parts, self._parts = self._parts, []
        return b"".join(parts)

    def release(self) -> None:
        self._kept_bytes[self._tenant_id] -= self._size

    def _keep(self, part: bytes) -> None:
        share = LARGEST_BODIES_AT_ONCE * settings.MAX_REQUEST_BYTES
        if self._kept_bytes[self._tenant_id] + len(part) > share:
            message = f"This tenant's open requests are over {share:,} bytes in all. Try again when one ends."
            raise Refused(Reason.TOO_MANY_IN_FLIGHT, message, retry_after_seconds=1)
        self._kept_bytes[self._tenant_id] += len(part)
        self._size += len(part)
        self._parts.append(part)


async def spool_body(request: Request, receive: Receive, file: IO[bytes], limit: int) -> int:
    """Write a large body to a file, allowing it as long for each byte as any other. Returns its size."""
    seconds = settings.REQUEST_READ_SECONDS * max(1, limit / settings.MAX_REQUEST_BYTES)
    await _receive(request, receive, file.write, limit, seconds)
    return file.tell()


async def _receive(
    request: Request, receive: Receive, keep: Callable[[bytes], object], limit: int, seconds: float
) -> None:
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    if request.headers.get("content-encoding", "identity") != "identity":
        raise Refused(Reason.INVALID_REQUEST, "A compressed request cannot be metered. Send it uncompressed.")
    size = 0
    try:
        async with asyncio.timeout(seconds):
            while True:
                message = await receive()
                if message["type"] != "http.request":
                    raise ClientLeft
                if (size := size + len(message["body"])) > limit:
                    raise _too_large(limit)
                keep(message["body"])
                if not message["more_body"]:
                    return
    except TimeoutError:
        raise Refused(
            Reason.REQUEST_TIMEOUT,
            f"The request took over {seconds:g} s to arrive. Send it again, or send less.",
        ) from None


def _tags(header: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in header.split(",") if pair.strip()]
    tags = {name.strip(): value.strip() for name, _, value in pairs}
    if "" in tags or not all(sign for _, sign, _ in pairs):
        raise Refused(Reason.INVALID_REQUEST, "x-tollbook-tags is malformed. Write it as a=b,c=d.")
    if len(tags) > MAX_TAGS or any(len(text) > MAX_LABEL for pair in tags.items() for text in pair):
        raise Refused(
            Reason.INVALID_REQUEST,
            f"x-tollbook-tags may hold {MAX_TAGS} tags, with names and values of up to {MAX_LABEL} characters.",
        )
    return tags


def _too_large(limit: int) -> Refused:
    return Refused(Reason.REQUEST_TOO_LARGE, f"The request body is over {limit:,} bytes. Send less.")
