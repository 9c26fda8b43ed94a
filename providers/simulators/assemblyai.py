"""A stand-in for AssemblyAI. Every recording is `seconds` long, with two channels."""

from decimal import Decimal
from typing import Any

from aiohttp import web

from providers.simulators.jobs import CREATED_AT, Job, JobSimulator

_USD_PER_SECOND = {"universal-2": Decimal("0.00004167"), "universal-3-5-pro": Decimal("0.00005833")}


class AssemblyAISimulator(JobSimulator):
    provider = "assemblyai"
    key_scheme = ""
    states = {"running": "processing", "succeeded": "completed", "failed": "error"}
    seconds = 90

    def endpoints(self) -> list[web.RouteDef]:
        return [
            web.post("/v2/upload", self.upload),
            web.post("/v2/transcript", self.submit),
            web.get("/v2/transcript", self.transcripts),
            web.get("/v2/transcript/{id}", self.get),
            web.delete("/v2/transcript/{id}", self.delete),
            web.get("/v2/transcript/{id}/srt", self.subtitles),
        ]

    def price(self, job: Job) -> Decimal:
        return _USD_PER_SECOND[job.model] * self.seconds * (2 if job.request.get("multichannel") else 1)

    def shown(self, job: Job) -> dict[str, Any]:
        transcript = {**job.request, "id": job.id, "status": self.word(job)}
        if job.state == "succeeded":
            transcript |= {"text": "One toll each.", "speech_model_used": job.model}
            transcript |= {"audio_duration": self.seconds, "audio_channels": 2}
        if job.state == "failed":
            transcript["error"] = "The file does not appear to contain audio."
        return transcript

    async def upload(self, request: web.Request) -> web.Response:
        return web.json_response(
            {"upload_url": f"https://cdn.assemblyai.com/upload/{self.keep_file()['id']}"}
        )

    async def submit(self, request: web.Request) -> web.Response:
        body = await request.json()
        # The last of the list, as when the first choice does not know the language.
        job = self.accept(body.get("speech_models", ["universal-2"])[-1], body)
        return web.json_response(self.shown(job) | {"status": "queued"})

    async def get(self, request: web.Request) -> web.Response:
        return web.json_response(self.shown(self.poll(request.match_info["id"])))

    async def delete(self, request: web.Request) -> web.Response:
        job = self.jobs.pop(self.find(request.match_info["id"]).id)
        return web.json_response({"id": job.id, "status": "completed", "audio_url": "http://deleted_by_user"})

    async def subtitles(self, request: web.Request) -> web.Response:
        self.find(request.match_info["id"])
        return web.Response(text="1\n00:00:00,000 --> 00:00:01,000\nOne toll each.\n")

    async def transcripts(self, request: web.Request) -> web.Response:
        url = f"{self.url}/v2/transcript"
        items = [
            {"created": CREATED_AT, "completed": None, "error": None, "resource_url": f"{url}/{job.id}"}
            | {"id": job.id, "status": self.word(job), "audio_url": job.request["audio_url"]}
            for job in reversed(self.jobs.values())
        ]
        details = {"limit": 10, "result_count": len(items), "current_url": url}
        details["prev_url"] = f"{url}?before_id={items[-1]['id']}" if items else None
        details["next_url"] = f"{url}?after_id={items[0]['id']}" if items else None
        return web.json_response({"page_details": details, "transcripts": items})
