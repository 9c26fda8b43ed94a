"""A stand-in for Black Forest Labs, which says what a job costs in its own credits."""

from decimal import Decimal
from typing import Any

from aiohttp import web

from providers.simulators.jobs import Job, JobSimulator

_CREDITS = {"flux-dev": 2.5, "flux-pro-1.1": 4, "flux-2-pro": 4.5}


class BlackForestLabsSimulator(JobSimulator):
    provider = "black_forest_labs"
    key_header = "x-key"
    key_scheme = ""
    states = {"running": "Pending", "succeeded": "Ready", "failed": "Error", "expired": "Task not found"}

    def endpoints(self) -> list[web.RouteDef]:
        return [web.get("/v1/get_result", self.result), web.post("/v1/{model}", self.submit)]

    def price(self, job: Job) -> Decimal:
        return Decimal(str(_CREDITS.get(job.model, 5))) / 100

    async def submit(self, request: web.Request) -> web.Response:
        job = self.accept(request.match_info["model"], await request.json())
        reply = {"id": job.id, "cost": float(self.price(job) * 100)}
        if not job.request.get("webhook_url"):
            reply["polling_url"] = f"{self.url}/v1/get_result?id={job.id}"
        return web.json_response(reply)

    async def result(self, request: web.Request) -> web.Response:
        job = self.poll(request.query["id"])
        reply: dict[str, Any] = {"id": job.id, "status": self.word(job), "result": None}
        if job.state == "succeeded":
            reply |= {"result": {"sample": self.media_urls(job)[0]}, "cost": float(job.usd * 100)}
        return web.json_response(reply, status={"failed": 503, "expired": 404}.get(job.state, 200))
