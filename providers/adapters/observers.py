"""Observers for replies that are read whole, which is all of them but a batch's results."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

from providers.adapters.base import Fault
from providers.adapters.jobs import Handle, Observation, Observe, State
from providers.adapters.replies import decode, decoder_for

_FAULTS = {401: Fault.CREDENTIAL, 402: Fault.BALANCE, 403: Fault.CREDENTIAL, 429: Fault.THROTTLED}
_ERROR_BYTES = 300
_OBJECT = decoder_for(dict[str, Any])


class Reply:
    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.status = status
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.body = body
        self.ok = 200 <= status < 300

    @cached_property
    def json(self) -> dict[str, Any]:
        """The body's object, with exact numbers. Empty if the body is anything else."""
        return decode(self.body, _OBJECT) or {}


Read = Callable[[Handle, Reply], Observation | None]  # None: the reply says nothing about the job
Rewrite = Callable[[Reply], bytes]


def whole(read: Read, rewrite: Rewrite | None = None) -> Observe:
    """Observe with `read` once the reply has ended. `rewrite` makes the 2xx body that a tenant gets."""
    return partial(_WholeReply, read, rewrite)


def garbled(reply: Reply) -> Observation:
    wait = reply.headers.get("retry-after", "")
    # A 2xx body may hold a prompt or a transcript, which we never store.
    words = "unreadable reply" if reply.ok else reply.body[:_ERROR_BYTES].decode(errors="replace")
    return Observation(
        state=State.GARBLED,
        error=f"HTTP {reply.status}: {words}",
        fault=_FAULTS.get(reply.status),
        retry_after_seconds=float(wait) if wait.isdecimal() else None,
    )


class _WholeReply:
    def __init__(
        self, read: Read, rewrite: Rewrite | None, handle: Handle, status: int, headers: Mapping[str, str]
    ) -> None:
        self._read, self._rewrite, self._handle = read, rewrite, handle
        self._status, self._headers = status, headers
        self._chunks: list[bytes] = []
        self.observation = Observation(state=State.GARBLED)
        self.reading = self.observation.reading

    def feed(self, chunk: bytes) -> bytes:
        self._chunks.append(chunk)
        return b""

    def finish(self) -> bytes:
        reply = Reply(self._status, self._headers, b"".join(self._chunks))
        self._chunks.clear()
        self.observation = self._read(self._handle, reply) or garbled(reply)
        self.reading = self.observation.reading
        self.reading.provider_request_id = reply.headers.get("x-request-id", "")
        return self._rewrite(reply) if self._rewrite and reply.ok else reply.body
