"""fal's queue. A job's status says only that it is over: its result says how, and what is billed."""

import re
from decimal import Decimal
from functools import partial
from typing import Any

from msgspec import Struct, json

from providers import units
from providers.adapters import measures, media
from providers.adapters.base import BadRequest, Plan, Request, Route
from providers.adapters.images import ImageMaker, Order, post
from providers.adapters.jobs import Action, Fetch, Handle, JobKind, Observation, State
from providers.adapters.measures import positive
from providers.adapters.media import member
from providers.adapters.observers import Reply, whole
from providers.adapters.replies import free, text
from providers.upstreams import Target
from providers.usage import Usage

REQUEST = "request"

_UNITS_HEADER = "x-fal-billable-units"
_QUEUED = ("IN_QUEUE", "IN_PROGRESS")
_DEAREST_RESOLUTION = 8  # as a multiple of a model's cheapest


class _Body(Struct):
    """The body is the model's own input."""


_BODY = json.Decoder(_Body)


def _path(model: str, request_id: object) -> str:
    """Requests belong to the app, whichever of its endpoints they were sent to."""
    segments = model.split("/")
    app = segments[: 3 if segments[0] in ("workflows", "comfy") else 2]
    return f"/{'/'.join(app)}/requests/{request_id}"


def _read_status(handle: Handle, reply: Reply) -> Observation | None:
    if reply.status == 404 and reply.json:
        return media.observed(handle, State.EXPIRED, "HTTP 404")
    if not reply.ok or not (status := text(reply.json.get("status"))):
        return None
    if status != "COMPLETED":
        return media.observed(handle, State.RUNNING if status in _QUEUED else State.UNKNOWN, status)
    error = text(reply.json.get("error_type")) or ("error" if reply.json.get("error") else "")
    seen = media.observed(handle, State.RUNNING, status)
    seen.then = Fetch(Request("GET", _path(handle.model, handle.id)), whole(partial(_read_result, error)))
    return seen


def _read_result(error: str, handle: Handle, reply: Reply) -> Observation | None:
    """The result of a completed request: the model's own reply, whatever its status."""
    if reply.ok and not error:
        return _read_success(handle, reply)
    error = error or text(reply.json.get("error_type")) or reply.headers.get("x-fal-error-type", "")
    if not error:
        if reply.status == 404:
            return media.observed(handle, State.EXPIRED, "HTTP 404")
        if reply.status in (408, 429, 502, 503, 504) or not reply.json:
            return _unclear(handle, reply)
    state = State.CANCELED if error == "client_cancelled" or reply.status == 499 else State.FAILED
    billed = positive(reply.headers.get(_UNITS_HEADER)) if reply.status < 500 else None
    usage = Usage(units={units.BILLABLE_UNITS: billed}) if billed else None
    return media.observed(handle, state, f"HTTP {reply.status}", usage=usage, error=error)


def _unclear(handle: Handle, reply: Reply) -> Observation | None:
    """An error that may be fal's own or the model's. One model's refusal must not pause everyone's polls."""
    if reply.status >= 500 or "retry-after" in reply.headers:
        return None
    return media.observed(handle, State.RUNNING, "COMPLETED", error=f"HTTP {reply.status} for the result")


def _read_success(handle: Handle, reply: Reply) -> Observation | None:
    result, billed = reply.json, positive(reply.headers.get(_UNITS_HEADER))
    if reply.status == 202 or result.get("status") in _QUEUED or not (result or billed):
        return None
    images, videos = _files(result, "image"), _files(result, "video")
    sizes = [] if videos else [measures.size(image) for image in images]
    reported = {
        units.BILLABLE_UNITS: billed,
        units.IMAGES: None if videos else Decimal(len(images)),
        units.PIXELS: sum(map(measures.pixels, sizes), Decimal(0)) if all(sizes) else None,
        units.VIDEOS: Decimal(len(videos)),
        units.OUTPUT_SECONDS: _seconds(handle.asked or Usage(), result, billed if videos else None),
    }
    urls = [text(member(file, "url")) for file in videos or images]
    usage = measures.delivered(handle.asked, urls, reported)
    if videos:
        usage.units.pop(units.IMAGES, None)
    elif sizes and sizes[0]:
        usage.modifiers[units.SIZE] = sizes[0]
    return media.observed(handle, State.SUCCEEDED, "COMPLETED", usage=usage)


def _files(result: dict[str, Any], name: str) -> list[Any]:
    files = result.get(f"{name}s")
    return files if isinstance(files, list) else [result[name]] if result.get(name) else []


def _seconds(asked: Usage, result: dict[str, Any], billed: Decimal | None) -> Decimal | None:
    """The length delivered: as the result states it, else as the billable units imply."""
    lengths = [
        positive(member(file, "duration")) for file in _files(result, "video") or _files(result, "audio")
    ]
    if stated := sum(filter(None, lengths), Decimal(0)) or positive(result.get("duration")):
        return stated
    if not billed or billed < 2:  # then the unit is a whole video, or a million tokens
        return None
    # A dearer resolution may show as more units, and the price table counts that already.
    plausible = billed <= asked.units.get(units.OUTPUT_SECONDS, 0) * _DEAREST_RESOLUTION
    return None if units.RESOLUTION in asked.modifiers and plausible else billed


def _rewrite(request: Request, reply: Reply) -> bytes:
    url = request.public_url + _path(request.path[1:], reply.json.get("request_id"))
    urls = {"response_url": url, "status_url": f"{url}/status", "cancel_url": f"{url}/cancel"}
    return media.with_fields(reply, urls)


def _submit(request: Request, fields: dict[str, str], target: Target) -> Plan:
    model = fields["model"]
    if "/" not in model or "requests" in model.split("/") or len(model) > 200:
        raise BadRequest("The path must be a model's id, such as /fal-ai/flux/dev.")
    _, inputs = media.read_request(request, _BODY)
    handle = Handle(kind=REQUEST, model=model, asked=measures.asked(inputs))
    demand = measures.demand(model, inputs)
    return media.submit_plan(
        request, handle, demand, media.by_id("request_id"), [], partial(_rewrite, request)
    )


def _poll(handle: Handle) -> Fetch:
    return Fetch(Request("GET", f"{_path(handle.model, handle.id)}/status"), whole(_read_status))


class Fal(ImageMaker):
    name = "fal_ai"
    base_url = "https://queue.fal.run"
    credential_variable = "FAL_KEY"
    # Not x-fal-store-io, which shortens the life of the result that we read the units from.
    request_headers = ImageMaker.request_headers | {
        "x-fal-object-lifecycle-preference",
        "x-fal-queue-priority",
        "x-fal-request-timeout",
        "x-fal-runner-hint",
    }
    shown_headers = ImageMaker.shown_headers | {"x-fal-request-id", "x-fal-error-type", _UNITS_HEADER}
    balance_errors = re.compile(rb'"detail": ?"User is locked')
    jobs = {REQUEST: JobKind(_poll)}
    delivery_domains = ("fal.media",)
    routes = [
        Route(
            method="POST",
            path="/{model:path}",
            endpoint="queue",
            plan=_submit,
            pricing="billable units, else images or seconds",
        ),
        *(
            route
            for app in ("/{owner}/{app}", "/workflows/{owner}/{app}", "/comfy/{owner}/{app}")
            for route in (
                media.job_route(
                    "GET", app + "/requests/{id}/status", REQUEST, _read_status, Action.POLL, _rewrite
                ),
                media.job_route("GET", app + "/requests/{id}", REQUEST, _read_success),
                free("PUT", app + "/requests/{id}/cancel", REQUEST, owned=REQUEST),
            )
        ),
    ]

    def authorization(self, credential: str) -> dict[str, str]:
        return {"authorization": f"Key {credential}"}

    def forwards(self, parameter: str) -> bool:
        return parameter in ("fal_webhook", "logs")

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return json.encode({"detail": message, "error_type": code})

    def image_request(self, order: Order) -> Request:
        inputs: dict[str, Any] = {"prompt": order.prompt, "num_images": order.n}
        if order.size:
            inputs["image_size"] = {"width": order.size[0], "height": order.size[1]}
        return post(f"/{order.model}", inputs | order.extra)

    def images(self, reply: Reply) -> list[str]:
        return measures.media_urls([member(image, "url") for image in _files(reply.json, "image")])
