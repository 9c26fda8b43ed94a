"""Responses with `background`, which go on after their request, and may be streamed meanwhile."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec import Struct

from providers.adapters.base import Plan, Request, Route
from providers.adapters.jobs import Action, Fetch, Handle, JobKind, JobUse, Observation, State
from providers.adapters.media import identified
from providers.adapters.observers import Reply, garbled
from providers.adapters.openai.responses import (
    ResponseStream,
    adjust_tool_fees,
    read_response,
    search_context,
    size_response,
)
from providers.adapters.openai.routes import localise
from providers.adapters.openai.usage import OPENAI
from providers.adapters.replies import RelayReader, Replies, decode, decoder_for, text
from providers.adapters.streams import Verdict
from providers.upstreams import Target
from providers.usage import Reading, Ref

KIND = "response"

_STATES = {
    "queued": State.RUNNING,
    "in_progress": State.RUNNING,
    "completed": State.SUCCEEDED,
    "incomplete": State.SUCCEEDED,  # cut short by its output limit, and billed
    "failed": State.FAILED,
    "cancelled": State.CANCELED,
}


class Head(Struct, gc=False):
    id: Any = None
    status: Any = None


class Event(Struct, gc=False):
    response: Head | None = None


_HEAD = decoder_for(Head)
_EVENT = decoder_for(Event)


class Watcher:
    """Reads a response as any other is read, and notes the job's id and state beside that."""

    def __init__(
        self, handle: Handle, status: int, headers: Mapping[str, str], *, stream: bool = False
    ) -> None:
        self._handle, self._reply = handle, Reply(status, headers, b"")
        self._reader = Replies(self._read, partial(_Stream, self), stream)(status, headers)
        self.reading = self._reader.reading
        self.observation = Observation(state=State.GARBLED, reading=self.reading)

    def feed(self, chunk: bytes) -> bytes:
        return self._reader.feed(chunk)

    def finish(self) -> bytes:
        rest, seen, facts = self._reader.finish(), self.observation, self._handle.facts
        if seen.state is State.GARBLED and not seen.handle:
            self.observation = garbled(Reply(self._reply.status, self._reply.headers, rest))
        # A stream can name an ending in an event that holds no usage. The next poll has both.
        elif seen.state.ended and not self.reading.complete:
            seen.state = State.RUNNING
        named = {Ref("container", id) for id in facts.get("containers", "").split()}
        adjust_tool_fees(facts.get("search_context"), named, self.reading)
        return rest

    def note(self, head: Head | None) -> None:
        if head and self._reply.ok:
            seen = self.observation
            if not self._handle.id:
                seen.handle = seen.handle or identified(self._handle, head.id)
            if status := text(head.status):
                seen.state, seen.raw_state = _STATES.get(status, State.UNKNOWN), status[:100]

    def _read(self, body: bytes, reading: Reading) -> None:
        read_response(OPENAI, body, reading)
        self.note(decode(body, _HEAD))


class _Stream(ResponseStream):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__(OPENAI)
        self._watcher, self._unmeasured_bytes = watcher, 0

    def feed(self, chunk: bytes) -> bytes:
        ready = super().feed(chunk)
        self._unmeasured_bytes += len(chunk)
        if self._unmeasured_bytes > self._gauge.WINDOW_BYTES:
            self._watcher.observation.output_seen, self._unmeasured_bytes = self._gauge.tokens(), 0
        return ready

    def event(self, data: bytes) -> Verdict:
        if event := decode(data, _EVENT):
            self._watcher.note(event.response)
        return super().event(data)


def _plan_submit(request: Request, fields: dict[str, str], target: Target) -> Plan:
    asked, plan = size_response(OPENAI, request.body)
    localise(plan, target)
    if asked.background:
        containers = " ".join(ref.id for ref in plan.refs if ref.kind == "container")
        facts = {"search_context": search_context(asked.tools or []), "containers": containers}
        handle = Handle(kind=KIND, facts={name: value for name, value in facts.items() if value})
        plan.job = JobUse(Action.SUBMIT, handle, partial(Watcher, stream=bool(asked.stream)))
        plan.reader = partial(plan.job.observe, handle)
    return plan


def _about(method: str, path: str, endpoint: str, action: Action) -> Route:
    """A response that is no job has no usage left to read, and is only relayed."""

    def plan(request: Request, fields: dict[str, str], target: Target) -> Plan:
        handle = Handle(kind=KIND, id=fields["id"])
        return Plan(body=b"", reader=RelayReader, refs=[handle.ref], job=JobUse(action, handle, Watcher))

    return Route(
        method=method, path=f"/v1/responses/{{id}}{path}", endpoint=endpoint, plan=plan, metered=False
    )


JOB = JobKind(lambda handle: Fetch(Request("GET", f"/v1/responses/{handle.id}"), Watcher))
_ROUTES = [
    Route(
        method="POST",
        path="/v1/responses",
        endpoint="responses",
        plan=_plan_submit,
        pricing="tokens and tool fees",
    ),
    _about("GET", "", "responses.get", Action.POLL),
    _about("POST", "/cancel", "responses.cancel", Action.CANCEL),
    _about("DELETE", "", "responses.delete", Action.ERASE),
]


def with_background(routes: list[Route]) -> list[Route]:
    """The routes, with those for responses replaced by ones that also serve jobs."""
    return list({(route.method, route.path): route for route in routes + _ROUTES}.values())
