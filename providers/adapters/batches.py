"""What OpenAI's and Anthropic's batches share: lines of JSON in and out, and lists that page by id."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, urlencode

from providers.adapters.base import BadRequest, Plan, Request, Route
from providers.adapters.jobs import Handle, Listing, Observation, Result, State
from providers.adapters.observers import Reply, garbled
from providers.adapters.replies import Read, RelayReader
from providers.upstreams import Target
from providers.usage import Reading, Ref

MAX_LINE_BYTES = 64 * 2**20
PAGE_SIZE = 100  # the most that every list allows

_CURSORS = ("after", "after_id", "before_id")


class LineSplitter:
    """Cuts a stream into lines. One that is over the limit comes out cut short."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines:
            self._keep(lines[0])
            lines[0] = self.finish()
        self._keep(rest)
        return lines

    def _keep(self, piece: bytes) -> None:
        if len(self._pending) <= MAX_LINE_BYTES:
            self._pending += piece

    def finish(self) -> bytes:
        rest, self._pending = bytes(self._pending), bytearray()
        return rest


@contextmanager
def at_line(number: int) -> Iterator[None]:
    try:
        yield
    except BadRequest as error:
        raise BadRequest(f"Batch line {number}: {error}") from None


def billed(line_id: str, body: bytes, read: Read) -> Result:
    read(body, reading := Reading())
    failed = reading.error and not (reading.usage or reading.content_seen)
    return Result(line_id, None if failed else reading)


def unreadable(line_id: str = "") -> Result:
    return Result(line_id, Reading())


class Results:
    """Observes a file of results, a line at a time. `ending` is what it means once all of it has come."""

    def __init__(
        self,
        read_line: Callable[[bytes], Result | None],
        ending: Callable[[Results], Observation | None],
        handle: Handle,
        status: int,
        headers: Mapping[str, str],
    ) -> None:
        self.reply, self.read_lines = Reply(status, headers, b""), 0
        self.observation = Observation(state=State.GARBLED)
        self.reading = self.observation.reading
        self._read_line, self._ending, self._splitter = read_line, ending, LineSplitter()

    def feed(self, chunk: bytes) -> bytes:
        if self.reply.ok:
            self._read(self._splitter.feed(chunk))
        else:
            self.reply.body += chunk
        return chunk

    def finish(self) -> bytes:
        self._read([self._splitter.finish()])
        last = self.observation.results
        self.observation = self._ending(self) or garbled(self.reply)
        self.observation.results = last + self.observation.results
        self.reading = self.observation.reading
        return b""

    def _read(self, lines: list[bytes]) -> None:
        for line in lines:
            if line.strip() and (result := self._read_line(line)):
                self.observation.results.append(result)
                self.read_lines += bool(result.reading and result.reading.usage)


def paged_list(
    path: str,
    kind: str,
    after: str,
    *,
    mend_item: Callable[[Request, dict[str, Any]], None] | None = None,
    made: Callable[[dict[str, Any]], list[Ref]] | None = None,
) -> Route:
    """A list whose pages follow an id. `after` names the parameter that takes it."""

    def plan(request: Request, fields: dict[str, str], target: Target) -> Plan:
        pairs = parse_qsl(request.query)
        query = dict(pairs)
        backwards = "before_id" in query
        limit = int(asked) if (asked := query.get("limit", "")).isdecimal() and len(asked) < 9 else 0

        def next_query(page: dict[str, Any]) -> str | None:
            if not (page.get("has_more") and page["data"]):
                return None
            edge = page["data"][0 if backwards else -1].get("id")
            return urlencode(
                query | {"before_id" if backwards else after: edge, "limit": max(limit, PAGE_SIZE)}
            )

        def mend(page: dict[str, Any]) -> None:
            items = page["data"]
            if 0 < limit < len(items):
                page["has_more"] = True
                page["data"] = items = items[-limit:] if backwards else items[:limit]
            page["first_id"], page["last_id"] = (items[0]["id"], items[-1]["id"]) if items else (None, None)
            if mend_item:
                for item in items:
                    mend_item(request, item)

        refs = [Ref(kind, id) for name, id in pairs if name in _CURSORS]
        return Plan(
            body=b"", reader=RelayReader, refs=refs, listing=Listing(kind, "data", mend, next_query, made)
        )

    return Route(method="GET", path=path, endpoint=f"{kind}.list", plan=plan, metered=False)
