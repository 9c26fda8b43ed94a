"""The responses API."""

from collections import Counter
from decimal import Decimal
from functools import partial
from typing import Any

from msgspec import Raw, Struct, json

from providers import units
from providers.adapters.base import BadRequest, Plan, Request
from providers.adapters.bodies import Limit, read_object
from providers.adapters.counts import ABSENT, Count, Counts, CountsDecoder, flag, units_of
from providers.adapters.openai.images import image_usage
from providers.adapters.openai.requests import DEFAULT_IMAGE_TOOL_MODEL, Generation, size
from providers.adapters.openai.usage import Dialect, Tokens, read_usage
from providers.adapters.prompts import Part, Prompt, Tool, distinct, guard_ids, ids_in
from providers.adapters.replies import (
    RelayReader,
    Replies,
    amend,
    created,
    decode,
    decoder_for,
    error_name,
    identify,
)
from providers.adapters.streams import EventReader, Verdict, fall_back_on_seen, text_under, tokens_in
from providers.usage import Reading, Ref

_OUTPUT = text_under("text", "arguments", "refusal")
_ENDINGS = {"response.completed", "response.incomplete", "response.failed", "response.done"}


class Stored(Struct, gc=False):
    id: str
    variables: Any = None


class ResponseRequest(Generation):
    input: str | list[Part] | None = None
    instructions: str | list[Part] | None = None
    max_output_tokens: Limit | None = None
    max_tool_calls: Limit | None = None
    background: bool | None = None
    background_options: Any = None
    previous_response_id: str | None = None
    conversation: str | Stored | None = None
    prompt: Stored | None = None


class Action(Struct, gc=False):
    type: Any = None


class Item(Struct, gc=False):
    type: str | None = None
    id: Any = None
    status: Any = None
    role: Any = None
    call_id: Any = None
    encrypted_content: Raw = ABSENT
    content: Raw = ABSENT
    container_id: Any = None
    action: Action | str | None = None


class Response(Struct, gc=False):
    id: Any = None
    model: Any = None
    service_tier: Any = None
    status: Any = None
    store: Any = None
    error: Any = None
    output: Raw = ABSENT
    tools: Raw = ABSENT
    usage: Raw = ABSENT
    tool_usage: Raw = ABSENT


class Event(Struct, gc=False):
    type: str = ""
    response: Response | None = None
    code: Any = None
    error: Any = None


class Searches(Counts):
    num_requests: Count = None


class ToolUsage(Counts):
    web_search: Searches | None = None
    image_gen: Tokens | None = None


_REQUEST = json.Decoder(ResponseRequest)
_RESPONSE = decoder_for(Response)
_EVENT = decoder_for(Event)
_ITEMS = decoder_for(list[Item])
_TOOLS = decoder_for(list[Tool])
_decode_tool_usage = CountsDecoder(ToolUsage, "tool_usage")


def plan_response(dialect: Dialect, request: Request, deployment: str = "") -> Plan:
    asked, plan = size_response(dialect, request.body, deployment)
    if asked.background:
        raise BadRequest("`background` is not served on this route. Send the request without it.")
    return plan


def plan_token_count(dialect: Dialect, request: Request, deployment: str = "") -> Plan:
    _, plan = size_response(dialect, request.body, "any")  # a count needs no model
    return Plan(body=request.body, reader=RelayReader, refs=plan.refs)


def size_response(dialect: Dialect, body: bytes, deployment: str = "") -> tuple[ResponseRequest, Plan]:
    asked, _ = read_object(body, _REQUEST)
    items = [item for given in (asked.input, asked.instructions) if isinstance(given, list) for item in given]
    demands, refs = size(
        asked, deployment, Prompt(body, items), asked.max_output_tokens, asked.max_tool_calls
    )
    refs += [Ref("item", str(item.id)) for item in items if item.id and _is_looked_up(item, item.content)]
    if asked.previous_response_id:
        refs.append(Ref("response", asked.previous_response_id))
    if conversation := asked.conversation:
        refs.append(Ref("conversation", conversation if isinstance(conversation, str) else conversation.id))
    if asked.prompt:
        refs += [Ref("prompt", asked.prompt.id), *ids_in(asked.prompt.variables)]
    if isinstance(asked.background_options, dict) and (id := asked.background_options.get("continuation_id")):
        refs.append(Ref("response", str(id)))
    if asked.tools:
        guard_ids(body, b'"container', b'_ids"')

    replies = Replies(partial(read_response, dialect), partial(ResponseStream, dialect), bool(asked.stream))
    plan = Plan(body=body, reader=replies, demands=demands, refs=distinct(refs))
    if asked.tools or refs:
        _amend_tool_fees(plan, asked.tools or [])
    return asked, plan


def _is_looked_up(item: Part | Item, has_content: object) -> bool:
    """Whether the provider fetches an input item by its id, as opposed to reading it from the request."""
    inline = item.call_id or has_content or item.encrypted_content != ABSENT
    return item.type == "item_reference" or not inline


def _amend_tool_fees(plan: Plan, tools: list[Tool]) -> None:
    context, named = search_context(tools), {ref for ref in plan.refs if ref.kind == "container"}
    if context or named:
        amend(plan, partial(adjust_tool_fees, context, named))


def search_context(tools: list[Tool]) -> str | None:
    return next((tool.search_context_size for tool in tools if tool.search_context_size), None)


def adjust_tool_fees(context: str | None, named: set[Ref], reading: Reading) -> None:
    """Apply what only the request shows: the size of its searches, and the containers that it names."""
    for usage in reading.usage[:1]:
        if context and units.WEB_SEARCHES in usage.units:
            usage.modifiers[units.SEARCH_CONTEXT] = context
        # A container that the request names was paid for when it started.
        started = usage.units.pop(units.CODE_SESSIONS, 0) - len(named.intersection(reading.created))
        usage.units |= units_of({units.CODE_SESSIONS: max(0, int(started))})


def read_response(dialect: Dialect, body: bytes, reading: Reading) -> None:
    if response := decode(body, _RESPONSE):
        _read(dialect, response, reading, ended=response.status not in ("queued", "in_progress"))
    if not reading.usage:
        fall_back_on_seen(reading, tokens_in(bytes(response.output) if response else body, _OUTPUT))


def _read(dialect: Dialect, response: Response, reading: Reading, *, ended: bool) -> None:
    identify(reading, response.id, response.model, response.service_tier if ended else None)
    stored = response.store is not False
    if stored:
        created(reading, "response", response.id)
    if not ended:
        return
    reading.complete = True
    if response.error or response.status == "failed":
        reading.error = error_name(response.error)
    items = decode(response.output, _ITEMS) or []
    reading.content_seen |= bool(items)
    ids = [item.id for item in items if stored or _is_looked_up(item, len(item.content) > len(ABSENT))]
    containers = [item.container_id for item in items if item.container_id]
    known = dict.fromkeys(reading.created)
    for kind, found in (("item", ids), ("container", containers)):
        known |= {Ref(kind, id): None for id in found if id and isinstance(id, str)}
    reading.created = list(known)
    read_usage(dialect, response.usage, reading)
    if reading.usage:
        _add_tool_fees(dialect, response, items, reading)


def _add_tool_fees(dialect: Dialect, response: Response, items: list[Item], reading: Reading) -> None:
    calls = Counter(item.type for item in items if item.status != "failed" and not _only_browses(item))
    reported = _decode_tool_usage(response.tool_usage, reading) or ToolUsage()
    searches = reported.web_search.num_requests if reported.web_search else None
    fees = {
        units.WEB_SEARCHES: calls["web_search_call"] if searches is None else searches,
        units.FILE_SEARCHES: calls["file_search_call"],
        units.CODE_SESSIONS: sum(ref.kind == "container" for ref in reading.created),
    }
    reading.usage[0].units |= units_of(fees)
    if reported.image_gen and (painted := image_usage(dialect, reported.image_gen, reading)):
        models = [t.model for t in decode(response.tools, _TOOLS) or () if t.type == "image_generation"]
        painted.model = next(filter(None, models), DEFAULT_IMAGE_TOOL_MODEL)
        painted.units |= {units.IMAGES: Decimal(max(1, calls["image_generation_call"]))}
        reading.usage.append(painted)
    elif calls["image_generation_call"] and reading.reported_usd is None:
        flag(reading, "output.image_generation_call")


def _only_browses(item: Item) -> bool:
    """Opening a page, or finding text in one, is not a search."""
    kind = item.action.type if isinstance(item.action, Action) else None
    return item.type == "web_search_call" and kind not in (None, "search")


class ResponseStream(EventReader):
    marks = (b'"response"', b'"error"', b'_call.completed"')
    output = text_under("delta")

    def __init__(self, dialect: Dialect) -> None:
        super().__init__()
        self._dialect = dialect

    def event(self, data: bytes) -> Verdict:
        if (event := decode(data, _EVENT)) is None:
            return Verdict.RELAY
        if event.response:
            _read(self._dialect, event.response, self.reading, ended=event.type in _ENDINGS)
        elif event.type == "error" or (event.error and not event.type):
            self.reading.error = error_name(event.error or {"code": event.code})
            return Verdict.CLOSE
        # A tool that ran was billed, though the model may have written nothing yet.
        self.reading.content_seen |= event.type.endswith("_call.completed")
        return Verdict.CLOSE if event.type in _ENDINGS else Verdict.RELAY
