"""AssemblyAI's transcripts, billed by the second of each channel, with more by the second for each add-on."""

import re
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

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

TRANSCRIPT, UPLOAD = "transcript", "upload"

_DEFAULT_MODEL = "universal-3-5-pro"
_STATES = {
    "queued": State.RUNNING,
    "processing": State.RUNNING,
    "completed": State.SUCCEEDED,
    "error": State.FAILED,
}
_ADDONS = (
    *("speaker_labels", "entity_detection", "sentiment_analysis", "auto_chapters", "summarization"),
    *("iab_categories", "content_safety", "auto_highlights", "redact_pii", "redact_pii_audio"),
    *("filter_profanity", "keyterms_prompt", "prompt", "domain"),
)
_UNDERSTANDING = ("translation", "speaker_identification", "custom_formatting")
_VIEWS = ("sentences", "paragraphs", "srt", "vtt", "word-search", "redacted-audio")


class _Body(Struct):
    audio_url: str
    speech_models: list[Name] | None = None
    speech_model: Name | None = None


_BODY = json.Decoder(_Body)


def _addons(handle: Handle) -> list[str]:
    return [name for name in (*_ADDONS, *_UNDERSTANDING) if name in handle.facts]


def _read(handle: Handle, reply: Reply) -> Observation | None:
    transcript = reply.json
    if not reply.ok or not (status := text(transcript.get("status"))):
        return None
    state, usage = _STATES.get(status, State.UNKNOWN), None
    if state is State.SUCCEEDED and (seconds := amount(transcript.get("audio_duration"))) is not None:
        channels = Decimal(2 if "dual_channel" in handle.facts else 1)
        if "multichannel" in handle.facts or transcript.get("multichannel") is True:
            channels = amount(transcript.get("audio_channels"), most=1000) or channels
        addons = {units.addon(name): seconds for name in _addons(handle)}
        usage = Usage(units={units.AUDIO_SECONDS: seconds * channels, **addons})
    return media.observed(handle, state, status, usage=usage, model=text(transcript.get("speech_model_used")))


def _is_upload(url: str, target: Target) -> bool:
    """Uploads are named by a URL that only our account can open, however it is spelt."""
    plain = re.sub(r"\s", "", unquote(url)).lower()
    host = plain.partition("//")[2].partition("/")[0]
    return "assemblyai.com" in host or (
        plain.startswith(f"{target.base_url.lower()}/") and "/upload" in plain
    )


def _submit(request: Request, fields: dict[str, str], target: Target) -> Plan:
    body, options = media.read_request(request, _BODY)
    model = next(iter(body.speech_models or []), body.speech_model or _DEFAULT_MODEL)
    chosen = [name for name in (*_ADDONS, "multichannel", "dual_channel") if options.get(name)]
    understanding = media.member(options.get("speech_understanding"), "request")
    chosen += [name for name in _UNDERSTANDING if media.member(understanding, name) is not None]
    handle = Handle(kind=TRANSCRIPT, model=model, facts=dict.fromkeys(chosen, "on"))
    demand = measures.transcription(model, _addons(handle))
    refs = [Ref(UPLOAD, body.audio_url)] if _is_upload(body.audio_url, target) else []
    return media.submit_plan(request, handle, demand, media.by_id("id", _read), refs)


def _next_query(page: dict[str, Any]) -> str:
    return media.query_of(media.member(page.get("page_details"), "prev_url"))  # it lists the newest first


def _mend_page(request: Request, page: dict[str, Any]) -> None:
    """The provider's cursors are transcripts' ids, so they are made again from the tenant's own."""
    url, transcripts = f"{request.public_url}{request.path}", page["transcripts"]
    for transcript in transcripts:
        transcript["resource_url"] = f"{url}/{transcript['id']}"
    page["page_details"] = {
        "limit": media.member(page.get("page_details"), "limit"),
        "result_count": len(transcripts),
        "current_url": f"{url}?{request.query}".removesuffix("?"),
        "prev_url": f"{url}?before_id={transcripts[-1]['id']}" if transcripts else None,
        "next_url": f"{url}?after_id={transcripts[0]['id']}" if transcripts else None,
    }


class AssemblyAI(Adapter):
    name = "assemblyai"
    base_url = "https://api.assemblyai.com"
    credential_variable = "ASSEMBLYAI_API_KEY"
    key_header = "authorization"
    balance_errors = re.compile(rb'"error": ?"Your current account balance is negative')
    jobs = {TRANSCRIPT: media.polled_at("/v2/transcript/{id}", _read)}
    routes = [
        media.upload_route(
            "/v2/upload", UPLOAD, lambda upload: [upload.get("upload_url")], media.MAX_RECORDING_BYTES
        ),
        Route(
            method="POST",
            path="/v2/transcript",
            endpoint=TRANSCRIPT,
            plan=_submit,
            pricing="seconds of audio, by channel and add-on",
        ),
        media.list_route("/v2/transcript", TRANSCRIPT, "transcripts", _next_query, _mend_page),
        media.job_route("GET", "/v2/transcript/{id}", TRANSCRIPT, _read),
        media.erase_route("/v2/transcript/{id}", TRANSCRIPT),
        *(free("GET", f"/v2/transcript/{{id}}/{view}", TRANSCRIPT, owned=TRANSCRIPT) for view in _VIEWS),
    ]

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return json.encode({"error": message, "code": code})
