from aiohttp import web

from providers.simulators.language import Json, LanguageSimulator, new_id, sse


class AnthropicSimulator(LanguageSimulator):
    provider = "anthropic"

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/messages", self.guarded(self.message)),
            web.post("/v1/messages/count_tokens", self.guarded(self.count_tokens)),
            web.get("/v1/models", self.guarded(self.list_models)),
            web.get("/v1/models/{id}", self.guarded(self.get_model)),
        ]

    def credential_in(self, request: web.Request) -> str:
        return request.headers.get("x-api-key", "")

    def error(self, status: int, message: str) -> web.Response:
        kind = "authentication_error" if status == 401 else "invalid_request_error"
        return web.json_response(
            {"type": "error", "error": {"type": kind, "message": message}}, status=status
        )

    def answer(self, asked: Json) -> Json:
        """A whole message, not yet billed."""
        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": asked["model"],
            "content": [{"type": "text", "text": self.text}],
            "stop_reason": "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": self.input_tokens,
                "cache_read_input_tokens": self.cached_tokens,
                "cache_creation_input_tokens": 0,
                "output_tokens": self.output_tokens,
                "service_tier": "standard",
            },
        }

    async def message(self, request: web.Request, asked: Json) -> web.StreamResponse:
        message = self.answer(asked)
        self.charge(message["id"], message["model"])
        if not asked.get("stream"):
            return web.json_response(message)
        begun: Json = message | {
            "content": [],
            "stop_reason": None,
            "usage": message["usage"] | {"output_tokens": 1},
        }
        deltas = [{"type": "text_delta", "text": word} for word in self.words()]
        ending = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": self.output_tokens}}
        events: list[Json] = [
            {"type": "message_start", "message": begun},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "ping"},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", **ending},
            {"type": "message_stop"},
        ]
        return await self.stream(request, [sse(event, named=True) for event in events])

    async def count_tokens(self, request: web.Request, asked: Json) -> web.Response:
        return web.json_response({"input_tokens": self.input_tokens})

    async def list_models(self, request: web.Request, asked: Json) -> web.Response:
        models = [{"id": id, "type": "model"} for id in self.prices if id.startswith("claude")]
        return web.json_response({"data": models, "has_more": False})
