"""A queued input as a provider's request: on the engine's model, within its output limit, and planned."""

from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from billing import ownership
from billing.book import Caller, Reason, Refused, Reserve
from billing.calls import Call
from billing.catalog import Catalog
from billing.ids import new_id
from billing.models import Engine, Task, Venue
from billing.text import clean
from providers.adapters import ADAPTERS
from providers.adapters.base import BadRequest, Request, Route
from providers.upstreams import Target
from tenants.models import Scope

Endpoint = Engine.Endpoint

# Each adapter forwards only those that its provider knows.
HEADERS = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
# The member that tells an input's shape, and the endpoints that take it.
SHAPES = {
    "messages": (Endpoint.MESSAGES, Endpoint.CHAT),
    "contents": (Endpoint.GENERATE_CONTENT,),
    "input": (Endpoint.RESPONSES, Endpoint.EMBEDDINGS),
    "content": (Endpoint.EMBEDDINGS,),
    "prompt": (Endpoint.IMAGES,),
}

encode = msgspec.json.Encoder(decimal_format="number").encode
decode = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode


def endpoints_of(provider: str) -> list[str]:
    served = {route.endpoint for route in ADAPTERS[provider].routes if route.method == "POST"}
    return [endpoint for endpoint in Endpoint.values if endpoint in served]


def call_for(task: Task, engine: Engine, known: Catalog, venue: str = Venue.CLOUD) -> Call:
    """A new attempt's call. Raises `Refused` if this engine cannot take the input."""
    target = known.pricing.upstreams.get(engine.upstream)
    if target is None:
        raise Refused(
            Reason.UPSTREAM_UNAVAILABLE,
            f"The upstream of the engine {engine.name} is gone. Tell the operator.",
        )
    # Only the engine's timeout cuts a call short.
    target = replace(target, timeout_seconds=engine.timeout_seconds + 1)
    try:
        asked = decode(task.input or "{}")
        route = _route(engine, target, asked)
        body = encode(_fitted(asked, engine, route, target.provider))
        request = Request("POST", route.path.replace("{model}", engine.model), "", HEADERS, body)
        found = ADAPTERS[target.provider].match("POST", request.path)
        if not found:
            raise BadRequest(f"The engine's model, {engine.model}, is not one of {target.provider}'s names.")
        plan = found[0].plan(request, found[1], target)
        if plan.job:
            raise BadRequest(
                "This would start a job at the provider. Leave out `background`, or use the gateway."
            )
        for demand in plan.demands:
            if demand.model != plan.demands[0].model:
                raise _another_model(demand.model, engine)
    except BadRequest as error:
        raise Refused(Reason.INVALID_REQUEST, clean(str(error), 1000)) from None
    caller = Caller(
        key_id=task.key_id,
        scope=Scope.QUEUE.value,
        venue=str(venue),
        user=task.user,
        tags=task.tags,
        actor="" if task.key_id else task.actor,
        reference=task.id,
    )
    return Call(new_id(), task.tenant_id, caller, target, route.endpoint, request, plan)


def reservation(call: Call, known: Catalog, **terms: Any) -> Reserve:
    """Check that the ids in the call are the tenant's, and quote it."""
    exempt, refs = known.access.tenants[call.tenant_id].exempt, call.plan.refs
    owned = ownership.check_owned(call.tenant_id, call.target.name, refs, exempt=exempt) if refs else {}
    return call.reservation(known, passed_tokens=ownership.passed_tokens(owned.values()), **terms)


def _route(engine: Engine, target: Target, asked: dict[str, Any]) -> Route:
    served = [engine.endpoint] if engine.endpoint else endpoints_of(target.provider)
    if not engine.endpoint and "embed" in engine.model and Endpoint.EMBEDDINGS in served:
        served = [Endpoint.EMBEDDINGS]
    routes = [
        r for r in ADAPTERS[target.provider].routes if r.method == "POST" and "{deployment}" not in r.path
    ]
    # A base URL may already end with the version that a path begins with.
    routes.sort(key=lambda route: target.base_url.endswith("/" + route.path.split("/")[1]))
    shapes = {
        member: route
        for member, endpoints in SHAPES.items()
        for endpoint in reversed(endpoints)
        for route in reversed(routes)
        if route.endpoint == endpoint in served and ("{model}" in route.path) == member.startswith("content")
    }
    for member, route in shapes.items():
        if member in asked:
            return route
    members = " or ".join(f"`{member}`" for member in shapes) or "another engine"
    raise BadRequest(
        f"The input is not a request that {engine.name} serves. Send {target.provider}'s, with {members}."
    )


def _fitted(asked: dict[str, Any], engine: Engine, route: Route, provider: str) -> dict[str, Any]:
    if asked.get("stream"):
        raise BadRequest("A queued call keeps a whole reply, and cannot stream. Leave out `stream`.")
    if (model := asked.pop("model", None)) not in (None, engine.model, f"models/{engine.model}"):
        raise _another_model(str(model), engine)
    if "{model}" not in route.path:
        asked = {"model": engine.model, **asked}

    limit = engine.max_output_tokens
    match route.endpoint:
        case Endpoint.CHAT:
            # OpenAI's reasoning models refuse the older name, and several other hosts ignore the newer.
            newer = provider in ("openai", "azure") and asked.get("max_tokens") is None
            names = ["max_tokens", "max_completion_tokens"]
            _cap(asked, limit, *(reversed(names) if newer else names))
        case Endpoint.MESSAGES:
            _cap(asked, limit, "max_tokens")
        case Endpoint.RESPONSES:
            _cap(asked, limit, "max_output_tokens")
        case Endpoint.GENERATE_CONTENT:
            name = "generation_config" if "generation_config" in asked else "generationConfig"
            config = asked[name] = asked.get(name) or {}
            if not isinstance(config, dict):
                raise BadRequest(f"`{name}` is not an object. Correct it.")
            _cap(config, limit, "maxOutputTokens", "max_output_tokens")
    return asked


def _cap(members: dict[str, Any], limit: int, *names: str) -> None:
    """Leave the lowest of the limits, under the first of its names."""
    for name in names:
        if (given := members.pop(name, None)) is not None:
            if type(given) is not int or given < 1:
                raise BadRequest(f"`{name}` is not a whole number above 0. Correct it, or leave it out.")
            limit = min(limit, given)
    members[names[0]] = limit


def _another_model(model: str, engine: Engine) -> BadRequest:
    return BadRequest(
        f"The input asks for the model {clean(model)}, and the engine {engine.name} is pinned to {engine.model}. "
        "Leave the model out, or use another engine."
    )
