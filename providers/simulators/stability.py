"""A stand-in for Stability AI: some routes answer with the image, others with an id."""

import base64
import re
import uuid
from decimal import Decimal

from aiohttp import web

from providers.simulators.base import Billed
from providers.simulators.jobs import PNG, Job, JobSimulator, not_found

_CREDITS = {
    "ultra": "8",
    "core": "3",
    "sd3.5-large": "6.5",
    "sd3.5-medium": "3.5",
    "outpaint": "4",
    "replace-background-and-relight": "8",
    "style-transfer": "8",
    "fast": "2",
    "conservative": "40",
    "creative": "60",
    "text-to-audio": "26",
}


def _usd(model: str) -> Decimal:
    return Decimal(_CREDITS.get(model, "5")) / 100


def _media(request: web.Request) -> web.Response:
    headers = {"x-request-id": uuid.uuid4().hex}
    if request.headers.get("accept") == "application/json":
        image = {"image": base64.b64encode(PNG).decode(), "finish_reason": "SUCCESS", "seed": 1}
        return web.json_response(image, headers=headers)
    headers |= {"finish-reason": "SUCCESS", "seed": "1"}
    return web.Response(body=PNG, content_type="image/png", headers=headers)


class StabilitySimulator(JobSimulator):
    provider = "stability"
    states = {"running": "in-progress", "succeeded": "", "failed": "", "expired": ""}

    def endpoints(self) -> list[web.RouteDef]:
        return [
            web.post("/v2beta/stable-image/upscale/{model:creative}", self.submit),
            web.post("/v2beta/stable-image/edit/{model:replace-background-and-relight}", self.submit),
            web.post("/v2beta/audio/stable-audio/{model}", self.submit),
            web.post("/v2beta/stable-image/{group}/{model}", self.generate),
            web.get("/v2beta/results/{id}", self.result),
            web.get("/v2beta/audio/results/{id}", self.result),
        ]

    def price(self, job: Job) -> Decimal:
        return _usd(job.model)

    async def generate(self, request: web.Request) -> web.Response:
        model = request.match_info["model"]
        if model == "sd3":
            named = re.search(rb'name="model"\r\n(?:.+\r\n)*\r\n(.+)\r\n', await request.read())
            model = named[1].decode() if named else "sd3.5-large"
        if self.ending == "failed":
            return web.json_response({"name": "content_moderation", "errors": ["Flagged."]}, status=403)
        reply = _media(request)
        self.bill.append(Billed(reply.headers["x-request-id"], model, _usd(model)))
        return reply

    async def submit(self, request: web.Request) -> web.Response:
        return web.json_response({"id": self.accept(request.match_info["model"], {}).id})

    async def result(self, request: web.Request) -> web.Response:
        job = self.poll(request.match_info["id"])
        match job.state:
            case "succeeded":
                return _media(request)
            case "failed":
                return web.json_response({"name": "bad_request", "errors": ["No subject found."]}, status=400)
            case "expired":
                raise not_found()
        return web.json_response({"id": job.id, "status": self.word(job)}, status=202)
