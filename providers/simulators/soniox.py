"""A stand-in for Soniox. Every recording is `seconds` long."""

from decimal import Decimal
from typing import Any

from aiohttp import web

from providers.simulators.jobs import CREATED_AT, Job, JobSimulator


class SonioxSimulator(JobSimulator):
    provider = "soniox"
    states = {"running": "processing", "succeeded": "completed", "failed": "error"}
    seconds = 90

    def endpoints(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/files", self.upload),
            web.get("/v1/files", self.uploads),
            web.route("*", "/v1/files/{id}", self.file),
            web.post("/v1/transcriptions", self.submit),
            web.get("/v1/transcriptions", self.transcriptions),
            web.get("/v1/transcriptions/{id}", self.get),
            web.delete("/v1/transcriptions/{id}", self.delete),
            web.get("/v1/transcriptions/{id}/transcript", self.transcript),
        ]

    def price(self, job: Job) -> Decimal:
        return Decimal("0.0000277778") * self.seconds

    def shown(self, job: Job) -> dict[str, Any]:
        return {
            "id": job.id,
            "status": self.word(job),
            "created_at": CREATED_AT,
            "model": job.model,
            "file_id": job.request.get("file_id"),
            "filename": "audio.mp3",
            "enable_speaker_diarization": False,
            "enable_language_identification": False,
            "audio_duration_ms": self.seconds * 1000,
            "error_message": "The audio could not be decoded." if job.state == "failed" else None,
        }

    async def upload(self, request: web.Request) -> web.Response:
        file = self.keep_file(filename="audio.mp3", size=len(await request.read()))
        return web.json_response(file, status=201)

    async def uploads(self, request: web.Request) -> web.Response:
        return web.json_response({"files": list(self.files.values()), "next_page_cursor": None})

    async def submit(self, request: web.Request) -> web.Response:
        body = await request.json()
        queued = self.shown(self.accept(body["model"], body)) | {
            "status": "queued",
            "audio_duration_ms": None,
        }
        return web.json_response(queued, status=201)

    async def transcriptions(self, request: web.Request) -> web.Response:
        items = [self.shown(job) for job in self.jobs.values()]
        return web.json_response({"transcriptions": items, "next_page_cursor": None})

    async def get(self, request: web.Request) -> web.Response:
        return web.json_response(self.shown(self.poll(request.match_info["id"])))

    async def delete(self, request: web.Request) -> web.Response:
        del self.jobs[self.find(request.match_info["id"]).id]
        return web.Response(status=204)

    async def transcript(self, request: web.Request) -> web.Response:
        job = self.find(request.match_info["id"])
        return web.json_response({"id": job.id, "text": "One toll each.", "tokens": []})
