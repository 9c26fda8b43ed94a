"""Soniox's transcriptions. It bills by the token and reports only a duration, so the cost is an estimate."""

from typing import Any
from urllib.parse import urlencode

from msgspec import Struct, json

from providers import units
from providers.adapters import measures, media
from providers.adapters.base import Adapter, Plan, Request, Route
from providers.adapters.bodies import Name
from providers.adapters.counts import amount
from providers.adapters.jobs import Handle, Observation, State
from providers.adapters.observers import Reply
from providers.adapters.replies import free, text
from providers.upstreams import Target
from providers.usage import Ref, Usage

TRANSCRIPTION, FILE = "transcription", "file"

_STATES = {
    "queued": State.RUNNING,
    "processing": State.RUNNING,
    "completed": State.SUCCEEDED,
    "error": State.FAILED,
    "failed": State.FAILED,
}


class _Body(Struct):
    model: Name
    file_id: Name | None = None


_BODY = json.Decoder(_Body)


def _read(handle: Handle, reply: Reply) -> Observation | None:
    job = reply.json
    if not reply.ok or not (status := text(job.get("status"))):
        return None
    state, usage = _STATES.get(status, State.UNKNOWN), None
    if state is State.SUCCEEDED and (milliseconds := amount(job.get("audio_duration_ms"))) is not None:
        usage = Usage(units={units.AUDIO_SECONDS: milliseconds / 1000})
    return media.observed(
        handle, state, status, usage=usage, model=text(job.get("model")), error=job.get("error_type")
    )


def _submit(request: Request, fields: dict[str, str], target: Target) -> Plan:
    body, _ = media.read_request(request, _BODY)
    handle = Handle(kind=TRANSCRIPTION, model=body.model)
    refs = [Ref(FILE, body.file_id)] if body.file_id else []
    return media.submit_plan(
        request, handle, measures.transcription(body.model), media.by_id("id", _read), refs
    )


def _next_query(page: dict[str, Any]) -> str | None:
    return urlencode({"cursor": cursor}) if (cursor := text(page.get("next_page_cursor"))) else None


class Soniox(Adapter):
    name = "soniox"
    base_url = "https://api.soniox.com"
    credential_variable = "SONIOX_API_KEY"
    jobs = {TRANSCRIPTION: media.polled_at("/v1/transcriptions/{id}", _read)}
    routes = [
        media.upload_route("/v1/files", FILE, lambda file: [file.get("id")], media.MAX_RECORDING_BYTES),
        media.list_route("/v1/files", FILE, "files", _next_query),
        free("GET", "/v1/files/{id}", FILE, owned=FILE),
        free("DELETE", "/v1/files/{id}", FILE, owned=FILE),
        Route(
            method="POST",
            path="/v1/transcriptions",
            endpoint="transcriptions",
            plan=_submit,
            pricing="seconds of audio (an estimate)",
        ),
        media.list_route("/v1/transcriptions", TRANSCRIPTION, "transcriptions", _next_query),
        media.job_route("GET", "/v1/transcriptions/{id}", TRANSCRIPTION, _read),
        media.erase_route("/v1/transcriptions/{id}", TRANSCRIPTION),
        free("GET", "/v1/transcriptions/{id}/transcript", TRANSCRIPTION, owned=TRANSCRIPTION),
        free("GET", "/v1/models", "models"),
    ]

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return json.encode({"status_code": status, "error_type": code, "message": message})
