"""The frame of a stand-in provider whose work ends later."""

import base64
import uuid
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar

from aiohttp import web

from providers.simulators.base import Billed, Handler, Simulator

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
CREATED_AT = "2027-01-01T00:00:00Z"


@dataclass
class Job:
    id: str
    model: str
    request: dict[str, Any]
    polls_left: int
    ending: str
    state: str = "running"
    usd: Decimal = Decimal(0)


class KeyedSimulator(Simulator):
    """Answers 401 unless a request carries the credential. Its media is public, as a CDN's is."""

    key_header: ClassVar[str] = "authorization"
    key_scheme: ClassVar[str] = "Bearer "

    def endpoints(self) -> list[web.RouteDef]:
        raise NotImplementedError

    def key(self) -> str:
        return self.key_scheme + self.credential

    def routes(self) -> list[web.RouteDef]:
        def keyed(handler: Any) -> Handler:
            async def check(request: web.Request) -> web.StreamResponse:
                if request.headers.get(self.key_header) != self.key():
                    return web.json_response({"detail": "Invalid credential"}, status=401)
                return await handler(request)

            return check

        async def media(request: web.Request) -> web.Response:
            return web.Response(body=PNG, content_type="image/png")

        endpoints = [web.route(r.method, r.path, keyed(r.handler)) for r in self.endpoints()]
        return [web.get("/media/{name}", media), *endpoints]


class JobSimulator(KeyedSimulator):
    """Set these attributes before a submit to choose how that job goes."""

    states: ClassVar[dict[str, str]]  # the provider's word for "running" and for each ending that it has

    polls_until_end = 1  # this many polls find the job running
    ending = "succeeded"  # a key of `states`; any other word is sent as it is, as a state new to us
    garbled_polls = 0  # the next so many polls, of any job, are cut off in the middle
    seconds = 12  # the length of media whose request leaves it open

    def __init__(self, *, remember: int | None = None) -> None:
        super().__init__(remember=remember)
        self.jobs: dict[str, Job] = {}
        self.files: dict[str, dict[str, Any]] = {}

    def price(self, job: Job) -> Decimal:
        """What a job costs if it succeeds."""
        raise NotImplementedError

    def accept(self, model: str, request: dict[str, Any]) -> Job:
        job = Job(str(uuid.uuid4()), model, request, self.polls_until_end, self.ending)
        self.jobs[job.id] = job
        return job

    def find(self, job_id: str) -> Job:
        if job_id not in self.jobs:
            raise not_found()
        return self.jobs[job_id]

    def poll(self, job_id: str) -> Job:
        if self.garbled_polls:
            self.garbled_polls -= 1
            raise web.HTTPOk(text='{"status": "succ', content_type="application/json")
        job = self.find(job_id)
        if job.polls_left:
            job.polls_left -= 1
        else:
            self.end(job, job.ending)
        return job

    def end(self, job: Job, ending: str) -> None:
        if job.state != "running":
            return
        job.state = ending
        if ending == "succeeded":
            job.usd = self.price(job)
            self.bill.append(Billed(job.id, job.model, job.usd))

    def word(self, job: Job) -> str:
        return self.states.get(job.state, job.state)

    def media_urls(self, job: Job, count: int = 1, extension: str = "png") -> list[str]:
        return [f"{self.url}/media/{job.id}-{index}.{extension}" for index in range(count)]

    def keep_file(self, **fields: Any) -> dict[str, Any]:
        file = {"id": str(uuid.uuid4()), "created_at": CREATED_AT, **fields}
        self.files[file["id"]] = file
        return file

    async def file(self, request: web.Request) -> web.Response:
        """Read or delete an upload."""
        if (file := self.files.get(request.match_info["id"])) is None:
            raise not_found()
        if request.method == "GET":
            return web.json_response(file)
        del self.files[file["id"]]
        return web.Response(status=204)


def not_found() -> web.HTTPNotFound:
    return web.HTTPNotFound(text='{"detail": "Not found"}', content_type="application/json")
