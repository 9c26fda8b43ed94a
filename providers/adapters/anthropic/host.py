from msgspec import json

from providers.adapters.anthropic import batches
from providers.adapters.anthropic.requests import plan_message
from providers.adapters.base import Adapter, Plan, Request, Route
from providers.adapters.bodies import JsonHost
from providers.adapters.replies import RelayReader, errors_like, free
from providers.upstreams import Target

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def _plan_token_count(request: Request, fields: dict[str, str], target: Target) -> Plan:
    return Plan(body=request.body, reader=RelayReader, refs=plan_message(request.body).refs)


class Anthropic(JsonHost):
    name = "anthropic"
    base_url = "https://api.anthropic.com"
    credential_variable = "ANTHROPIC_API_KEY"
    key_header = "x-api-key"
    request_headers = Adapter.request_headers | {"anthropic-beta", "anthropic-version", "x-app"}
    balance_errors = errors_like(
        "billing_error", "Your credit balance is too low", "You have reached your specified"
    )
    credential_errors = errors_like("authentication_error", "This organization has been disabled")
    routes = [
        Route(
            method="POST",
            path="/v1/messages",
            endpoint="messages",
            plan=lambda request, fields, target: plan_message(request.body),
            pricing="tokens and tool fees",
        ),
        Route(
            method="POST",
            path="/v1/messages/count_tokens",
            endpoint="messages.count_tokens",
            plan=_plan_token_count,
            metered=False,
        ),
        free("GET", "/v1/models", "models"),
        free("GET", "/v1/models/{id}", "models.get"),
        *batches.ROUTES,
    ]
    jobs = {batches.KIND: batches.JOB}

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return json.encode({"type": "error", "error": {"type": kind, "message": message, "code": code}})
