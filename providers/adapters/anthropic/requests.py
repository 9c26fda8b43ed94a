"""Requests for messages."""

from decimal import Decimal
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct, json

from providers import units
from providers.adapters.anthropic.replies import MessageStream, read_message
from providers.adapters.base import BadRequest, Plan
from providers.adapters.bodies import Limit, Name, read_object, refuse_repeated_keys
from providers.adapters.prompts import TOOL_USES, Part, Prompt, Tool, distinct, tool_results
from providers.adapters.replies import Replies, apply_modifiers
from providers.usage import Demand, Ref


class Skill(Struct, gc=False):
    skill_id: str
    type: str = ""


class Container(Struct, gc=False):
    id: str | None = None
    skills: list[Skill] | None = None


class Continued(Struct, gc=False):
    previous_message_id: str | None = None


class Fallback(Struct, gc=False):
    model: Name
    max_tokens: Limit | None = None


class MessageRequest(Struct, gc=False):
    model: Name
    max_tokens: Limit | None = None
    messages: list[Part] = []
    system: str | list[Part] | None = None
    stream: bool | None = None
    tools: list[Tool] | None = None
    speed: Name | None = None
    inference_geo: Name | None = None
    container: str | Container | None = None
    thread: Continued | None = None
    diagnostics: Continued | None = None
    fallbacks: str | Annotated[list[Fallback], Meta(max_length=10)] | None = None
    billing_policy: dict[str, Any] | None = None


_REQUEST = json.Decoder(MessageRequest)


def plan_message(body: bytes) -> Plan:
    asked, _ = read_object(body, _REQUEST)
    if isinstance(asked.fallbacks, str):
        raise BadRequest("Default fallbacks do not say which model may answer. List them in `fallbacks`.")
    if asked.billing_policy and asked.billing_policy.get("bill_to") not in (None, "self"):
        raise BadRequest("`billing_policy` would bill another organization. Send the request without it.")
    prompt = Prompt(body, asked.messages + asked.system if isinstance(asked.system, list) else asked.messages)
    demand = Demand(model=asked.model, input_tokens=prompt.tokens, output_limit=asked.max_tokens)
    if b'"cache_control"' in body:
        unit = units.CACHE_WRITE_1H_TOKENS if b'"1h"' in body else units.CACHE_WRITE_TOKENS
        demand.max_units[unit] = Decimal(prompt.tokens)
    demands = [demand, *_size_tools(demand, [*(asked.tools or ()), *prompt.tools])]
    for fallback in asked.fallbacks or ():
        limit = fallback.max_tokens or asked.max_tokens
        demands.append(
            Demand(model=fallback.model, input_tokens=prompt.tokens, output_limit=limit, contingent=True)
        )

    kept = bool(asked.thread or asked.diagnostics)
    replies = Replies(partial(read_message, kept=kept), partial(MessageStream, kept=kept), bool(asked.stream))
    plan = Plan(body=body, reader=replies, demands=demands, refs=distinct(prompt.refs + _refs(asked, body)))
    if asked.speed or asked.inference_geo:
        chosen = {units.SPEED: asked.speed, units.REGION: asked.inference_geo}
        apply_modifiers(plan, {name: value for name, value in chosen.items() if value})
    return plan


def _size_tools(demand: Demand, tools: list[Tool]) -> list[Demand]:
    """Add the fees of the provider's own tools to the demand, and return what else they may use."""
    more = []
    for tool in tools:
        if not tool.type:
            continue
        uses = tool.max_uses or TOOL_USES
        if tool.type.startswith("web_search"):
            demand.max_units[units.WEB_SEARCHES] = demand.max_units.get(units.WEB_SEARCHES, Decimal(0)) + uses
        if tool.type.startswith(("web_search", "web_fetch")):
            more.append(tool_results(demand.model, uses))
        elif tool.model:  # an advisor, which reads the whole conversation
            limit = tool.max_tokens or demand.output_limit
            advice = Demand(model=tool.model, input_tokens=demand.input_tokens, output_limit=limit)
            advice.choices, advice.contingent = tool.max_uses or 1, True
            more.append(advice)
    if len(more) > 10:
        raise BadRequest("The request has over 10 tools that the provider runs. Give each kind once.")
    return more


def _refs(asked: MessageRequest, body: bytes) -> list[Ref]:
    if not (asked.container or asked.thread or asked.diagnostics):
        return []
    refuse_repeated_keys(body)
    container = Container(asked.container) if isinstance(asked.container, str) else asked.container
    refs = [
        Ref("message", earlier.previous_message_id)
        for earlier in (asked.thread, asked.diagnostics)
        if earlier and earlier.previous_message_id
    ]
    if container:
        refs += [Ref("container", container.id)] if container.id else []
        refs += [
            Ref("skill", skill.skill_id) for skill in container.skills or () if skill.type != "anthropic"
        ]
    return refs
