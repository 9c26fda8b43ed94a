"""One job for each provider of images, video and speech, and ways to follow it without a gateway."""

import json
from dataclasses import dataclass
from decimal import Decimal

from providers.adapters import ADAPTERS, jobs
from providers.adapters.base import Request
from tests.support import wire

PUBLIC_URL = "https://tollbook.test/p/upstream"
FAST_POLLS = {"initial_seconds": 0.01, "max_seconds": 0.01}


@dataclass
class Sample:
    path: str
    body: dict | bytes
    usd: str
    poll_path: str
    other_routes: tuple = ()  # (method, path) of whatever else may be done to the job
    id_key: str = "id"

    @property
    def content_type(self):
        return wire.FORM if isinstance(self.body, bytes) else wire.JSON

    @property
    def credits(self):
        return Decimal(self.usd) * 100


SAMPLES = {
    "replicate": Sample(
        "/v1/models/black-forest-labs/flux-dev/predictions",
        {"input": {"prompt": "a secret bridge", "num_outputs": 2}},
        "0.05",
        "/v1/predictions/{id}",
        (("POST", "/v1/predictions/{id}/cancel"), ("GET", "/v1/predictions/{id}/stream")),
    ),
    "stability": Sample(
        "/v2beta/stable-image/upscale/creative",
        wire.form(("prompt", "a secret bridge")),
        "0.60",
        "/v2beta/results/{id}",
        (("GET", "/v2beta/audio/results/{id}"), ("GET", "/v2beta/stable-image/upscale/creative/result/{id}")),
    ),
    "fal_ai": Sample(
        "/fal-ai/flux/dev",
        {"prompt": "a secret bridge", "num_images": 3},
        "0.075",
        "/fal-ai/flux/requests/{id}/status",
        (("GET", "/fal-ai/flux/requests/{id}"), ("PUT", "/fal-ai/flux/requests/{id}/cancel")),
        id_key="request_id",
    ),
    "black_forest_labs": Sample(
        "/v1/flux-2-pro", {"prompt": "a secret bridge"}, "0.045", "/v1/get_result?id={id}"
    ),
    "runwayml": Sample(
        "/v1/text_to_video",
        {"model": "gen4.5", "promptText": "a secret bridge", "duration": 5, "ratio": "1280:720"},
        "0.60",
        "/v1/tasks/{id}",
        (("DELETE", "/v1/tasks/{id}"),),
    ),
    "assemblyai": Sample(
        "/v2/transcript",
        {
            "audio_url": "https://example.test/secret.mp3",
            "speech_models": ["universal-3-5-pro", "universal-2"],
        },
        "0.0037503",
        "/v2/transcript/{id}",
        (("DELETE", "/v2/transcript/{id}"), ("GET", "/v2/transcript/{id}/srt")),
    ),
    "soniox": Sample(
        "/v1/transcriptions",
        {"model": "stt-async-v5", "audio_url": "https://example.test/secret.mp3"},
        "0.002500002",
        "/v1/transcriptions/{id}",
        (("DELETE", "/v1/transcriptions/{id}"), ("GET", "/v1/transcriptions/{id}/transcript")),
    ),
}


def request_for(path, body=b"", method="POST"):
    path, _, query = path.partition("?")
    content_type = wire.FORM if isinstance(body, bytes) and body.startswith(b"--") else wire.JSON
    return Request(method, path, query, {"content-type": content_type}, wire.encode(body), PUBLIC_URL)


def plan_for(provider, request, **settings):
    route, fields = ADAPTERS[provider].match(request.method, request.path)
    return route.plan(request, fields, wire.target(provider, **settings))


def answered(observer, body):
    """The observation, and the body that a tenant would get."""
    rest = observer.feed(wire.encode(body)) + observer.finish()
    return observer.observation, rest


def submitted(provider, path=None, body=None, reply=None):
    """The plan of a submit, and its handle once `reply` has acknowledged it."""
    sample = SAMPLES[provider]
    plan = plan_for(provider, request_for(path or sample.path, sample.body if body is None else body))
    seen, _ = answered(plan.reader(200, {}), reply or {sample.id_key: "job-1"})
    return plan, seen.handle


def polled(provider, handle, body, status=200, headers=None, fetch=None):
    fetch = fetch or jobs.poll(ADAPTERS[provider], handle)
    return answered(fetch.observe(handle, status, headers or {}), body)[0]


def submit(server, key, provider, body=None):
    """Through the gateway, to the upstream named after the provider. Returns the job's id."""
    sample = SAMPLES[provider]
    headers = {"authorization": f"Bearer {key}", "content-type": sample.content_type}
    reply = server.http.post(
        f"/p/{provider}{sample.path}", content=wire.encode(body or sample.body), headers=headers
    )
    assert reply.is_success, reply.text
    return json.loads(reply.content)[sample.id_key]


def ask(server, key, provider, method, path, **options):
    return server.http.request(
        method, f"/p/{provider}{path}", headers={"authorization": f"Bearer {key}"}, **options
    )
