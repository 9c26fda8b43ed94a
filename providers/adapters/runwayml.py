"""Runway, which reports the final cost of a task however it ends, until the task is deleted."""

import re
from decimal import Decimal
from typing import Any

from msgspec import Struct, json, structs

from providers import units
from providers.adapters import measures, media
from providers.adapters.base import Plan, Request, Route
from providers.adapters.bodies import Name
from providers.adapters.counts import amount
from providers.adapters.images import ImageMaker, Order, post
from providers.adapters.jobs import Action, Handle, Observation, State
from providers.adapters.observers import Reply
from providers.adapters.replies import text
from providers.upstreams import Target
from providers.usage import Ref

TASK, UPLOAD = "task", "upload"

_CREDIT_USD = Decimal("0.01")
_STATES = {
    **dict.fromkeys(("PENDING", "THROTTLED", "RUNNING"), State.RUNNING),
    "SUCCEEDED": State.SUCCEEDED,
    "FAILED": State.FAILED,
    "CANCELLED": State.CANCELED,
}
# Avatars, recipes, routers and workflows are left out: they run on things that the whole account shares.
_TASKS = (
    *("text_to_image", "image_upscale"),
    *("text_to_video", "image_to_video", "video_to_video", "video_upscale", "video_to_hdr"),
    *("character_performance", "video_to_audio", "sound_effect"),
    *("text_to_speech", "speech_to_speech", "voice_dubbing", "voice_isolation"),
)


class _Body(Struct, rename="camel"):
    model: Name
    draft_task_id: Name | None = None


_BODY = json.Decoder(_Body)


def _read(handle: Handle, reply: Reply) -> Observation | None:
    if reply.status == 404 and reply.json:
        return media.observed(
            handle, State.CANCELED if "deleted" in handle.facts else State.EXPIRED, "HTTP 404"
        )
    task = reply.json
    if not reply.ok or not (status := text(task.get("status"))):
        return None
    state = _STATES.get(status, State.UNKNOWN)
    credits = amount(media.member(task.get("cost"), "credits")) if state.ended else None
    urls = measures.media_urls(task.get("output"))
    usage = measures.delivered(handle.asked, urls, {}) if state is State.SUCCEEDED else None
    usd = credits and credits * _CREDIT_USD
    return media.observed(handle, state, status, usage=usage, usd=usd, error=task.get("failureCode"))


def _read_delete(handle: Handle, reply: Reply) -> Observation:
    """The next poll may still learn the cost, so the task is not over yet."""
    seen = media.observed(handle, State.RUNNING, "deleted")
    seen.handle = structs.replace(handle, facts={"deleted": "by the tenant"})
    return seen


def _resolution(inputs: dict[str, Any]) -> str:
    """Most models take their size as a `ratio` in pixels, and their prices go by its shorter side."""
    size = re.fullmatch(r"(\d{3,4}):(\d{3,4})", text(inputs.get("ratio")))
    side = min(int(size[1]), int(size[2])) if size else 0
    return "4k" if side >= 2160 else f"{side}p" if side else ""


def _submit(request: Request, fields: dict[str, str], target: Target) -> Plan:
    body, inputs = media.read_request(request, _BODY)
    inputs.setdefault(units.RESOLUTION, _resolution(inputs))
    demand = measures.demand(body.model, inputs)
    demand.cost_reported = True
    refs = [
        Ref(UPLOAD, uri) for uri in media.strings_in(inputs) if uri.strip().lower().startswith("runway:/")
    ]
    if body.draft_task_id:
        refs.append(Ref(TASK, body.draft_task_id))
    handle = Handle(kind=TASK, model=body.model, asked=measures.asked(inputs))
    return media.submit_plan(request, handle, demand, media.by_id("id"), refs)


class Runway(ImageMaker):
    name = "runwayml"
    base_url = "https://api.dev.runwayml.com"
    credential_variable = "RUNWAYML_API_SECRET"
    balance_errors = re.compile(rb'"error": ?"You do not have enough credits')
    jobs = {TASK: media.polled_at("/v1/tasks/{id}", _read)}
    delivery_domains = ("cloudfront.net",)
    routes = [
        *(
            Route(method="POST", path=f"/v1/{task}", endpoint=task, plan=_submit, pricing="the reported cost")
            for task in _TASKS
        ),
        media.job_route("GET", "/v1/tasks/{id}", TASK, _read),
        media.job_route("DELETE", "/v1/tasks/{id}", TASK, _read_delete, Action.CANCEL),
        media.upload_route("/v1/uploads", UPLOAD, lambda upload: [upload.get("runwayUri")], 2**20),
    ]

    def authorization(self, credential: str) -> dict[str, str]:
        # Always the version that this adapter can read, whichever the caller names.
        return super().authorization(credential) | {"x-runway-version": "2024-11-06"}

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return json.encode({"error": message, "code": code})

    def image_request(self, order: Order) -> Request:
        width, height = order.size or (1024, 1024)
        inputs: dict[str, Any] = {"promptText": order.prompt, "ratio": f"{width}:{height}"}
        if order.n > 1:
            inputs["outputCount"] = order.n
        return post("/v1/text_to_image", inputs | order.extra | {"model": order.model})

    def images(self, reply: Reply) -> list[str]:
        return measures.media_urls(reply.json.get("output"))
