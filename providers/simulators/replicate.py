"""A stand-in for Replicate, with an image model, a video model, a language model and hardware by the second."""

from decimal import Decimal
from typing import Any

from aiohttp import web

from providers.simulators.jobs import CREATED_AT, Job, JobSimulator

VIDEO_MODEL = "bria/video-erase-object"
LANGUAGE_MODEL = "meta/llama-2-13b"
_IMAGE_USD = {
    "black-forest-labs/flux-schnell": Decimal("0.003"),
    "black-forest-labs/flux-dev": Decimal("0.025"),
}
_WORDS = ["One", " toll", " each."]


class ReplicateSimulator(JobSimulator):
    provider = "replicate"
    states = {"running": "processing", "succeeded": "succeeded", "failed": "failed", "canceled": "canceled"}

    def endpoints(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/predictions", self.submit),
            web.post("/v1/{place:models|deployments}/{owner}/{name}/predictions", self.submit),
            web.get("/v1/predictions", self.predictions),
            web.get("/v1/predictions/{id}", self.get),
            web.post("/v1/predictions/{id}/cancel", self.cancel),
            web.get("/streams/{id}", self.stream),
            web.get("/v1/models/{owner}/{name}/versions/{id}", self.version),
            web.post("/v1/files", self.upload),
            web.get("/v1/files", self.uploads),
            web.route("*", "/v1/files/{id}", self.file),
        ]

    def price(self, job: Job) -> Decimal:
        if job.model in _IMAGE_USD:
            return _IMAGE_USD[job.model] * job.request.get("num_outputs", 1)
        if job.model == VIDEO_MODEL:
            return Decimal("0.05") * job.request.get("duration", self.seconds)
        if job.model == LANGUAGE_MODEL:
            return 40 * Decimal("0.0000001") + len(_WORDS) * Decimal("0.0000005")
        return Decimal("2.5") * Decimal("0.001")

    def shown(self, job: Job) -> dict[str, Any]:
        url = f"{self.url}/v1/predictions/{job.id}"
        output: Any = None
        metrics: dict[str, Any] = {} if job.state in ("running", "aborted") else {"predict_time": 2.5}
        if job.state == "succeeded" and job.model == VIDEO_MODEL:
            [output] = self.media_urls(job, extension="mp4")
            metrics["video_output_duration_seconds"] = job.request.get("duration", self.seconds)
        elif job.state == "succeeded" and job.model == LANGUAGE_MODEL:
            output = _WORDS
            metrics |= {"token_input_count": 40, "token_output_count": len(_WORDS)}
        elif job.state == "succeeded":
            output = self.media_urls(job, job.request.get("num_outputs", 1))
            metrics["image_output_count"] = len(output)
        return {
            "id": job.id,
            "model": job.model,
            "version": "hidden",
            "status": self.word(job),
            "input": job.request,
            "output": output,
            "logs": "",
            "error": "The model ran out of memory." if job.state == "failed" else None,
            "metrics": metrics,
            "created_at": CREATED_AT,
            "urls": {"get": url, "cancel": f"{url}/cancel", "stream": f"{self.url}/streams/{job.id}"},
        }

    async def submit(self, request: web.Request) -> web.Response:
        body, path = await request.json(), request.match_info
        model = f"{path['owner']}/{path['name']}" if path else body["version"].partition(":")[0]
        job = self.accept(model, body["input"])
        if request.headers.get("prefer", "").startswith("wait") and not job.polls_left:
            self.end(job, job.ending)
            return web.json_response(self.shown(job), status=201)
        return web.json_response(self.shown(job) | {"status": "starting"}, status=201)

    async def get(self, request: web.Request) -> web.Response:
        return web.json_response(self.shown(self.poll(request.match_info["id"])))

    async def cancel(self, request: web.Request) -> web.Response:
        job = self.find(request.match_info["id"])
        self.end(job, "canceled")
        return web.json_response(self.shown(job))

    async def predictions(self, request: web.Request) -> web.Response:
        results = [self.shown(job) for job in self.jobs.values()]
        return web.json_response({"previous": None, "next": None, "results": results})

    async def stream(self, request: web.Request) -> web.Response:
        job = self.find(request.match_info["id"])
        job.polls_left = 0
        events = [*(("output", word) for word in _WORDS), ("done", "{}")]
        text = "".join(f"event: {name}\nid: {n}\ndata: {data}\n\n" for n, (name, data) in enumerate(events))
        return web.Response(text=text, content_type="text/event-stream")

    async def version(self, request: web.Request) -> web.Response:
        version = {"created_at": CREATED_AT, "cog_version": "0.9.0", "openapi_schema": {}}
        return web.json_response({"id": request.match_info["id"], **version})

    async def upload(self, request: web.Request) -> web.Response:
        file = self.keep_file(
            name="upload",
            content_type="application/octet-stream",
            size=len(await request.read()),
            etag="",
            checksums={},
            metadata={},
            expires_at=None,
        )
        file["urls"] = {"get": f"https://api.replicate.com/v1/files/{file['id']}"}
        return web.json_response(file, status=201)

    async def uploads(self, request: web.Request) -> web.Response:
        return web.json_response({"previous": None, "next": None, "results": list(self.files.values())})
