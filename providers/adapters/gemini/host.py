from collections.abc import Callable
from functools import partial
from urllib.parse import parse_qsl

from msgspec import json

from providers.adapters.base import BadRequest, Plan, Request, Route
from providers.adapters.bodies import JsonHost
from providers.adapters.gemini.requests import files_in_chat, plan_content, plan_embeddings, plan_token_count
from providers.adapters.openai.routes import Routes
from providers.adapters.openai.usage import Dialect
from providers.adapters.replies import errors_like, free
from providers.upstreams import Target

_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}


def _method(
    version: str, name: str, endpoint: str, planner: Callable[[bytes, str], Plan], pricing: str
) -> Route:
    def plan(request: Request, fields: dict[str, str], target: Target) -> Plan:
        if request.query and any(
            k == "alt" and v not in ("sse", "json") for k, v in parse_qsl(request.query)
        ):
            raise BadRequest("Only JSON replies can be metered. Set `alt` to `sse`, or leave it out.")
        return planner(request.body, fields["model"])

    path = f"/{version}/models/{{model}}:{name}"
    return Route(
        method="POST", path=path, endpoint=endpoint, plan=plan, metered=bool(pricing), pricing=pricing
    )


def _routes(version: str) -> list[Route]:
    stream = partial(plan_content, stream=True)
    return [
        _method(version, "generateContent", "generate_content", plan_content, "tokens and search fees"),
        _method(version, "streamGenerateContent", "generate_content", stream, "tokens and search fees"),
        _method(version, "embedContent", "embeddings", plan_embeddings, "tokens"),
        _method(version, "batchEmbedContents", "embeddings", plan_embeddings, "tokens"),
        _method(version, "countTokens", "count_tokens", plan_token_count, ""),
        free("GET", f"/{version}/models", "models"),
        free("GET", f"/{version}/models/{{id}}", "models.get"),
    ]


class Gemini(JsonHost):
    name = "gemini"
    base_url = "https://generativelanguage.googleapis.com"
    credential_variable = "GEMINI_API_KEY"
    key_header = "x-goog-api-key"
    balance_errors = errors_like(
        "BILLING_DISABLED", "Your prepayment credits are depleted", "Your project has exceeded its"
    )
    credential_errors = errors_like(
        "API_KEY_", "API key ", "Your API key was reported", "CONSUMER_SUSPENDED", "SERVICE_DISABLED"
    )
    _openai = Routes("/v1beta/openai", Dialect(thoughts_in_total=True, files_in=files_in_chat))
    routes = _routes("v1beta") + _routes("v1") + _openai.chat() + _openai.embeddings() + _openai.models()

    def caller_key(self, request: Request) -> str:
        return super().caller_key(request) or dict(parse_qsl(request.query)).get("key", "")

    def forwards(self, parameter: str) -> bool:
        # Others can set the request's fields, or cut the usage out of the reply.
        return parameter in ("alt", "pageSize", "pageToken", "page_size", "page_token")

    def outbound(self, request: Request, target: Target) -> tuple[str, dict[str, str]]:
        url, headers = super().outbound(request, target)
        if request.path.startswith("/v1beta/openai/"):
            headers["authorization"] = f"Bearer {headers.pop(self.key_header)}"
        return url, headers

    def error_body(self, status: int, code: str, message: str) -> bytes:
        name = _STATUSES.get(status, "INVALID_ARGUMENT" if status < 500 else "UNAVAILABLE")
        details = [
            {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code, "domain": "tollbook"}
        ]
        return json.encode(
            {"error": {"code": status, "message": message, "status": name, "details": details}}
        )
