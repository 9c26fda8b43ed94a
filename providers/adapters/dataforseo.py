"""DataForSEO. It bills at the post and reports the cost, so a post is one call however many tasks it makes."""

import base64
import re
from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Struct, json

from providers import units
from providers.adapters import bodies
from providers.adapters.base import Adapter, BadRequest, Plan, Request, Route
from providers.adapters.counts import amount
from providers.adapters.prompts import distinct
from providers.adapters.replies import RelayReader, Replies, created, decode, decoder_for
from providers.upstreams import Target
from providers.usage import Demand, Reading, Ref, Usage

TASK = "task"

# Done, created, still running, done with no results, and done with some of them.
_GOOD_CODES = {20000, 20100, 40601, 40602, 40102, 40106}
# A path that goes on after one of these words may still be routed to it.
_NOT_AN_API = re.compile(
    r"[^a-z_/]|(^|/)(appendix|errors|id_list|live|task_get|task_post|tasks_fixed|tasks_ready)(/|$)"
)
_OTHER_POSTS = (
    *("serp/screenshot", "serp/ai_summary"),
    *(f"on_page/{name}" for name in ("instant_pages", "page_screenshot", "content_parsing", "force_stop")),
    *(f"on_page/{name}" for name in ("pages", "pages_by_resource", "resources", "links", "raw_html")),
    *(f"on_page/{name}" for name in ("duplicate_tags", "duplicate_content", "redirect_chains", "waterfall")),
    *(f"on_page/{name}" for name in ("non_indexable", "keyword_density", "microdata")),
)
_CATALOGS = (
    "locations",
    "locations/{country}",
    "languages",
    "locations_and_languages",
    "categories",
    "models",
    "available_filters",
)


class _Task(Struct):
    id: Any = None
    status_code: Any = None
    cost: Any = None


class _Reply(Struct):
    status_code: int
    cost: Any = None
    tasks: list[_Task] | None = None


_REPLY = decoder_for(_Reply)
_TASKS = json.Decoder(Annotated[list[dict[str, Any]], Meta(min_length=1)] | dict[str, dict[str, Any]])


def _read(body: bytes, reading: Reading) -> None:
    if (reply := decode(body, _REPLY)) is None:
        return
    tasks = reply.tasks or []
    failed = [str(task.status_code)[:20] for task in tasks if amount(task.status_code) not in _GOOD_CODES]
    costs = [cost for task in tasks if (cost := amount(task.cost)) is not None]
    total = amount(reply.cost)
    reading.reported_usd = sum(costs, Decimal(0)) if total is None and costs else total
    reading.complete = True
    for task in tasks:
        created(reading, TASK, task.id)
    if reply.status_code != 20000:
        reading.error = f"status {reply.status_code}"
    elif tasks and len(failed) == len(tasks):
        reading.error = f"status {failed[0]}"
    else:
        reading.content_seen = True
        reading.usage = [Usage(units={units.REQUESTS: Decimal(len(tasks) - len(failed))})] if tasks else []
        if failed:
            reading.notes.append(
                f"{len(failed)} of {len(tasks)} tasks failed, the first with status {failed[0]}"
            )


def _api(request: Request, fields: dict[str, str]) -> str:
    api = fields.get("api") or request.path.removeprefix("/v3/")
    if _NOT_AN_API.search(api) or len(api) > 200:
        raise BadRequest(
            "This path is not one of DataForSEO's APIs. Spell it as the provider's reference does."
        )
    return api


def _post(request: Request, fields: dict[str, str], target: Target) -> Plan:
    bodies.check_breadth(request.body)
    api, posted = _api(request, fields), bodies.read_json(request.body, _TASKS)
    bodies.refuse_repeated_keys(request.body)
    tasks = list(posted.values()) if isinstance(posted, dict) else posted  # its own examples number them
    ids = [value for task in tasks for name, value in task.items() if name.lower() in ("id", "task_id")]
    demand = Demand(
        model=api, output_limit=0, units={units.REQUESTS: Decimal(len(tasks))}, cost_reported=True
    )
    refs = distinct([Ref(TASK, str(id)) for id in ids if id is not None])
    return Plan(body=request.body, reader=Replies(_read), demands=[demand], refs=refs)


def _get(request: Request, fields: dict[str, str], target: Target) -> Plan:
    """Free, though its reply may repeat the cost of the post."""
    _api(request, {"api": fields.get("api", "on_page")})
    if not fields.get("format", "advanced").isalpha():
        raise BadRequest("The format must be a word, such as advanced, regular or html.")
    return Plan(body=b"", reader=RelayReader, refs=[Ref(TASK, fields["id"])] if "id" in fields else [])


def _metered(path: str, endpoint: str) -> Route:
    return Route(
        method="POST", path=f"/v3/{path}", endpoint=endpoint, plan=_post, pricing="the reported cost"
    )


def _free(path: str, endpoint: str) -> Route:
    return Route(method="GET", path=f"/v3/{path}", endpoint=endpoint, plan=_get, metered=False)


class DataForSEO(Adapter):
    """The upstream's credential is `login:password`."""

    name = "dataforseo"
    base_url = "https://api.dataforseo.com"
    balance_errors = re.compile(rb'"status_code": ?(40200|40203|40210)\b')
    credential_errors = re.compile(rb'"status_code": ?(40100|40104|40201|40207)\b')
    routes = [
        _metered("{api:path}/live", "live"),
        _metered("{api:path}/live/{format}", "live"),
        _metered("{api:path}/task_post", "task_post"),
        *(_metered(path, "live") for path in _OTHER_POSTS),
        _free("{api:path}/task_get/{id}", "task_get"),
        _free("{api:path}/task_get/{format}/{id}", "task_get"),
        _free("on_page/summary/{id}", "task_get"),
        *(_free(f"{{api:path}}/{name}", "catalog") for name in _CATALOGS),
    ]

    def caller_key(self, request: Request) -> str:
        """Either half of a Basic login may be the key, which is longer than any placeholder in the other."""
        token = super().caller_key(request)
        if not request.headers.get("authorization", "").lower().startswith("basic "):
            return token
        try:
            name, _, password = base64.b64decode(token).decode().partition(":")
        except ValueError:
            return ""
        return max(password, name, key=len)

    def authorization(self, credential: str) -> dict[str, str]:
        return {"authorization": f"Basic {base64.b64encode(credential.encode()).decode()}"}

    def forwards(self, parameter: str) -> bool:
        return False

    def error_body(self, status: int, code: str, message: str) -> bytes:
        reply = {"status_code": status * 100, "status_message": message, "code": code}
        return json.encode(reply | {"cost": 0, "tasks_count": 0, "tasks_error": 0, "tasks": None})
