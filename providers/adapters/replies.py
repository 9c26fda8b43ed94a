"""Readers of replies that are not streams, and what all readers share. None of them raises."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Raw, Struct, json

from providers.adapters.base import Plan, Reader, Request, Route
from providers.upstreams import Target
from providers.usage import Reading, Ref

Read = Callable[[bytes, Reading], None]
Amend = Callable[[Reading], None]

_NOT_JSON = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}|-?Infinity|NaN")


def decoder_for[T](kind: type[T]) -> json.Decoder[T]:
    """No float touches a reported cost."""
    return json.Decoder(kind, float_hook=Decimal)


def decode[T](data: bytes | Raw, decoder: json.Decoder[T]) -> T | None:
    """None if it is not of the decoder's type. A flaw in the model's text must not cost us the usage."""
    try:
        return decoder.decode(data)
    except ValueError, ArithmeticError, RecursionError:
        repaired = _NOT_JSON.sub(b"null", bytes(data)).decode("utf-8-sig", "replace")
    try:
        return decoder.decode(repaired)
    except ValueError, ArithmeticError, RecursionError:
        return None


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def error_name(error: Any) -> str:
    """An error's code. Its message may quote the prompt, which the ledger must not hold."""
    if isinstance(error, dict):
        for key in ("code", "type", "status"):
            if error.get(key) and isinstance(error[key], str | int):
                return str(error[key])[:100]
    return "error"


def errors_like(*beginnings: str) -> re.Pattern[bytes]:
    """Finds an error whose code or message begins so. A caller's words, echoed in a message, cannot match."""
    either = "|".join(map(re.escape, beginnings)).encode()
    return re.compile(rb'"(?:code|type|reason|message|error)"\s*:\s*"(?:%b)' % either)


def note(reading: Reading, remark: str) -> None:
    if remark not in reading.notes:
        reading.notes.append(remark)


def identify(reading: Reading, id: object, model: object, service_tier: object = None) -> None:
    reading.provider_request_id = reading.provider_request_id or text(id)
    reading.model = text(model) or reading.model
    reading.service_tier = text(service_tier) or reading.service_tier


def created(reading: Reading, kind: str, id: object) -> None:
    if id and isinstance(id, str) and Ref(kind, id) not in reading.created:
        reading.created.append(Ref(kind, id))


class WholeReader:
    """Withholds a reply, and reads it in one piece at its end."""

    def __init__(self, read: Read) -> None:
        self.reading = Reading()
        self._read = read
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> bytes:
        self._chunks.append(chunk)
        return b""

    def finish(self) -> bytes:
        body = b"".join(self._chunks)
        self._chunks.clear()
        self._read(body, self.reading)
        return body


class RelayReader:
    """Relays a reply that holds no usage as it arrives, but for its last byte."""

    def __init__(self, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        self.reading = Reading()
        self._last = b""

    def feed(self, chunk: bytes) -> bytes:
        chunk = self._last + chunk
        self._last = chunk[-1:]
        return chunk[:-1]

    def finish(self) -> bytes:
        self.reading.complete = self.reading.content_seen = bool(self._last)
        return self._last


class _Amended:
    def __init__(self, reader: Reader, change: Amend) -> None:
        self.reading, self._reader, self._change = reader.reading, reader, change

    def feed(self, chunk: bytes) -> bytes:
        return self._reader.feed(chunk)

    def finish(self) -> bytes:
        rest = self._reader.finish()
        self._change(self.reading)
        return rest


def amend(plan: Plan, change: Amend) -> None:
    """Have `change` add what only the request knows to the finished reading of a 2xx reply."""
    reader_for = plan.reader

    def amended(status: int, headers: Mapping[str, str]) -> Reader:
        reader = reader_for(status, headers)
        return _Amended(reader, change) if 200 <= status < 300 else reader

    plan.reader = amended


def apply_modifiers(plan: Plan, modifiers: dict[str, str]) -> None:
    """Price the call with these, where its reply does not say otherwise."""

    def fill(reading: Reading) -> None:
        for part in [*reading.usage, *([reading.seen] if reading.seen else [])]:
            part.modifiers = modifiers | part.modifiers

    for demand in plan.demands:
        demand.modifiers = modifiers | demand.modifiers
    amend(plan, fill)


class Replies(Struct):
    """A `Plan.reader` for a route that answers with JSON, or with a stream if it can."""

    read: Read
    stream: Callable[[], Reader] | None = None
    stream_asked: bool = False

    def __call__(self, status: int, headers: Mapping[str, str]) -> Reader:
        kind = headers.get("content-type", "").lower()
        reader: Reader
        if not 200 <= status < 300:
            reader = WholeReader(self._read_refusal)
        else:
            streams = "event-stream" in kind or (self.stream_asked and "json" not in kind)
            reader = self.stream() if self.stream and streams else WholeReader(self.read)
        reader.reading.provider_request_id = headers.get("x-request-id") or headers.get("request-id", "")
        return reader

    def _read_refusal(self, body: bytes, reading: Reading) -> None:
        """A refusal costs nothing and makes nothing, unless it reports a cost."""
        self.read(body, reading)
        reading.content_seen, reading.seen, reading.created = False, None, []
        reading.error = reading.error or "error"
        if not reading.reported_usd:
            reading.usage, reading.reported_usd = [], None


def free(method: str, path: str, endpoint: str, owned: str = "") -> Route:
    """A route that costs nothing. With `owned`, the path's `{id}` must be the caller's id of that kind."""

    def plan(request: Request, fields: dict[str, str], target: Target) -> Plan:
        return Plan(body=b"", reader=RelayReader, refs=[Ref(owned, fields["id"])] if owned else [])

    return Route(method=method, path=path, endpoint=endpoint, plan=plan, metered=False)
