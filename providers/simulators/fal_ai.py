"""A stand-in for fal's queue, with an image model and a video model."""

from decimal import Decimal
from typing import Any

from aiohttp import web

from providers.simulators.jobs import Job, JobSimulator, not_found

IMAGE_MODEL = "fal-ai/flux/dev"
VIDEO_MODEL = "bria/bria_video_eraser/erase/keypoints"
_UNIT_USD = {IMAGE_MODEL: Decimal("0.025"), VIDEO_MODEL: Decimal("0.14")}
_ERRORS = {
    "failed": (500, {"error": "The runner crashed.", "error_type": "runner_server_error"}),
    "canceled": (499, {"error": "Cancelled.", "error_type": "client_cancelled"}),
}


class FalSimulator(JobSimulator):
    provider = "fal_ai"
    key_scheme = "Key "
    states = {"running": "IN_PROGRESS", "expired": ""} | dict.fromkeys(["succeeded", *_ERRORS], "COMPLETED")

    def endpoints(self) -> list[web.RouteDef]:
        return [
            web.get("/{owner}/{app}/requests/{id}/status", self.status),
            web.get("/{owner}/{app}/requests/{id}", self.result),
            web.put("/{owner}/{app}/requests/{id}/cancel", self.cancel),
            web.post("/{model:.+}", self.submit),
        ]

    def units(self, job: Job) -> int:
        if job.model == VIDEO_MODEL:
            return int(job.request.get("duration", self.seconds))
        return job.request.get("num_images", 1)

    def price(self, job: Job) -> Decimal:
        return _UNIT_USD.get(job.model, Decimal("0.01")) * self.units(job)

    def shown(self, job: Job) -> dict[str, Any]:
        url = "/".join([self.url, *job.model.split("/")[:2], "requests", job.id])
        urls = {"response_url": url, "status_url": f"{url}/status", "cancel_url": f"{url}/cancel"}
        return {"request_id": job.id, "status": self.word(job), "logs": None, **urls}

    async def submit(self, request: web.Request) -> web.Response:
        job = self.accept(request.match_info["model"], await request.json())
        return web.json_response(self.shown(job) | {"status": "IN_QUEUE", "queue_position": 0})

    async def status(self, request: web.Request) -> web.Response:
        job = self.poll(request.match_info["id"])
        if job.state == "expired":
            raise not_found()
        error = _ERRORS[job.state][1] if job.state in _ERRORS else {}
        return web.json_response(self.shown(job) | error, status=202 if job.state == "running" else 200)

    async def result(self, request: web.Request) -> web.Response:
        job = self.find(request.match_info["id"])
        if job.state in _ERRORS:
            status, error = _ERRORS[job.state]
            return web.json_response({"detail": error["error"], **error}, status=status)
        if job.state != "succeeded":
            return web.json_response({"detail": "Request is still in progress"}, status=400)
        output: dict[str, Any]
        if job.model == VIDEO_MODEL:
            output = {"video": {"url": self.media_urls(job, extension="mp4")[0]}}
        else:
            urls = self.media_urls(job, self.units(job))
            output = {"images": [{"url": url, "width": 1024, "height": 1024} for url in urls]}
        return web.json_response(output, headers={"x-fal-billable-units": str(self.units(job))})

    async def cancel(self, request: web.Request) -> web.Response:
        job = self.find(request.match_info["id"])
        if job.state != "running":
            return web.json_response({"status": "ALREADY_COMPLETED"}, status=400)
        self.end(job, "canceled")
        return web.json_response({"status": "CANCELLATION_REQUESTED"}, status=202)
