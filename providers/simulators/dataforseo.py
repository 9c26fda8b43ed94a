"""A stand-in for DataForSEO, which bills at the post and reports its errors inside a 200."""

import base64
import uuid
from decimal import Decimal
from typing import Any

from aiohttp import web

from providers.simulators.base import Billed
from providers.simulators.jobs import KeyedSimulator

_LIVE_USD, _POSTED_USD = Decimal("0.002"), Decimal("0.0006")


def _reply(tasks: list[dict[str, Any]]) -> web.Response:
    cost = sum(Decimal(str(task["cost"])) for task in tasks)
    top = {"status_code": 20000, "status_message": "Ok.", "cost": float(cost), "tasks_count": len(tasks)}
    return web.json_response({**top, "tasks": tasks})


class DataForSEOSimulator(KeyedSimulator):
    """A task with no keyword is refused for nothing, and the keyword "unlucky" fails and is billed."""

    provider = "dataforseo"
    credential = "simulated-login:simulated-password"

    def key(self) -> str:
        return f"Basic {base64.b64encode(self.credential.encode()).decode()}"

    def endpoints(self) -> list[web.RouteDef]:
        return [
            web.post("/v3/{api:.+}/live/{format}", self.post),
            web.post("/v3/{api:.+}/task_post", self.post),
            web.get("/v3/{api:.+}/task_get/{format}/{id}", self.get),
        ]

    def run(self, api: str, task: dict[str, Any], *, live: bool) -> dict[str, Any]:
        task_id, usd = str(uuid.uuid4()), _LIVE_USD if live else _POSTED_USD
        if "keyword" not in task:
            return {"id": task_id, "status_code": 40501, "status_message": "Invalid Field.", "cost": 0}
        self.bill.append(Billed(task_id, api, usd))
        code, message = (20000, "Ok.") if live else (20100, "Task Created.")
        if task["keyword"] == "unlucky":
            code, message = 40101, "Internal SE Server Error."
        result = [{"keyword": task["keyword"], "items": []}] if code == 20000 else None
        return {
            "id": task_id,
            "status_code": code,
            "status_message": message,
            "cost": float(usd),
            "result": result,
        }

    async def post(self, request: web.Request) -> web.Response:
        path = request.match_info
        return _reply([self.run(path["api"], task, live="format" in path) for task in await request.json()])

    async def get(self, request: web.Request) -> web.Response:
        # A get may repeat the cost of the post, though it is free.
        task = {"id": request.match_info["id"], "status_code": 20000, "cost": float(_POSTED_USD)}
        return _reply([{**task, "result": [{"items": []}]}])
