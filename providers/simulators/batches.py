"""OpenAI and Anthropic with their work that ends later: files, batches and background responses."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from aiohttp import web
from multipart import MultipartParser, parse_options_header

from providers.simulators.anthropic import AnthropicSimulator
from providers.simulators.language import Json, LanguageSimulator, new_id, sse
from providers.simulators.openai import OpenAISimulator


@dataclass
class Later:
    shown: Json
    polls_left: int
    end: Callable[[str], None]  # brings `shown` to an ending, and bills the work
    ending: str
    ended: bool = False

    def finish(self, ending: str) -> Json:
        if not self.ended:
            self.ended = True
            self.end(ending)
        return self.shown

    def poll(self) -> Json:
        self.polls_left -= 1
        return self.shown if self.polls_left >= 0 else self.finish(self.ending)


class BatchSimulator(LanguageSimulator):
    """Set these attributes before a submit to choose how that job goes."""

    polls_until_end = 1  # this many polls find the job running
    ending = "completed"  # or failed, cancelled or expired; any other word is a state that is new to us
    finished_lines = 1  # of a batch that is canceled or expires
    failed_lines: frozenset[str] = frozenset()  # by custom_id
    garbled_lines: frozenset[str] = frozenset()  # billed, but cut short in the results

    def __init__(self, *, remember: int | None = None) -> None:
        super().__init__(remember=remember)
        self.jobs: dict[str, Later] = {}

    def later(self, shown: Json, end: Callable[[str], None]) -> Json:
        self.jobs[shown["id"]] = Later(shown, self.polls_until_end, end, self.ending)
        return shown

    def fate(self, position: int, custom_id: str, ending: str) -> str:
        if ending != "completed" and position >= self.finished_lines:
            return ending
        return "failed" if custom_id in self.failed_lines else "completed"

    def halve_last_charge(self) -> None:
        self.bill[-1].usd /= 2

    def jsonl(self, lines: list[Json]) -> bytes:
        cut = [json.dumps(line)[: 20 if line["custom_id"] in self.garbled_lines else None] for line in lines]
        return "".join(f"{line}\n" for line in cut).encode()

    def page(self, request: web.Request, oldest_first: list[Json], after: str) -> web.Response:
        items, limit = oldest_first[::-1], int(request.query.get("limit", 20))
        if cursor := request.query.get(after):
            items = items[[item["id"] for item in items].index(cursor) + 1 :]
        data = items[:limit]
        edges = {"first_id": data[0]["id"], "last_id": data[-1]["id"]} if data else {}
        return web.json_response({"object": "list", "data": data, "has_more": len(items) > limit, **edges})

    def batches(self) -> list[Json]:
        return [job.shown for job in self.jobs.values() if "request_counts" in job.shown]

    async def poll(self, request: web.Request, asked: Json) -> web.Response:
        job = self.jobs.get(request.match_info["id"])
        return web.json_response(job.poll()) if job else self.error(404, "No such job.")

    async def cancel(self, request: web.Request, asked: Json) -> web.Response:
        job = self.jobs.get(request.match_info["id"])
        return web.json_response(job.finish("cancelled")) if job else self.error(404, "No such job.")

    def serving(self, *answers: tuple[str, str, Any]) -> list[web.RouteDef]:
        return [web.route(method, path, self.guarded(answer)) for method, path, answer in answers]


class OpenAIJobsSimulator(BatchSimulator, OpenAISimulator):
    def __init__(self, *, remember: int | None = None) -> None:
        super().__init__(remember=remember)
        self.files: dict[str, tuple[Json, bytes]] = {}

    def routes(self) -> list[web.RouteDef]:
        return super().routes() + self.serving(
            ("POST", "/v1/files", self.upload),
            ("GET", "/v1/files", self.list_files),
            ("GET", "/v1/files/{id}", self.file),
            ("GET", "/v1/files/{id}/content", self.file),
            ("DELETE", "/v1/files/{id}", self.file),
            ("POST", "/v1/batches", self.submit),
            ("GET", "/v1/batches", self.list_batches),
            ("GET", "/v1/batches/{id}", self.poll),
            ("POST", "/v1/batches/{id}/cancel", self.cancel),
            ("POST", "/v1/responses/{id}/cancel", self.cancel),
        )

    def keep(self, content: bytes, purpose: str) -> Json:
        file = {"id": new_id("file-"), "object": "file", "bytes": len(content), "created_at": 1}
        file |= {"filename": "file.jsonl", "purpose": purpose, "status": "processed"}
        self.files[str(file["id"])] = file, content
        return file

    async def upload(self, request: web.Request, asked: Json) -> web.Response:
        boundary = parse_options_header(request.headers["content-type"])[1]["boundary"]
        parts = {part.name: part for part in MultipartParser(BytesIO(await request.read()), boundary)}
        return web.json_response(self.keep(parts["file"].raw, parts["purpose"].value))

    async def list_files(self, request: web.Request, asked: Json) -> web.Response:
        return self.page(request, [file for file, _ in self.files.values()], "after")

    async def file(self, request: web.Request, asked: Json) -> web.Response:
        if (id := request.match_info["id"]) not in self.files:
            return self.error(404, f"No such File object: {id}")
        if request.method == "DELETE":
            del self.files[id]
            return web.json_response({"id": id, "object": "file", "deleted": True})
        file, content = self.files[id]
        return web.Response(body=content) if request.path.endswith("/content") else web.json_response(file)

    async def list_batches(self, request: web.Request, asked: Json) -> web.Response:
        return self.page(request, self.batches(), "after")

    async def submit(self, request: web.Request, asked: Json) -> web.Response:
        if asked["input_file_id"] not in self.files:
            return self.error(404, "No such File object.")
        text = self.files[asked["input_file_id"]][1]
        lines = [json.loads(line) for line in text.splitlines() if line.strip()]
        batch = asked | {"id": new_id("batch_"), "object": "batch", "created_at": 1, "status": "in_progress"}
        batch |= {"output_file_id": None, "error_file_id": None}
        batch["request_counts"] = {"total": len(lines), "completed": 0, "failed": 0}
        return web.json_response(self.later(batch, lambda ending: self.end_batch(batch, lines, ending)))

    def end_batch(self, batch: Json, lines: list[Json], ending: str) -> None:
        batch["status"], outputs, errors = ending, list[Json](), list[Json]()
        for position, line in enumerate(lines if ending in ("completed", "cancelled", "expired") else []):
            result = {"custom_id": line["custom_id"], "response": None, "error": None}
            if (fate := self.fate(position, line["custom_id"], ending)) == "completed":
                outputs.append(result | {"response": {"status_code": 200, "body": self.answer(line)}})
            else:
                errors.append(result | {"error": {"code": f"batch_{fate}", "message": "It did not run."}})
        batch["request_counts"] |= {"completed": len(outputs), "failed": len(errors)}
        given, made = self.input_tokens * len(outputs), self.output_tokens * len(outputs)
        batch["usage"] = {"input_tokens": given, "output_tokens": made, "total_tokens": given + made}
        for field, results in (("output_file_id", outputs), ("error_file_id", errors)):
            batch[field] = self.keep(self.jsonl(results[::-1]), "batch_output")["id"] if results else None

    def answer(self, line: Json) -> Json:
        id, model = new_id("line_"), line["body"]["model"]
        if line["url"] == "/v1/embeddings":
            self.charge(id, model, writes=False)
            usage: Json = {"prompt_tokens": self.input_tokens, "total_tokens": self.input_tokens}
        else:
            names = ("input", "output") if line["url"] == "/v1/responses" else ("prompt", "completion")
            usage = self.usage(id, model, *names)
        self.halve_last_charge()
        return {"id": id, "model": model, "status": "completed", "service_tier": "default", "usage": usage}

    async def respond(self, request: web.Request, asked: Json) -> web.StreamResponse:
        if not asked.get("background"):
            return await super().respond(request, asked)
        response = {"id": new_id("resp_"), "object": "response", "created_at": 1, "model": asked["model"]}
        response |= {"status": "queued", "store": asked.get("store", True), "output": [], "usage": None}

        def end(ending: str) -> None:
            response["status"] = ending
            if ending == "completed":
                part = {"type": "output_text", "text": self.text, "annotations": []}
                item = {"id": new_id("msg_"), "type": "message", "role": "assistant", "content": [part]}
                usage = self.usage(response["id"], asked["model"], "input", "output")
                response.update(output=[item], usage=usage)
            elif ending == "failed":
                response["error"] = {"code": "server_error", "message": "The model failed."}

        self.later(response, end)
        return (
            await self.watch(request, response["id"]) if asked.get("stream") else web.json_response(response)
        )

    async def watch(self, request: web.Request, id: str) -> web.StreamResponse:
        def events() -> Iterator[Json]:
            job = self.jobs[id]
            yield {"type": "response.created", "response": job.shown | {"status": "queued", "usage": None}}
            yield from ({"type": "response.output_text.delta", "delta": word} for word in self.words())
            ended = job.finish(job.ending)
            yield {"type": f"response.{ended['status']}", "response": ended}

        return await self.stream(request, (sse(event, named=True) for event in events()))

    async def stored_response(self, request: web.Request, asked: Json) -> Any:
        if (id := request.match_info["id"]) not in self.jobs:
            return await super().stored_response(request, asked)
        if request.method == "DELETE":
            del self.jobs[id]
            return web.json_response({"id": id, "object": "response", "deleted": True})
        streamed = request.query.get("stream") == "true"
        return await (self.watch(request, id) if streamed else self.poll(request, asked))


class AnthropicJobsSimulator(BatchSimulator, AnthropicSimulator):
    _TYPES = {"completed": "succeeded", "failed": "errored", "cancelled": "canceled", "expired": "expired"}

    def __init__(self, *, remember: int | None = None) -> None:
        super().__init__(remember=remember)
        self.results: dict[str, bytes] = {}

    def routes(self) -> list[web.RouteDef]:
        return super().routes() + self.serving(
            ("POST", "/v1/messages/batches", self.submit),
            ("GET", "/v1/messages/batches", self.list_batches),
            ("GET", "/v1/messages/batches/{id}", self.poll),
            ("POST", "/v1/messages/batches/{id}/cancel", self.cancel),
            ("GET", "/v1/messages/batches/{id}/results", self.ended),
            ("DELETE", "/v1/messages/batches/{id}", self.ended),
        )

    async def list_batches(self, request: web.Request, asked: Json) -> web.Response:
        return self.page(request, self.batches(), "after_id")

    async def submit(self, request: web.Request, asked: Json) -> web.Response:
        lines, id = asked["requests"], new_id("msgbatch_")
        counts = dict.fromkeys(self._TYPES.values(), 0) | {"processing": len(lines)}
        batch = {
            "id": id,
            "type": "message_batch",
            "processing_status": "in_progress",
            "request_counts": counts,
        }

        def end(ending: str) -> None:
            results = []
            for position, line in enumerate(lines):
                result: Json = {"type": self._TYPES[self.fate(position, line["custom_id"], ending)]}
                if result["type"] == "succeeded":
                    result["message"] = message = self.answer(line["params"])
                    self.charge(message["id"], message["model"])
                    self.halve_last_charge()
                counts[result["type"]] += 1
                results.append({"custom_id": line["custom_id"], "result": result})
            counts["processing"], self.results[id] = 0, self.jsonl(results[::-1])
            batch.update(
                processing_status="ended", results_url=f"{self.url}/v1/messages/batches/{id}/results"
            )

        return web.json_response(self.later(batch, end))

    async def ended(self, request: web.Request, asked: Json) -> web.Response:
        """Read the results of a batch, or delete it."""
        if "anthropic-version" not in request.headers:
            return self.error(400, "anthropic-version: header is required")
        if (id := request.match_info["id"]) not in self.results:
            return self.error(404, "No such batch has ended.")
        if request.method == "GET":
            return web.Response(body=self.results[id], content_type="application/x-jsonl")
        del self.results[id], self.jobs[id]
        return web.json_response({"id": id, "type": "message_batch_deleted"})
