"""A stand-in for Runway, which forgets a task as soon as it is deleted."""

from decimal import Decimal
from typing import Any

from aiohttp import web

from providers.simulators.jobs import CREATED_AT, Job, JobSimulator

_CREDITS_PER_IMAGE = {"gen4_image": 5, "gen4_image_turbo": 2}
_CREDITS_PER_SECOND = {"gen4_turbo": 5, "gen4.5": 12}


class RunwaySimulator(JobSimulator):
    provider = "runwayml"
    states = {"running": "RUNNING", "succeeded": "SUCCEEDED", "failed": "FAILED", "canceled": "CANCELLED"}

    def routes(self) -> list[web.RouteDef]:
        async def store(request: web.Request) -> web.Response:
            return web.Response(status=204)

        return [web.post("/bucket", store), *super().routes()]

    def endpoints(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/uploads", self.upload),
            web.post("/v1/{task}", self.submit),
            web.get("/v1/tasks/{id}", self.get),
            web.delete("/v1/tasks/{id}", self.delete),
        ]

    def price(self, job: Job) -> Decimal:
        seconds = job.request.get("duration", self.seconds)
        credits = _CREDITS_PER_IMAGE.get(job.model) or _CREDITS_PER_SECOND.get(job.model, 10) * seconds
        return Decimal(credits) / 100

    async def submit(self, request: web.Request) -> web.Response:
        if "x-runway-version" not in request.headers:
            return web.json_response({"error": "The X-Runway-Version header is missing."}, status=400)
        body = await request.json()
        job = self.accept(body["model"], body)
        return web.json_response({"id": job.id, "estimatedCost": {"credits": int(self.price(job) * 100)}})

    async def get(self, request: web.Request) -> web.Response:
        job = self.poll(request.match_info["id"])
        task: dict[str, Any] = {"id": job.id, "createdAt": CREATED_AT, "status": self.word(job)}
        if job.state in ("succeeded", "failed", "canceled"):
            task["cost"] = {"credits": int(job.usd * 100)}
        if job.state == "succeeded":
            task["output"] = self.media_urls(
                job, extension="png" if job.model in _CREDITS_PER_IMAGE else "mp4"
            )
        if job.state == "failed":
            task |= {"failure": "An unexpected error occurred.", "failureCode": "INTERNAL"}
        return web.json_response(task)

    async def delete(self, request: web.Request) -> web.Response:
        job = self.find(request.match_info["id"])
        self.end(job, "succeeded")  # a task that has begun is not refunded
        del self.jobs[job.id]
        return web.Response(status=204)

    async def upload(self, request: web.Request) -> web.Response:
        uri = f"runway://upload/{self.keep_file()['id']}"
        return web.json_response({"runwayUri": uri, "uploadUrl": f"{self.url}/bucket", "fields": {}})
