"""OpenAI, and the hosts that speak its format."""

import re

from msgspec import json

from providers.adapters.base import Adapter
from providers.adapters.bodies import JsonHost
from providers.adapters.openai import background, batches, files
from providers.adapters.openai.routes import Routes
from providers.adapters.openai.usage import Dialect, openrouter_cost, xai_cost
from providers.adapters.replies import errors_like


class OpenAI(JsonHost):
    name = "openai"
    base_url = "https://api.openai.com"
    credential_variable = "OPENAI_API_KEY"
    request_headers = Adapter.request_headers | {"openai-beta", "originator", "x-client-request-id"}
    balance_errors = errors_like("insufficient_quota", "billing_hard_limit_reached", "billing_not_active")
    credential_errors = errors_like("invalid_api_key", "account_deactivated", "ip_not_authorized")
    _v1 = Routes("/v1")
    routes = [
        *(_v1.chat() + background.with_background(_v1.stored_responses()) + _v1.embeddings()),
        *(_v1.images() + _v1.audio() + _v1.moderations() + _v1.models()),
        *(files.ROUTES + batches.ROUTES),
    ]
    jobs = {background.KIND: background.JOB, batches.KIND: batches.JOB}


class Azure(JsonHost):
    name = "azure"
    base_url = ""  # each resource has its own
    credential_variable = "AZURE_OPENAI_API_KEY"
    key_header = "api-key"
    request_headers = Adapter.request_headers | {"extra-parameters"}
    shown_headers = Adapter.shown_headers | {"apim-request-id"}
    balance_errors = OpenAI.balance_errors
    credential_errors = errors_like("AuthenticationTypeDisabled", "Access denied due to")
    _deployed, _v1 = Routes("/openai/deployments/{deployment}"), Routes("/openai/v1")
    _dated, _foundry = Routes("/openai"), Routes("/models")
    routes = [
        *(_deployed.chat() + _deployed.embeddings() + _deployed.images() + _deployed.audio()),
        *(_v1.chat() + _v1.responses() + _v1.stored_responses() + _v1.embeddings()),
        *(_v1.images() + _v1.audio() + _v1.models()),
        *(_dated.responses() + _dated.stored_responses() + _dated.models()),
        *(_foundry.chat() + _foundry.embeddings()),
    ]


class Groq(JsonHost):
    name = "groq"
    base_url = "https://api.groq.com"
    credential_variable = "GROQ_API_KEY"
    balance_errors = errors_like("blocked_api_access", "spend_limit_reached", "organization_delinquent")
    credential_errors = errors_like("organization_restricted")
    _v1 = Routes("/openai/v1", Dialect(ask_for_usage=False))
    routes = _v1.chat() + _v1.responses() + _v1.models()


class Mistral(JsonHost):
    name = "mistral"
    base_url = "https://api.mistral.ai"
    credential_variable = "MISTRAL_API_KEY"
    _v1 = Routes("/v1", Dialect(ask_for_usage=False, only_max_tokens=True))  # it refuses `stream_options`
    routes = _v1.chat() + _v1.embeddings() + _v1.models()


class DeepSeek(JsonHost):
    name = "deepseek"
    base_url = "https://api.deepseek.com"
    credential_variable = "DEEPSEEK_API_KEY"
    _bare, _v1, _beta = (Routes(prefix, Dialect(only_max_tokens=True)) for prefix in ("", "/v1", "/beta"))
    routes = [
        *(_bare.chat() + _bare.responses() + _bare.models()),
        *(_v1.chat() + _v1.responses() + _v1.models() + _beta.chat()),
    ]


class XAI(JsonHost):
    name = "xai"
    base_url = "https://api.x.ai"
    credential_variable = "XAI_API_KEY"
    request_headers = Adapter.request_headers | {"x-grok-conv-id"}
    balance_errors = re.compile(
        rb'"error"\s*:\s*"Your [^"]{0,80}team[^"]{0,80}(?:all available credits|any credits|spending limit)'
    )
    credential_errors = errors_like("Incorrect API key", "The API key")
    _v1 = Routes("/v1", Dialect(cost=xai_cost))
    routes = _v1.chat() + _v1.responses() + _v1.stored_responses() + _v1.images() + _v1.models()


class Together(JsonHost):
    name = "together"
    base_url = "https://api.together.ai"
    credential_variable = "TOGETHER_API_KEY"
    balance_errors = errors_like("credit_limit")
    _v1 = Routes("/v1", Dialect(only_max_tokens=True))
    routes = _v1.chat() + _v1.embeddings() + _v1.models()


class OpenRouter(JsonHost):
    name = "openrouter"
    base_url = "https://openrouter.ai"
    credential_variable = "OPENROUTER_API_KEY"
    balance_errors = errors_like("Key limit exceeded")
    _v1 = Routes("/api/v1", Dialect(cost=openrouter_cost, needs_price=False, ask_for_usage=False))
    routes = _v1.chat() + _v1.responses() + _v1.embeddings() + _v1.models()

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return json.encode({"error": {"code": status, "message": message, "metadata": {"reason": code}}})


class OpenAICompatible(JsonHost):
    name = "openai_compatible"
    base_url = ""
    balance_errors = OpenAI.balance_errors
    credential_errors = OpenAI.credential_errors
    _v1, _bare = Routes("/v1"), Routes("")  # the upstream's base URL may already end with the version
    routes = [
        *(_v1.chat() + _v1.responses() + _v1.embeddings() + _v1.models()),
        *(_bare.chat() + _bare.responses() + _bare.embeddings() + _bare.models()),
    ]
