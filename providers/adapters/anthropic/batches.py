"""Message batches. The lines are in the submit's body, and only the results have usage."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec import Raw, Struct, json

from providers.adapters import batches
from providers.adapters.anthropic.replies import read_message
from providers.adapters.anthropic.requests import plan_message
from providers.adapters.base import BadRequest, Plan, Request, Route
from providers.adapters.bodies import read_object
from providers.adapters.counts import ABSENT
from providers.adapters.jobs import Action, Fetch, Handle, JobKind, JobUse, Line, Observation, Result, State
from providers.adapters.media import by_id, erase_route, job_route, with_fields
from providers.adapters.observers import Reply, whole
from providers.adapters.replies import decode, decoder_for, free, text
from providers.upstreams import Target

KIND = "batch"
PATH = "/v1/messages/batches"
MAX_LINES = 100_000

_HEADERS = {"anthropic-version": "2023-06-01"}


class BatchRequest(Struct):
    requests: list[Raw]


class BatchLine(Struct, gc=False):
    custom_id: str
    params: Raw


class Counts(Struct):
    succeeded: int = 0
    canceled: int = 0
    expired: int = 0


class Batch(Struct):
    processing_status: str
    request_counts: Counts | None = None


class Ending(Struct, gc=False):
    type: Any = None
    message: Raw = ABSENT


class ResultLine(Struct, gc=False):
    result: Ending
    custom_id: Any = None


_REQUEST = json.Decoder(BatchRequest)
_LINE = json.Decoder(BatchLine)
_BATCH = decoder_for(Batch)
_RESULT = decoder_for(ResultLine)


def _plan_submit(request: Request, fields: dict[str, str], target: Target) -> Plan:
    handle, observe = Handle(kind=KIND), whole(by_id("id", _read), partial(_rewrite, request))
    job = JobUse(Action.SUBMIT, handle, observe, lines=partial(_lines, request.body))
    return Plan(body=request.body, reader=partial(observe, handle), job=job)


def _lines(body: bytes) -> Iterator[Line]:
    requests = read_object(body, _REQUEST)[0].requests
    if len(requests) > MAX_LINES:
        raise BadRequest(f"A batch may hold {MAX_LINES:,} requests. Split it.")
    for number, raw in enumerate(requests, 1):
        with batches.at_line(number):
            asked, _ = read_object(bytes(raw), _LINE)
            plan = plan_message(bytes(asked.params))
        yield Line(number, asked.custom_id, plan.demands, plan.refs)


def _read(handle: Handle, reply: Reply) -> Observation | None:
    if not reply.ok or (batch := decode(reply.body, _BATCH)) is None:
        return None
    status = batch.processing_status
    seen = Observation(state=State.RUNNING, raw_state=status[:100])
    if status == "ended":
        # The address is built from the id, so that `results_url` cannot lead our credential elsewhere.
        observe = partial(batches.Results, _read_result, partial(_ending, batch.request_counts or Counts()))
        seen.then = Fetch(Request("GET", f"{PATH}/{handle.id}/results", headers=_HEADERS), observe)
    elif status not in ("in_progress", "canceling"):
        seen.state = State.UNKNOWN
    return seen


def _ending(counts: Counts, results: batches.Results) -> Observation | None:
    """Each line has its own ending. The batch has theirs only if none of them succeeded."""
    if not results.reply.ok:
        return None
    state = State.SUCCEEDED
    if not (counts.succeeded or results.read_lines) and (counts.canceled or counts.expired):
        state = State.CANCELED if counts.canceled else State.EXPIRED
    return Observation(state=state, raw_state="ended", billed_lines=counts.succeeded)


def _read_result(text_of_line: bytes) -> Result:
    if (line := decode(text_of_line, _RESULT)) is None:
        return batches.unreadable()
    if line.result.type in ("errored", "canceled", "expired"):
        return Result(text(line.custom_id), None)
    return batches.billed(text(line.custom_id), bytes(line.result.message), read_message)


def _point_at_us(request: Request, batch: dict[str, Any]) -> None:
    """The SDK follows `results_url` with the caller's key."""
    if batch.get("results_url"):
        batch["results_url"] = f"{request.public_url}{PATH}/{text(batch.get('id'))}/results"


def _rewrite(request: Request, reply: Reply) -> bytes:
    _point_at_us(request, batch := dict(reply.json))
    return with_fields(reply, {"results_url": url}) if (url := batch.get("results_url")) else reply.body


def _poll(handle: Handle) -> Fetch:
    return Fetch(Request("GET", f"{PATH}/{handle.id}", headers=_HEADERS), whole(_read))


JOB = JobKind(_poll, slow=True)
ROUTES = [
    Route(method="POST", path=PATH, endpoint="batches", plan=_plan_submit, pricing="tokens, by line"),
    batches.paged_list(PATH, KIND, "after_id", mend_item=_point_at_us),
    job_route("GET", PATH + "/{id}", KIND, _read, rewrite=_rewrite),
    job_route("POST", PATH + "/{id}/cancel", KIND, _read, rewrite=_rewrite),  # finished lines stay readable
    free("GET", PATH + "/{id}/results", "batches.results", owned=KIND),
    erase_route(PATH + "/{id}", KIND),
]
