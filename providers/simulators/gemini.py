import json

from aiohttp import web

from providers.simulators.language import Json, new_id, sse
from providers.simulators.openai import OpenAICompatibleSimulator


class GeminiSimulator(OpenAICompatibleSimulator):
    provider = "gemini"
    prefixes = ("/v1beta/openai",)

    def routes(self) -> list[web.RouteDef]:
        answers = {
            "generateContent": self.generate,
            "streamGenerateContent": self.generate,
            "embedContent": self.embed_content,
            "batchEmbedContents": self.embed_content,
            "countTokens": self.count_content,
        }
        return [
            *super().routes(),
            *(web.post(f"/{{version}}/models/{{model}}:{n}", self.guarded(a)) for n, a in answers.items()),
            web.get("/{version}/models", self.guarded(self.list_native_models)),
            web.get("/{version}/models/{id}", self.guarded(self.get_model)),
        ]

    def credential_in(self, request: web.Request) -> str:
        if request.path.startswith(self.prefixes):
            return super().credential_in(request)
        return request.headers.get("x-goog-api-key", "")

    def error(self, status: int, message: str) -> web.Response:
        """A wrong key is a 400 here."""
        error: Json = {
            "code": 400 if status == 401 else status,
            "message": message,
            "status": "INVALID_ARGUMENT",
        }
        if status == 401:
            error["details"] = [{"reason": "API_KEY_INVALID"}]
        return web.json_response({"error": error}, status=error["code"])

    async def generate(self, request: web.Request, asked: Json) -> web.StreamResponse:
        id, model = new_id(""), request.match_info["model"]
        self.charge(id, model)
        prompt, thoughts = self.input_tokens + self.cached_tokens, self.output_tokens // 2
        so_far = {"promptTokenCount": prompt, "totalTokenCount": prompt}
        final = so_far | {
            "cachedContentTokenCount": self.cached_tokens,
            "candidatesTokenCount": self.output_tokens - thoughts,
            "thoughtsTokenCount": thoughts,
            "totalTokenCount": prompt + self.output_tokens,
        }

        def chunk(text: str, usage: Json, **ending: str) -> Json:
            candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "index": 0, **ending}
            return {
                "candidates": [candidate],
                "usageMetadata": usage,
                "modelVersion": model,
                "responseId": id,
            }

        if request.path.endswith(":generateContent"):
            return web.json_response(chunk(self.text, final, finishReason="STOP"))
        chunks = [*(chunk(word, so_far) for word in self.words()), chunk("", final, finishReason="STOP")]
        if request.query.get("alt") == "sse":
            return await self.stream(request, [sse(chunk, end="\r\n\r\n") for chunk in chunks])
        elements = [("\n,\r\n" if n else "[") + json.dumps(chunk, indent=2) for n, chunk in enumerate(chunks)]
        return await self.stream(request, [*elements, "\n]"], "application/json")

    async def embed_content(self, request: web.Request, asked: Json) -> web.Response:
        self.charge(new_id(""), request.match_info["model"], writes=False)
        vector = {"values": [0.6, 0.8]}
        made = (
            {"embeddings": [vector] * len(asked["requests"])}
            if "requests" in asked
            else {"embedding": vector}
        )
        return web.json_response({**made, "usageMetadata": {"promptTokenCount": self.input_tokens}})

    async def count_content(self, request: web.Request, asked: Json) -> web.Response:
        return web.json_response({"totalTokens": self.input_tokens})

    async def list_native_models(self, request: web.Request, asked: Json) -> web.Response:
        return web.json_response(
            {"models": [{"name": f"models/{id}"} for id in self.prices if "gemini" in id]}
        )
