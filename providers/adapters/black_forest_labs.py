"""Black Forest Labs, which reports a job's cost and keeps the job on one of its several clusters."""

import re
from decimal import Decimal
from functools import partial
from typing import Any
from urllib.parse import parse_qs, quote

from msgspec import Struct, json, structs

from providers.adapters import measures, media
from providers.adapters.base import BadRequest, Plan, Request, Route
from providers.adapters.bodies import Name
from providers.adapters.counts import amount
from providers.adapters.images import ImageMaker, Order, post
from providers.adapters.jobs import Action, Fetch, Handle, JobKind, Observation, State
from providers.adapters.observers import Reply, whole
from providers.adapters.replies import text
from providers.upstreams import Target
from providers.usage import Ref

TASK = "task"

_RESULT = "/v1/get_result"
_CREDIT_USD = Decimal("0.01")
_STATES = {
    **dict.fromkeys(("Pending", "Reasoning", "Generating"), State.RUNNING),
    "Ready": State.SUCCEEDED,
    **dict.fromkeys(
        ("Error", "Failed", "Request Moderated", "Content Moderated", "No Card Generated"), State.FAILED
    ),
    "Task not found": State.EXPIRED,
}
_RATIOS = ("1:1", "16:9", "9:16", "21:9", "9:21", "3:2", "2:3", "4:3", "3:4", "7:4", "4:7")


class _Body(Struct):
    finetune_id: Name | None = None


_BODY = json.Decoder(_Body)


def _read(handle: Handle, reply: Reply) -> Observation | None:
    status = text(reply.json.get("status"))
    state = _STATES.get(status, State.UNKNOWN)
    # A job that failed may come as a 503, and one that is gone as a 404.
    if not status or not (reply.ok or state in (State.FAILED, State.EXPIRED)):
        return None
    credits, usage = amount(reply.json.get("cost")) if state.ended else None, None
    # With a webhook there is no polling URL, so "not found" may only mean that we asked another cluster.
    if credits is None and (state is State.SUCCEEDED or (state is State.EXPIRED and not handle.urls)):
        credits = amount(handle.facts.get("credits"))
    if state is State.SUCCEEDED and (samples := _samples(reply)):
        usage = measures.delivered(handle.asked, samples, {})
    return media.observed(handle, state, status, usage=usage, usd=credits and credits * _CREDIT_USD)


def _samples(reply: Reply) -> list[str]:
    return measures.media_urls(media.member(reply.json.get("result"), "sample"))


def _read_submit(handle: Handle, reply: Reply) -> Observation | None:
    if not reply.ok or not (named := media.identified(handle, reply.json.get("id"))):
        return None
    url, credits = text(reply.json.get("polling_url")), amount(reply.json.get("cost"))
    facts = {} if credits is None else {"credits": str(credits)}
    return media.acknowledged(structs.replace(named, urls={_RESULT: url} if url else {}, facts=facts))


def _rewrite(request: Request, reply: Reply) -> bytes:
    url = f"{request.public_url}{_RESULT}?id={quote(text(reply.json.get('id')))}"
    return media.with_fields(reply, {"polling_url": url})


def _submit(request: Request, fields: dict[str, str], target: Target) -> Plan:
    body, inputs = media.read_request(request, _BODY)
    model = f"flux{fields['variant']}"[:200]
    demand = measures.demand(model, inputs)
    demand.cost_reported = True
    handle = Handle(kind=TASK, model=model, asked=measures.asked(inputs))
    refs = [Ref("finetune", body.finetune_id)] if body.finetune_id else []
    return media.submit_plan(request, handle, demand, _read_submit, refs, partial(_rewrite, request))


def _result(request: Request, fields: dict[str, str], target: Target) -> Plan:
    ids = parse_qs(request.query, keep_blank_values=True).get("id", [])
    if len(ids) != 1 or ";" in request.query:
        raise BadRequest("Name one task, as `?id=...`.")
    return media.job_plan(Action.POLL, Handle(kind=TASK, id=ids[0]), _read)


def _poll(handle: Handle) -> Fetch:
    return Fetch(Request("GET", _RESULT, f"id={quote(handle.id)}"), whole(_read))


class BlackForestLabs(ImageMaker):
    name = "black_forest_labs"
    base_url = "https://api.bfl.ai"
    credential_variable = "BFL_API_KEY"
    key_header = "x-key"
    credential_errors = re.compile(rb'"detail": ?"(Not authenticated|Invalid API key)')
    jobs = {TASK: JobKind(_poll)}
    job_domains = delivery_domains = ("bfl.ai",)
    routes = [
        Route(
            method="POST",
            path="/v1/flux{variant}",
            endpoint="generate",
            plan=_submit,
            pricing="the reported cost",
        ),
        Route(method="GET", path=_RESULT, endpoint=TASK, plan=_result, metered=False),
    ]

    def forwards(self, parameter: str) -> bool:
        return parameter == "id"

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return json.encode({"detail": message, "message": message, "code": code})  # its SDK shows `message`

    def image_request(self, order: Order) -> Request:
        order.refuse_several()
        inputs: dict[str, Any] = {"prompt": order.prompt}
        if order.size and ("kontext" in order.model or "ultra" in order.model):
            inputs["aspect_ratio"] = order.nearest(_RATIOS)
        elif order.size:
            inputs["width"], inputs["height"] = order.size
        return post(f"/v1/{order.model}", inputs | order.extra)

    def images(self, reply: Reply) -> list[str]:
        return _samples(reply)
