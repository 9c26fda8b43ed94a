"""Replicate: predictions, priced from their `metrics`, and the files that they take as input."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct, json, structs

from providers import units
from providers.adapters import measures, media
from providers.adapters.base import BadRequest, Plan, Request, Route
from providers.adapters.bodies import Name
from providers.adapters.images import ImageMaker, Order, post
from providers.adapters.jobs import Action, Handle, JobUse, Observation, State
from providers.adapters.measures import positive
from providers.adapters.media import member
from providers.adapters.observers import Reply
from providers.adapters.prompts import tokens_for
from providers.adapters.replies import RelayReader, free, text
from providers.upstreams import Target
from providers.usage import Ref, Usage

PREDICTION, FILE = "prediction", "file"

_STATES = {
    "starting": State.RUNNING,
    "processing": State.RUNNING,
    "succeeded": State.SUCCEEDED,
    "failed": State.FAILED,
    "canceled": State.CANCELED,
    "aborted": State.CANCELED,
}
_METRICS = {
    units.COMPUTE_SECONDS: ("predict_time",),
    units.IMAGES: ("image_output_count", "image_count"),
    units.PIXELS: ("image_output_pixel_count",),
    units.VIDEOS: ("video_output_count",),
    units.OUTPUT_SECONDS: ("video_output_duration_seconds", "audio_output_duration_seconds"),
    units.CHARACTERS: ("character_input_count",),
}
_MEGAPIXELS = {
    units.PIXELS: "image_output_megapixel_count",
    units.INPUT_PIXELS: "image_input_megapixel_count",
}
_OUTPUT_LIMITS = ("max_tokens", "max_new_tokens", "max_completion_tokens", "max_output_tokens")
_RATIOS = ("1:1", "16:9", "9:16", "3:2", "2:3", "4:3", "3:4")
_DEPLOYMENT = "deployments/"
_PRICING = "images, pixels, seconds, characters or tokens in `metrics`"


class _Body(Struct):
    version: Name | None = None
    input: dict[str, Any] = {}


_BODY = json.Decoder(_Body)


def _read(handle: Handle, reply: Reply) -> Observation | None:
    prediction = reply.json
    if not reply.ok or not (status := text(prediction.get("status"))):
        return None
    state = _STATES.get(status, State.UNKNOWN)
    deployed = handle.model.startswith(_DEPLOYMENT)
    ran = positive(member(prediction.get("metrics"), "predict_time"))
    usage = None
    if state is State.SUCCEEDED:
        usage = _usage(handle, prediction)
    elif ran and (status == "canceled" or (state is State.FAILED and deployed)):
        usage = Usage(units={units.COMPUTE_SECONDS: ran})
    # A version's hash decides what runs, whichever model the request put before it.
    model = text(prediction.get("model"))
    model = "" if deployed or model.startswith("replicate-internal/") else model
    code = re.search(r"\bE\d{3,4}\b", text(prediction.get("error")))
    seen = media.observed(handle, state, status, usage=usage, model=model, error=code and code[0])
    seen.never_ran = status == "aborted"
    return seen


def _usage(handle: Handle, prediction: dict[str, Any]) -> Usage:
    metrics = prediction.get("metrics")

    def metric(*names: str) -> Any:
        return next(filter(None, (positive(member(metrics, name)) for name in names)), None)

    reported = {unit: metric(*names) for unit, names in _METRICS.items()}
    for unit, name in _MEGAPIXELS.items():
        if megapixels := metric(name):
            reported[unit] = megapixels * 10**6
    usage = measures.delivered(handle.asked, measures.media_urls(prediction.get("output")), reported)
    usage.input_tokens = int(metric("token_input_count", "input_token_count") or 0)
    usage.output_tokens = int(metric("token_output_count", "output_token_count") or 0)
    if resolution := text(member(metrics, "resolution_target")):
        usage.modifiers[units.RESOLUTION] = resolution[:20]
    return usage


def _read_submit(handle: Handle, reply: Reply) -> Observation | None:
    if not reply.ok or not (named := media.identified(handle, reply.json.get("id"))):
        return None
    if stream := text(member(reply.json.get("urls"), "stream")):
        named = structs.replace(named, urls={f"/v1/predictions/{named.id}/stream": stream})
    return media.acknowledged(named, _read(named, reply))


def _our_urls(request: Request, prediction: dict[str, Any]) -> Any:
    url, urls = f"{request.public_url}/v1/predictions/{prediction.get('id')}", prediction.get("urls")
    ours = {"get": url, "cancel": f"{url}/cancel", "stream": f"{url}/stream"}
    return {name: ours.get(name, theirs) for name, theirs in urls.items()} if isinstance(urls, dict) else urls


def _rewrite(request: Request, reply: Reply) -> bytes:
    return media.with_fields(reply, {"urls": _our_urls(request, reply.json)})


def _next_query(page: dict[str, Any]) -> str:
    return media.query_of(page.get("next"))


def _mend_cursors(request: Request, page: dict[str, Any]) -> None:
    for name in ("next", "previous"):
        if query := media.query_of(page.get(name)):
            page[name] = f"{request.public_url}{request.path}?{query}"


def _mend_predictions(request: Request, page: dict[str, Any]) -> None:
    _mend_cursors(request, page)
    for prediction in page["results"]:
        prediction["urls"] = _our_urls(request, prediction)


def _files_in(inputs: dict[str, Any], target: Target) -> list[Ref]:
    """A model is given an upload by its API URL, which Replicate opens with our account's rights."""
    host = re.escape(urlsplit(target.base_url or Replicate.base_url).netloc)
    pattern = re.compile(rf"(?:api\.replicate\.com|{host})\S{{0,200}}?/files/+([^\s/?#,\"']*)", re.I)
    return [Ref(FILE, id) for string in media.strings_in(inputs) for id in pattern.findall(unquote(string))]


def _submit(request: Request, fields: dict[str, str], target: Target) -> Plan:
    body, _ = media.read_request(request, _BODY)
    if fields:
        model = request.path.removeprefix("/v1/").removeprefix("models/").removesuffix("/predictions")
    elif body.version:
        model = body.version.partition(":")[0]
    else:
        raise BadRequest("The body names no model. Set `version`.")
    demand = measures.demand(model, body.input)
    demand.input_tokens = tokens_for(sum(len(string.encode()) for string in media.strings_in(body.input)))
    limits = [int(limit) for name in _OUTPUT_LIMITS if (limit := positive(body.input.get(name)))]
    demand.output_limit = max(limits, default=0 if "text" in body.input else None)  # `text` is to be spoken
    handle = Handle(kind=PREDICTION, model=model, asked=measures.asked(body.input))
    refs = _files_in(body.input, target)
    return media.submit_plan(request, handle, demand, _read_submit, refs, partial(_rewrite, request))


class _Events(RelayReader):
    """A prediction's output as it is made. It holds no usage, so the poller still has to ask."""

    def __init__(self, handle: Handle, status: int, headers: Mapping[str, str]) -> None:
        super().__init__()
        self.observation = Observation(state=State.GARBLED, reading=self.reading)

    def feed(self, chunk: bytes) -> bytes:
        return chunk


def _stream(request: Request, fields: dict[str, str], target: Target) -> Plan:
    handle = Handle(kind=PREDICTION, id=fields["id"])
    job = JobUse(Action.POLL, handle, _Events)
    return Plan(body=b"", reader=partial(_Events, handle), refs=[handle.ref], job=job)


def _file_ids(file: dict[str, Any]) -> list[Any]:
    return [file.get("id"), text(member(file.get("urls"), "get")).rpartition("/")[2]]


class Replicate(ImageMaker):
    name = "replicate"
    base_url = "https://api.replicate.com"
    credential_variable = "REPLICATE_API_TOKEN"
    request_headers = ImageMaker.request_headers | {"prefer", "cancel-after", "last-event-id"}
    jobs = {PREDICTION: media.polled_at("/v1/predictions/{id}", _read)}
    job_domains = ("replicate.com", "replicate.net")
    delivery_domains = ("replicate.delivery",)
    routes = [
        *(
            Route(
                method="POST",
                path=f"/v1{place}/predictions",
                endpoint="predictions",
                plan=_submit,
                pricing=_PRICING,
            )
            for place in ("", "/models/{owner}/{name}", "/deployments/{owner}/{name}")
        ),
        media.list_route("/v1/predictions", PREDICTION, "results", _next_query, _mend_predictions),
        media.job_route("GET", "/v1/predictions/{id}", PREDICTION, _read, rewrite=_rewrite),
        media.job_route("POST", "/v1/predictions/{id}/cancel", PREDICTION, _read, rewrite=_rewrite),
        Route(
            method="GET", path="/v1/predictions/{id}/stream", endpoint=PREDICTION, plan=_stream, metered=False
        ),
        media.upload_route("/v1/files", FILE, _file_ids, 100 * 2**20),
        media.list_route("/v1/files", FILE, "results", _next_query, _mend_cursors),
        free("GET", "/v1/files/{id}", FILE, owned=FILE),
        free("DELETE", "/v1/files/{id}", FILE, owned=FILE),
        # The SDK reads a version's schema before it runs one.
        free("GET", "/v1/models/{owner}/{name}/versions/{version}", "versions"),
    ]

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return json.encode({"title": code, "detail": message, "status": status})

    def image_request(self, order: Order) -> Request:
        inputs: dict[str, Any] = {"prompt": order.prompt}
        if order.n > 1:
            inputs["num_outputs"] = order.n
        # Official models take a ratio; the community's, which are run by version, take a size.
        if ":" in order.model or "/" not in order.model:
            if order.size:
                inputs["width"], inputs["height"] = order.size
            return post("/v1/predictions", {"version": order.model, "input": inputs | order.extra})
        if order.size:
            inputs["aspect_ratio"] = order.nearest(_RATIOS)
        return post(f"/v1/models/{order.model}/predictions", {"input": inputs | order.extra})

    def images(self, reply: Reply) -> list[str]:
        return measures.media_urls(reply.json.get("output"))
