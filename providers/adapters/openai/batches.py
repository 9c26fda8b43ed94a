"""The Batch API. A batch names no model and no size: those are in its input file, and its usage in its output."""

from functools import partial
from typing import Any
from urllib.parse import quote

from msgspec import Raw, Struct, json, structs

from providers.adapters import batches
from providers.adapters.base import BadRequest, Plan, Request, Route
from providers.adapters.bodies import read_object
from providers.adapters.counts import ABSENT
from providers.adapters.jobs import Action, Fetch, Handle, JobKind, JobUse, Observation, Result, State
from providers.adapters.media import by_id, job_route
from providers.adapters.observers import Reply, whole
from providers.adapters.openai.chat import read_chat
from providers.adapters.openai.embeddings import read_embeddings
from providers.adapters.openai.images import read_images
from providers.adapters.openai.responses import read_response
from providers.adapters.openai.usage import OPENAI, read_usage
from providers.adapters.replies import Read, decode, decoder_for, error_name, text
from providers.upstreams import Target
from providers.usage import Reading, Ref

KIND = "batch"

_STATES = {
    **dict.fromkeys(("validating", "in_progress", "finalizing", "cancelling"), State.RUNNING),
    "completed": State.SUCCEEDED,
    "failed": State.FAILED,
    "cancelled": State.CANCELED,
    "expired": State.EXPIRED,
}
_READERS = {
    "/v1/chat/completions": read_chat,
    "/v1/responses": read_response,
    "/v1/embeddings": read_embeddings,
    "/v1/images/generations": read_images,
    "/v1/images/edits": read_images,
}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


class BatchRequest(Struct):
    input_file_id: str
    endpoint: str


class Counts(Struct):
    completed: int | None = None


class Errors(Struct):
    data: list[Any] | None = None


class Batch(Struct):
    status: str
    model: Any = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    request_counts: Counts | None = None
    errors: Errors | None = None
    usage: Raw = ABSENT

    @property
    def completed(self) -> int:
        return max(0, (self.request_counts and self.request_counts.completed) or 0)


class Answer(Struct, gc=False):
    status_code: int = 200
    body: Raw = ABSENT


class ResultLine(Struct, gc=False):
    custom_id: Any = None
    response: Answer | None = None
    error: Any = None


_REQUEST = json.Decoder(BatchRequest)
_BATCH = decoder_for(Batch)
_RESULT = decoder_for(ResultLine)


def _plan_submit(request: Request, fields: dict[str, str], target: Target) -> Plan:
    asked, _ = read_object(request.body, _REQUEST)
    if asked.endpoint not in _READERS:
        raise BadRequest(f"That `endpoint` cannot be metered in a batch. Use one of: {', '.join(_READERS)}.")
    handle, file = Handle(kind=KIND, facts={"endpoint": asked.endpoint}), Ref("file", asked.input_file_id)
    job = JobUse(Action.SUBMIT, handle, whole(by_id("id", _read)), lines_in=file)
    return Plan(body=request.body, reader=partial(job.observe, handle), refs=[file], job=job)


def _read(handle: Handle, reply: Reply) -> Observation | None:
    if not reply.ok or (batch := decode(reply.body, _BATCH)) is None:
        return None
    seen = _observed(batch)
    seen.reading.created = _files_of(reply.json)
    if seen.state.ended and batch.output_file_id:
        read_line = partial(_read_result, partial(_READERS[handle.facts["endpoint"]], OPENAI))
        seen.state = State.RUNNING
        seen.then = _content(batch.output_file_id, read_line, partial(_after_output, batch))
    elif seen.state.ended and not batch.completed:
        seen.never_ran, seen.billed_lines = True, 0
    return seen


def _files_of(batch: dict[str, Any]) -> list[Ref]:
    return [Ref("file", id) for name in ("output_file_id", "error_file_id") if (id := text(batch.get(name)))]


def _observed(batch: Batch, **more: Any) -> Observation:
    errors = (batch.errors and batch.errors.data) or []
    state, error = _STATES.get(batch.status, State.UNKNOWN), error_name(errors[0]) if errors else ""
    return Observation(state=state, raw_state=batch.status[:100], error=error, **more)


def _content(file_id: str, *how: Any) -> Fetch:
    path = f"/v1/files/{quote(file_id, safe='')}/content"
    return Fetch(Request("GET", path), partial(batches.Results, *how))


def _after_output(batch: Batch, output: batches.Results) -> Observation | None:
    if output.reply.status == 404:
        return _from_totals(batch)
    if not output.reply.ok:
        return None
    ended = _observed(batch, billed_lines=batch.completed)
    if batch.error_file_id and output.read_lines < batch.completed:
        # The lines that failed are free. Whichever are left have the results that we could not read.
        then = _content(batch.error_file_id, _read_failure, lambda errors: ended)
        return Observation(state=State.RUNNING, raw_state=ended.raw_state, then=then)
    return ended


def _from_totals(batch: Batch) -> Observation | None:
    """The results have expired. The totals are spread over the lines, as a price may depend on a line's size."""
    read_usage(OPENAI, batch.usage, totals := Reading(), writes=False)
    if not totals.usage or not 0 < (lines := batch.completed) <= 10**6:
        return None
    total = totals.usage[0]
    shares = {name: divmod(getattr(total, name), lines) for name in _COUNTS}
    each = structs.replace(total, units={}, **{name: share for name, (share, _) in shares.items()})
    last = structs.replace(each, **{name: share + rest for name, (share, rest) in shares.items()})
    usual, odd = (Result("", Reading(model=text(batch.model), usage=[usage])) for usage in (each, last))
    seen = _observed(batch, billed_lines=lines, results=[usual] * (lines - 1) + [odd])
    seen.error = "The results were gone, so the batch's totals were priced."
    return seen


def _read_result(read: Read, text_of_line: bytes) -> Result:
    line = decode(text_of_line, _RESULT)
    if line is None or not (line.response or line.error):
        return batches.unreadable()
    if line.response is None or not 200 <= line.response.status_code < 300:
        return Result(text(line.custom_id), None)
    return batches.billed(text(line.custom_id), bytes(line.response.body), read)


def _read_failure(text_of_line: bytes) -> Result | None:
    line = decode(text_of_line, _RESULT)
    return Result(text(line.custom_id), None) if line else None


JOB = JobKind(lambda handle: Fetch(Request("GET", f"/v1/batches/{handle.id}"), whole(_read)), slow=True)
ROUTES = [
    Route(
        method="POST", path="/v1/batches", endpoint="batches", plan=_plan_submit, pricing="tokens, by line"
    ),
    batches.paged_list("/v1/batches", KIND, "after", made=_files_of),
    job_route("GET", "/v1/batches/{id}", KIND, _read),
    job_route("POST", "/v1/batches/{id}/cancel", KIND, _read),  # finished lines stay readable
]
