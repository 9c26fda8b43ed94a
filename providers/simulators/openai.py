"""Stand-ins for OpenAI and for the hosts that speak its format, each with its own quirks."""

import json
from decimal import Decimal
from typing import ClassVar

from aiohttp import web

from providers.simulators.base import Billed
from providers.simulators.language import Json, LanguageSimulator, new_id, sse

PIXEL_PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


class OpenAICompatibleSimulator(LanguageSimulator):
    provider = "openai_compatible"
    prefixes: ClassVar[tuple[str, ...]] = ("/v1", "")
    volunteers_usage = False  # on a stream's last chunk, without being asked

    def __init__(self, *, remember: int | None = None) -> None:
        super().__init__(remember=remember)
        self.responses: dict[str, Json] = {}
        self._remember = remember

    def routes(self) -> list[web.RouteDef]:
        answers = [
            ("POST", "/chat/completions", self.chat),
            ("POST", "/responses", self.respond),
            ("POST", "/responses/compact", self.respond),
            ("POST", "/responses/input_tokens", self.count_tokens),
            ("GET", "/responses/{id}", self.stored_response),
            ("GET", "/responses/{id}/input_items", self.list_input),
            ("DELETE", "/responses/{id}", self.stored_response),
            ("POST", "/embeddings", self.embed),
            ("GET", "/models", self.list_models),
            ("GET", "/models/{id}", self.get_model),
        ]
        return [
            web.route(method, prefix + path, self.guarded(answer))
            for prefix in self.prefixes
            for method, path, answer in answers
        ]

    def error(self, status: int, message: str) -> web.Response:
        error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
        return web.json_response({"error": error}, status=status)

    def usage(self, id: str, model: str, given: str, made: str) -> Json:
        prompt = self.input_tokens + self.cached_tokens
        return {
            f"{given}_tokens": prompt,
            f"{made}_tokens": self.output_tokens,
            "total_tokens": prompt + self.output_tokens,
            f"{given}_tokens_details": {"cached_tokens": self.cached_tokens},
            f"{made}_tokens_details": {"reasoning_tokens": 0},
        } | self.reported(self.charge(id, model))

    def reported(self, usd: Decimal) -> Json:
        return {}

    def last_chunk(self, usage: Json) -> Json:
        return {"usage": usage} if self.volunteers_usage else {}

    async def chat(self, request: web.Request, asked: Json) -> web.StreamResponse:
        id, model = new_id("chatcmpl-"), request.match_info.get("deployment") or asked["model"]
        head = {"id": id, "created": 1, "model": model, "system_fingerprint": "simulated"}
        usage = self.usage(id, model, "prompt", "completion")
        if not asked.get("stream"):
            message = {"role": "assistant", "content": self.text}
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            return web.json_response(head | {"object": "chat.completion", "choices": choices, "usage": usage})

        wanted = (asked.get("stream_options") or {}).get("include_usage") and not self.volunteers_usage
        head |= {"object": "chat.completion.chunk"} | ({"usage": None} if wanted else {})

        def chunk(delta: Json, finish_reason: str | None = None) -> Json:
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

        chunks = [chunk({"role": "assistant", "content": ""}), *(chunk({"content": w}) for w in self.words())]
        chunks.append(chunk({}, "stop") | self.last_chunk(usage))
        if wanted:
            chunks.append(head | {"choices": [], "usage": usage})
        return await self.stream(request, [*map(sse, chunks), "data: [DONE]\n\n"])

    async def respond(self, request: web.Request, asked: Json) -> web.StreamResponse:
        id, model = new_id("resp_"), asked["model"]
        part = {"type": "output_text", "text": self.text, "annotations": []}
        item = {"id": new_id("msg_"), "type": "message", "role": "assistant", "status": "completed"}
        begun = {"id": id, "object": "response", "created_at": 1, "model": model, "status": "in_progress"}
        begun |= {"store": asked.get("store", True), "error": None, "output": [], "usage": None}
        usage = self.usage(id, model, "input", "output")
        done: Json = begun | {"status": "completed", "output": [item | {"content": [part]}], "usage": usage}
        if begun["store"]:
            self.responses[id] = done
            if self._remember is not None and len(self.responses) > self._remember:
                del self.responses[next(iter(self.responses))]
        if not asked.get("stream"):
            return web.json_response(done)
        at = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        events: list[Json] = [
            {"type": "response.created", "response": begun},
            {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
            {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
            *({"type": "response.output_text.delta", **at, "delta": w, "logprobs": []} for w in self.words()),
            {"type": "response.output_item.done", "output_index": 0, "item": done["output"][0]},
            {"type": "response.completed", "response": done},
        ]
        numbered = [event | {"sequence_number": n} for n, event in enumerate(events)]
        return await self.stream(request, [sse(event, named=True) for event in numbered])

    async def stored_response(self, request: web.Request, asked: Json) -> web.Response:
        id = request.match_info["id"]
        if id not in self.responses:
            return self.error(404, f"Response with id '{id}' not found.")
        if request.method == "DELETE":
            del self.responses[id]
        return web.json_response(self.responses.get(id, {"id": id, "object": "response", "deleted": True}))

    async def list_input(self, request: web.Request, asked: Json) -> web.Response:
        return web.json_response({"object": "list", "data": [], "has_more": False})

    async def count_tokens(self, request: web.Request, asked: Json) -> web.Response:
        return web.json_response({"object": "response.input_tokens", "input_tokens": self.input_tokens})

    async def embed(self, request: web.Request, asked: Json) -> web.Response:
        id, model = new_id("embd-"), request.match_info.get("deployment") or asked["model"]
        usage = {"prompt_tokens": self.input_tokens, "total_tokens": self.input_tokens}
        usage |= self.reported(self.charge(id, model, writes=False))
        data = [{"object": "embedding", "index": 0, "embedding": [0.6, 0.8]}]
        return web.json_response({"id": id, "object": "list", "model": model, "data": data, "usage": usage})

    async def list_models(self, request: web.Request, asked: Json) -> web.Response:
        models = [{"id": id, "object": "model", "created": 1, "owned_by": "simulator"} for id in self.prices]
        return web.json_response({"object": "list", "data": models})


class OpenAISimulator(OpenAICompatibleSimulator):
    provider = "openai"
    prefixes: ClassVar[tuple[str, ...]] = ("/v1",)
    audio_seconds = 60

    def routes(self) -> list[web.RouteDef]:
        answers = {
            "/images/generations": self.paint,
            "/images/edits": self.paint,
            "/audio/speech": self.speak,
            "/audio/transcriptions": self.transcribe,
            "/audio/translations": self.transcribe,
            "/moderations": self.moderate,
        }
        return super().routes() + [
            web.post(prefix + path, self.guarded(answer))
            for prefix in self.prefixes
            for path, answer in answers.items()
        ]

    async def paint(self, request: web.Request, asked: Json) -> web.StreamResponse:
        """As gpt-image-1, at $5 for a million tokens of text in and $40 for a million of image out."""
        given, made = self.input_tokens, self.output_tokens
        usd = Decimal(given * 5 + made * 40) / 10**6
        self.bill.append(Billed(new_id("img_"), "gpt-image-1", usd, {"images": 1}))
        usage: Json = {"input_tokens": given, "output_tokens": made, "total_tokens": given + made}
        usage |= {"input_tokens_details": {"text_tokens": given, "image_tokens": 0}, **self.reported(usd)}
        image = {"b64_json": PIXEL_PNG}
        if not asked.get("stream"):
            return web.json_response({"created": 1, "data": [image], "usage": usage})
        events: list[Json] = [
            {"type": "image_generation.partial_image", "partial_image_index": 0, **image},
            {"type": "image_generation.completed", "usage": usage, **image},
        ]
        return await self.stream(request, [sse(event, named=True) for event in events])

    async def speak(self, request: web.Request, asked: Json) -> web.Response:
        """As tts-1, at $15 for a million characters."""
        characters = len(asked["input"])
        usd = Decimal(characters * 15) / 10**6
        self.bill.append(Billed(new_id("tts_"), "tts-1", usd, {"characters": characters}))
        return web.Response(body=b"ID3" + bytes(1024), content_type="audio/mpeg")

    async def transcribe(self, request: web.Request, asked: Json) -> web.Response:
        """As whisper-1, at $0.006 a minute."""
        usd = self.audio_seconds * Decimal("0.0001")
        self.bill.append(Billed(new_id("stt_"), "whisper-1", usd, {"audio_seconds": self.audio_seconds}))
        usage = {"type": "duration", "seconds": self.audio_seconds}
        return web.json_response({"text": self.text, "usage": usage})

    async def moderate(self, request: web.Request, asked: Json) -> web.Response:
        result = {"flagged": False, "categories": {}, "category_scores": {}}
        return web.json_response({"id": new_id("modr-"), "model": "omni-moderation", "results": [result]})


class AzureSimulator(OpenAISimulator):
    provider = "azure"
    prefixes = ("/openai/deployments/{deployment}", "/openai/v1", "/openai", "/models")

    def credential_in(self, request: web.Request) -> str:
        return request.headers.get("api-key", "")


class GroqSimulator(OpenAICompatibleSimulator):
    provider = "groq"
    prefixes = ("/openai/v1",)
    volunteers_usage = True

    def last_chunk(self, usage: Json) -> Json:
        return {"x_groq": {"id": new_id("req_"), "usage": usage}}


class MistralSimulator(OpenAICompatibleSimulator):
    provider = "mistral"
    volunteers_usage = True

    async def chat(self, request: web.Request, asked: Json) -> web.StreamResponse:
        if "stream_options" in asked:
            return self.error(422, "Extra inputs are not permitted: stream_options")
        return await super().chat(request, asked)


class DeepSeekSimulator(OpenAICompatibleSimulator):
    provider = "deepseek"
    prefixes = ("", "/v1", "/beta")
    volunteers_usage = True

    def reported(self, usd: Decimal) -> Json:
        return {"prompt_cache_hit_tokens": self.cached_tokens, "prompt_cache_miss_tokens": self.input_tokens}


class XAISimulator(OpenAISimulator):
    provider = "xai"

    def reported(self, usd: Decimal) -> Json:
        return {"cost_in_usd_ticks": int(usd * 10**10), "num_sources_used": 0}


class TogetherSimulator(OpenAICompatibleSimulator):
    provider = "together"


class OpenRouterSimulator(OpenAICompatibleSimulator):
    provider = "openrouter"
    prefixes = ("/api/v1",)
    volunteers_usage = True

    def reported(self, usd: Decimal) -> Json:
        return {"cost": json.loads(format(usd, "f")), "is_byok": False}  # a JSON number on the wire
