"""Driving the synchronous adapters with bytes, and the recordings that they serve."""

import json
from itertools import pairwise

from providers.adapters import ADAPTERS
from providers.adapters.base import Request
from providers.upstreams import Target
from tests.support.recordings import RECORDINGS

CHAT_PATHS = {
    "openai": "/v1/chat/completions",
    "gemini": "/v1beta/openai/chat/completions",
    "azure": "/openai/deployments/gpt-4o-mini/chat/completions?api-version=2024-10-21",
    "groq": "/openai/v1/chat/completions",
    "mistral": "/v1/chat/completions",
    "deepseek": "/chat/completions",
    "xai": "/v1/chat/completions",
    "together": "/v1/chat/completions",
    "openrouter": "/api/v1/chat/completions",
    "openai_compatible": "/v1/chat/completions",
}
GEMINI = "/v1beta/models/gemini-2.5-flash"
HELLO = [{"role": "user", "content": "Hello"}]
JSON, EVENTS = "application/json", "text/event-stream"
FORM = "multipart/form-data; boundary=cut"


def target(provider, **settings):
    defaults = {"id": 1, "name": provider, "provider": provider, "base_url": "", "credential": "ours"}
    return Target(**defaults | settings)


def encode(body):
    return body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()


def plan(provider, path, body=b"", *, method="POST", content_type=JSON, **settings):
    path, _, query = path.partition("?")
    route, fields = ADAPTERS[provider].match(method, path)
    request = Request(method, path, query, {"content-type": content_type}, encode(body))
    return route.plan(request, fields, target(provider, **settings))


def plan_chat(provider="openai", **asked):
    return plan(provider, CHAT_PATHS[provider], {"model": "gpt-4o-mini", "messages": HELLO} | asked)


def plan_response(**asked):
    return plan("openai", "/v1/responses", {"model": "gpt-5", "input": "Hello"} | asked)


def plan_message(**asked):
    body = {"model": "claude-sonnet-4-5", "max_tokens": 100, "messages": HELLO}
    return plan("anthropic", "/v1/messages", body | asked)


def plan_content(method="generateContent", **asked):
    return plan("gemini", f"{GEMINI}:{method}", {"contents": [{"parts": [{"text": "Hello"}]}]} | asked)


def read(plan, body, content_type=JSON, *, status=200, cuts=()):
    """The reading, what was relayed at once, and what waited for the settlement."""
    body, reader = encode(body), plan.reader(status, {"content-type": content_type})
    edges = [0, *sorted(cuts), len(body)]
    relayed = b"".join(reader.feed(body[a:b]) for a, b in pairwise(edges))
    withheld = reader.finish()
    return reader.reading, relayed, withheld


def events(*items):
    return b"".join(b"data: " + encode(item) + b"\n\n" for item in items)


def form(*fields, file=b"sound"):
    parts = [f'name="{name}"\r\n\r\n{value}'.encode() for name, value in fields]
    parts += [b'name="file"; filename="a.mp3"\r\n\r\n' + file] if file else []
    head = b"--cut\r\nContent-Disposition: form-data; "
    return b"".join(head + part + b"\r\n" for part in parts) + b"--cut--\r\n"


def counts(usage):
    names = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
    return {name: getattr(usage, name) for name in names}


_JOBS = ("batch", "background", "video", "prediction")
SYNCHRONOUS = {id: r for id, r in RECORDINGS.items() if not any(word in id for word in _JOBS)}


def recorded_request(recording):
    """The body and its type. Forms and long requests were not recorded, so a short one stands in."""
    if "/audio/" in recording["path"]:
        streamed = "event-stream" in recording["content_type"]
        model = "gpt-4o-transcribe-diarize" if streamed else "whisper-1"
        return form(("model", model), ("stream", json.dumps(streamed))), FORM
    body = recording["request"] or {"model": json.loads(recording["body"])["model"], "messages": HELLO}
    return encode(body), JSON
