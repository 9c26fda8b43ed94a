"""What the adapters of image, video and speech jobs share: reading a request, and putting a plan together."""

import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from msgspec import Raw, json, structs

from providers.adapters import bodies
from providers.adapters.base import BadRequest, Plan, Request, Route
from providers.adapters.jobs import (
    Action,
    Fetch,
    Handle,
    JobKind,
    JobUse,
    Line,
    Listing,
    Observation,
    State,
    Upload,
)
from providers.adapters.observers import Read, Reply, Rewrite, whole
from providers.adapters.prompts import distinct
from providers.adapters.replies import RelayReader, Replies, created, decode, decoder_for, text
from providers.upstreams import Target
from providers.usage import Demand, Reading, Ref, Usage

MAX_RECORDING_BYTES = 2**30

_ID = re.compile(r"[\w-][\w.~:@+=,-]{0,199}", re.ASCII)  # it goes into the path of our polls
_OBJECT = decoder_for(dict[str, Any])
_MEMBERS = json.Decoder(dict[str, Raw])


def read_request[T](request: Request, decoder: json.Decoder[T]) -> tuple[T, dict[str, Any]]:
    """A JSON body as the decoder's struct, and whole. An id may be at any depth, so no key may repeat."""
    fields, _ = bodies.read_object(request.body, decoder)
    bodies.refuse_repeated_keys(request.body)
    try:
        return fields, bodies.read_json(request.body, _OBJECT)
    except ArithmeticError:
        raise BadRequest("The body has a number too large to read. Correct it.") from None


def strings_in(value: Any) -> Iterator[str]:
    """Every string at any depth, except inline media."""
    pending = [value]
    while pending:
        match pending.pop():
            case str(string) if not string.startswith("data:"):
                yield string
            case list(items):
                pending += items
            case dict(members):
                pending += members.values()


def member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def with_fields(reply: Reply, fields: Mapping[str, Any]) -> bytes:
    """The body with new values for those of `fields` that it has. The rest keeps its bytes."""
    members = decode(reply.body, _MEMBERS) or {}
    changes = {name: value for name, value in fields.items() if name in members}
    return bodies.with_members(members, **changes) if changes else reply.body


def query_of(url: object) -> str:
    return text(url).partition("?")[2]


def identified(handle: Handle, job_id: object) -> Handle | None:
    return structs.replace(handle, id=job_id) if isinstance(job_id, str) and _ID.fullmatch(job_id) else None


def observed(
    handle: Handle,
    state: State,
    raw_state: str = "",
    *,
    usage: Usage | None = None,
    usd: Decimal | None = None,
    model: str = "",
    error: object = "",  # a code: a provider's message may quote the prompt
) -> Observation:
    reading = Reading(
        model=model or handle.model, usage=[usage] if usage else [], reported_usd=usd, complete=True
    )
    return Observation(state=state, raw_state=raw_state[:100], reading=reading, error=text(error)[:100])


def acknowledged(handle: Handle, seen: Observation | None = None) -> Observation:
    """The provider took the job. `seen` is what else its reply showed."""
    seen = seen or observed(handle, State.RUNNING)
    seen.handle = handle
    seen.reading.created.append(handle.ref)
    return seen


def by_id(key: str, read: Read | None = None) -> Read:
    """Read a submit's reply, which names the job under `key`, and shows its state too if `read` is given."""

    def read_submit(handle: Handle, reply: Reply) -> Observation | None:
        if not reply.ok or not (named := identified(handle, reply.json.get(key))):
            return None
        return acknowledged(named, read(named, reply) if read else None)

    return read_submit


def if_ok(read: Read) -> Read:
    """For a tenant's poll. A tenant can provoke an error reply, so none may end its job."""
    return lambda handle, reply: read(handle, reply) if reply.ok else None


def polled_at(path: str, read: Read) -> JobKind:
    return JobKind(lambda handle: Fetch(Request("GET", path.format(id=handle.id)), whole(read)))


def submit_plan(
    request: Request,
    handle: Handle,
    demand: Demand,
    read: Read,
    refs: list[Ref],
    rewrite: Rewrite | None = None,
) -> Plan:
    job = JobUse(Action.SUBMIT, handle, whole(read, rewrite))
    reader = partial(job.observe, handle)
    return Plan(body=request.body, reader=reader, demands=[demand], refs=distinct(refs), job=job)


def job_plan(action: Action, handle: Handle, read: Read, rewrite: Rewrite | None = None) -> Plan:
    job = JobUse(action, handle, whole(if_ok(read), rewrite))
    return Plan(body=b"", reader=partial(job.observe, handle), refs=[handle.ref], job=job)


def job_route(
    method: str,
    path: str,
    kind: str,
    read: Read,
    action: Action = Action.POLL,
    rewrite: Callable[[Request, Reply], bytes] | None = None,
) -> Route:
    """A free route about the caller's job `{id}`."""

    def plan(request: Request, fields: dict[str, str], target: Target) -> Plan:
        return job_plan(
            action, Handle(kind=kind, id=fields["id"]), read, rewrite and partial(rewrite, request)
        )

    return Route(method=method, path=path, endpoint=kind, plan=plan, metered=False)


def erase_route(path: str, kind: str) -> Route:
    return job_route("DELETE", path, kind, lambda handle, reply: None, Action.ERASE)


class _Unread:
    """The contents of an upload that has nothing to check."""

    is_batch, input_tokens = False, 0

    def scan(self) -> Iterator[None]:
        return iter(())

    def lines(self) -> Iterator[Line]:
        return iter(())


def upload_route(path: str, kind: str, ids: Callable[[dict[str, Any]], list[Any]], max_bytes: int) -> Route:
    """A free route that makes something for the caller to own, under each of the reply's `ids`."""

    def read(body: bytes, reading: Reading) -> None:
        for upload_id in ids(decode(body, _OBJECT) or {}):
            created(reading, kind, upload_id)
        reading.complete = bool(reading.created)

    def plan(request: Request, fields: dict[str, str], target: Target) -> Plan:
        return Plan(body=b"", reader=Replies(read))

    upload = Upload(max_bytes, lambda request, target, file: _Unread())
    return Route(method="POST", path=path, endpoint=kind, plan=plan, metered=False, upload=upload)


def list_route(
    path: str,
    kind: str,
    items: str,
    next_query: Callable[[dict[str, Any]], str | None],
    mend: Callable[[Request, dict[str, Any]], None] | None = None,
) -> Route:
    def plan(request: Request, fields: dict[str, str], target: Target) -> Plan:
        listing = Listing(kind, items, mend and partial(mend, request), next_query)
        return Plan(body=b"", reader=RelayReader, listing=listing)

    return Route(method="GET", path=path, endpoint=kind, plan=plan, metered=False)
