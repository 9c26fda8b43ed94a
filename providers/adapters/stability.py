"""Stability AI. A success has a flat price, and most routes answer with the media itself."""

import base64
import secrets
from functools import partial

from msgspec import json, structs

from providers import units
from providers.adapters import media
from providers.adapters.base import BadRequest, Plan, Request, Route
from providers.adapters.bodies import Form
from providers.adapters.images import ImageMaker, Order
from providers.adapters.jobs import Fetch, Handle, JobKind, Observation, State
from providers.adapters.measures import ONE
from providers.adapters.observers import Reply, whole
from providers.adapters.replies import text
from providers.upstreams import Target
from providers.usage import Demand, Usage

GENERATION = "generation"

_IMAGE, _AUDIO = "/v2beta/stable-image", "/v2beta/audio"
_GENERATORS = {"ultra": "stable-image-ultra", "core": "stable-image-core"}
_AT_ONCE = {
    "generate": ("ultra", "core", "sd3"),
    "edit": ("erase", "inpaint", "outpaint", "remove-background", "search-and-recolor", "search-and-replace"),
    "control": ("sketch", "structure", "style", "style-transfer"),
    "upscale": ("conservative", "fast"),
}
_LATER = ("upscale/creative", "edit/replace-background-and-relight")
_AUDIO_TASKS = ("text-to-audio", "audio-to-audio", "inpaint")
_RATIOS = ("1:1", "16:9", "9:16", "21:9", "9:21", "3:2", "2:3", "5:4", "4:5")


def _demand(request: Request) -> Demand:
    *_, group, name = request.path.split("/")
    if request.path.startswith(_AUDIO):
        model, unit = group, units.REQUESTS
    elif name == "sd3":
        model, unit = Form(request).get("model") or "sd3.5-large", units.IMAGES
        if not model.startswith("sd3") or len(model) > 200:
            raise BadRequest("`model` must be one of the sd3 models, such as sd3.5-large.")
    else:
        model, unit = _GENERATORS.get(name, name), units.IMAGES
    return Demand(model=model, output_limit=0, units={unit: ONE}, max_units={unit: ONE})


def _handle(demand: Demand) -> Handle:
    return Handle(kind=GENERATION, model=demand.model, asked=Usage(units=demand.units))


def _read_media(handle: Handle, reply: Reply) -> Observation | None:
    if reply.status != 200 or not reply.body:
        return None
    if reply.headers.get("content-type", "").startswith(("image/", "audio/", "video/")):
        reason = reply.headers.get("finish-reason", "")
    elif reply.json.keys() & {"image", "audio", "result", "finish_reason"}:
        reason = text(reply.json.get("finish_reason"))
    else:
        return None
    seen = media.observed(handle, State.SUCCEEDED, reason, usage=handle.asked)
    seen.reading.usage_from_request = True
    if reason == "CONTENT_FILTERED":
        seen.reading.notes.append("the provider's content filter blurred the result")
    return seen


def _read(handle: Handle, reply: Reply) -> Observation | None:
    status = reply.status
    if status == 202:
        word = text(reply.json.get("status")) or "in-progress"
        return media.observed(handle, State.RUNNING if word == "in-progress" else State.UNKNOWN, word)
    if status == 404 and reply.json:
        return media.observed(handle, State.EXPIRED, "HTTP 404")
    if status in (400, 403, 413, 422, 500) and reply.json.get("errors"):
        return media.observed(handle, State.FAILED, f"HTTP {status}", error=reply.json.get("name"))
    return _read_media(handle, reply)


def _poll(handle: Handle) -> Fetch:
    audio = handle.model.startswith("stable-audio")
    path = f"{_AUDIO if audio else '/v2beta'}/results/{handle.id}"
    return Fetch(Request("GET", path, headers={"accept": "audio/*" if audio else "*/*"}), whole(_read))


def _call(request: Request, fields: dict[str, str], target: Target) -> Plan:
    demand = _demand(request)
    return Plan(body=request.body, reader=partial(whole(_read_media), _handle(demand)), demands=[demand])


def _read_finished(handle: Handle, reply: Reply) -> Observation | None:
    """Media that came at once, as a job. It has no id, so the request's stands in."""
    if not (seen := _read_media(handle, reply)):
        return media.by_id("id")(handle, reply)
    named = media.identified(handle, reply.headers.get("x-request-id"))
    return media.acknowledged(named or structs.replace(handle, id=f"unnamed-{secrets.token_hex(12)}"), seen)


def _submit(request: Request, fields: dict[str, str], target: Target) -> Plan:
    demand = _demand(request)
    return media.submit_plan(request, _handle(demand), demand, _read_finished, [])


def _route(path: str, *, later: bool) -> Route:
    endpoint = path.removeprefix(f"{_IMAGE}/").removeprefix("/v2beta/")
    plan = _submit if later else _call
    return Route(method="POST", path=path, endpoint=endpoint, plan=plan, pricing="a flat price for a success")


class Stability(ImageMaker):
    name = "stability"
    base_url = "https://api.stability.ai"
    credential_variable = "STABILITY_API_KEY"
    shown_headers = ImageMaker.shown_headers | {"finish-reason", "seed"}
    jobs = {GENERATION: JobKind(_poll)}
    routes = [
        *(_route(f"{_IMAGE}/{group}/{name}", later=False) for group in _AT_ONCE for name in _AT_ONCE[group]),
        *(_route(f"{_IMAGE}/{name}", later=True) for name in _LATER),
        *(_route(f"{_AUDIO}/stable-audio-2/{task}", later=False) for task in _AUDIO_TASKS),
        *(_route(f"{_AUDIO}/stable-audio/{task}", later=True) for task in _AUDIO_TASKS),
        *(
            media.job_route("GET", f"{path}/{{id}}", GENERATION, _read)
            for path in ("/v2beta/results", f"{_AUDIO}/results", f"{_IMAGE}/upscale/creative/result")
        ),
    ]

    def forwards(self, parameter: str) -> bool:
        return False  # it takes none, and one could only contradict the form

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return json.encode({"id": "", "name": code, "errors": [message]})

    def image_request(self, order: Order) -> Request:
        order.refuse_several()
        fields = {"prompt": order.prompt, "aspect_ratio": order.nearest(_RATIOS), **order.extra}
        generator = order.model.removeprefix("stable-image-")
        if generator.startswith("sd3"):
            generator, fields["model"] = "sd3", "" if order.model == "sd3" else order.model
        if not all(name.isidentifier() for name in fields):
            raise BadRequest("A field's name is not one that Stability takes. Use letters, digits and `_`.")
        boundary = secrets.token_hex(16)
        parts = [
            f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'
            for name, value in fields.items()
            if value not in ("", None)
        ]
        headers = {"accept": "application/json", "content-type": f"multipart/form-data; boundary={boundary}"}
        body = "".join([*parts, f"--{boundary}--\r\n"]).encode()
        return Request("POST", f"{_IMAGE}/generate/{generator}", headers=headers, body=body)

    def image_route(self, request: Request) -> tuple[Route, dict[str, str]]:
        route, fields = super().image_route(request)
        return structs.replace(route, plan=_submit), fields

    def images(self, reply: Reply) -> list[str]:
        if image := text(reply.json.get("image")):
            kind = {"/9j/": "jpeg", "UklG": "webp"}.get(image[:4], "png")
            return [f"data:image/{kind};base64,{image}"]
        kind = reply.headers.get("content-type", "")
        return (
            [f"data:{kind};base64,{base64.b64encode(reply.body).decode()}"]
            if kind.startswith("image/")
            else []
        )
