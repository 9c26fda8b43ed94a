"""The groups of routes that hosts of OpenAI's format choose from."""

import re
from collections.abc import Callable

from providers import units
from providers.adapters.base import Plan, Request, Route
from providers.adapters.openai.audio import plan_speech, plan_transcription
from providers.adapters.openai.chat import plan_chat
from providers.adapters.openai.embeddings import plan_embeddings, plan_moderation
from providers.adapters.openai.images import plan_images
from providers.adapters.openai.responses import plan_response, plan_token_count
from providers.adapters.openai.usage import OPENAI, Dialect
from providers.adapters.replies import amend, apply_modifiers, free
from providers.upstreams import Target
from providers.usage import Reading, Ref

Planner = Callable[[Dialect, Request, str], Plan]

_REGIONAL_HOST = re.compile(r"https://(\w+)\.api\.openai\.com")


def localise(plan: Plan, target: Target) -> Plan:
    """Apply what the upstream's settings say: which model a name stands for, and the region's prices."""
    if not plan.demands:
        return plan
    asked = plan.demands[0].model
    if asked.startswith("ft:"):  # it was trained on somebody's data
        plan.refs = [*plan.refs, Ref("model", asked)]
    if model := target.model_names.get(asked):
        for demand in plan.demands:
            demand.model = target.model_names.get(demand.model, demand.model)

        def rename(reading: Reading) -> None:
            reading.model = model if reading.model == asked else reading.model

        amend(plan, rename)
    if target.base_url and (regional := _REGIONAL_HOST.match(target.base_url)):
        apply_modifiers(plan, {units.REGION: regional[1]})
    return plan


class Routes:
    """Routes under one prefix. A `{deployment}` in it names the model in place of the body."""

    def __init__(self, prefix: str, dialect: Dialect = OPENAI) -> None:
        self._prefix, self._dialect = prefix, dialect

    def _post(self, path: str, endpoint: str, planner: Planner, pricing: str = "") -> Route:
        dialect = self._dialect

        def plan(request: Request, fields: dict[str, str], target: Target) -> Plan:
            planned = planner(dialect, request, fields.get("deployment", ""))
            for demand in planned.demands:
                demand.cost_reported = not dialect.needs_price
            return localise(planned, target)

        return Route(
            method="POST",
            path=self._prefix + path,
            endpoint=endpoint,
            plan=plan,
            metered=bool(pricing),
            pricing=f"reported cost, else {pricing}" if pricing and dialect.cost else pricing,
        )

    def chat(self) -> list[Route]:
        return [self._post("/chat/completions", "chat", plan_chat, "tokens")]

    def embeddings(self) -> list[Route]:
        return [self._post("/embeddings", "embeddings", plan_embeddings, "tokens")]

    def responses(self) -> list[Route]:
        return [self._post("/responses", "responses", plan_response, "tokens and tool fees")]

    def stored_responses(self) -> list[Route]:
        one = self._prefix + "/responses/{id}"
        return [
            self._post("/responses/compact", "responses.compact", plan_response, "tokens"),
            self._post("/responses/input_tokens", "responses.input_tokens", plan_token_count),
            free("GET", one, "responses.get", owned="response"),
            free("GET", one + "/input_items", "responses.input_items", owned="response"),
            free("DELETE", one, "responses.delete", owned="response"),
        ]

    def images(self) -> list[Route]:
        return [
            self._post("/images/generations", "images", plan_images, "tokens or images"),
            self._post("/images/edits", "images.edits", plan_images, "tokens or images"),
        ]

    def audio(self) -> list[Route]:
        return [
            self._post("/audio/speech", "speech", plan_speech, "characters or tokens"),
            self._post("/audio/transcriptions", "transcriptions", plan_transcription, "seconds or tokens"),
            self._post("/audio/translations", "translations", plan_transcription, "seconds"),
        ]

    def moderations(self) -> list[Route]:
        return [self._post("/moderations", "moderations", plan_moderation)]

    def models(self) -> list[Route]:
        return [
            free("GET", self._prefix + "/models", "models"),
            free("GET", self._prefix + "/models/{id:path}", "models.get"),
        ]
