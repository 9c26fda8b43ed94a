"""What requests for chat completions and for responses have in common."""

from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Struct

from providers import units
from providers.adapters.base import BadRequest
from providers.adapters.bodies import Name
from providers.adapters.prompts import TOOL_USES, Prompt, Tool, tier_asked, tool_results
from providers.usage import Demand, Ref

MIN_CACHED_TOKENS = 1_024
DEFAULT_IMAGE_TOOL_MODEL = "gpt-image-1"
IMAGE_TOOL_TOKENS = 8_000

# Features that make the provider bill for other models, or at another time, than the reply reports.
_UNMETERED = ("compound_custom", "data_sources", "deferred", "preset", "safety_model")
_OPENROUTER_EXTRAS = {
    *("web", "file-parser", "response-healing", "context-compression", "moderation"),
    *("openrouter:web_search", "openrouter:web_fetch", "openrouter:datetime"),
}
_TOOL_FEES = {
    "web_search": units.WEB_SEARCHES,
    "openrouter:web_search": units.WEB_SEARCHES,
    "x_search": units.WEB_SEARCHES,
    "file_search": units.FILE_SEARCHES,
}


class CacheOptions(Struct, gc=False):
    ttl: str | None = None
    comparison_response_id: str | None = None


class Plugin(Struct, gc=False):
    id: str = ""
    enabled: bool | None = None


class Generation(Struct, kw_only=True, gc=False):
    model: Name | None = None
    stream: bool | None = None
    service_tier: str | None = None
    tools: list[Tool] | None = None
    prompt_cache_options: CacheOptions | None = None
    # OpenRouter's.
    models: Annotated[list[Name], Meta(max_length=10)] | None = None
    plugins: list[Plugin] | None = None
    compound_custom: Any = None
    data_sources: Any = None
    deferred: Any = None
    preset: Any = None
    safety_model: Any = None


def model_of(*names: str | None) -> str:
    for name in names:
        if name:
            return name
    raise BadRequest("The request names no model. Set `model`.")


def size(
    asked: Generation, deployment: str, prompt: Prompt, limit: int | None, uses: int | None = None
) -> tuple[list[Demand], list[Ref]]:
    """The requested model's demand, then those of its tools and fallbacks, and the ids that it names."""
    if asked.compound_custom or asked.data_sources or asked.deferred or asked.preset or asked.safety_model:
        name = next(name for name in _UNMETERED if getattr(asked, name))
        raise BadRequest(f"`{name}` cannot be metered. Send the request without it.")
    demand = Demand(
        model=model_of(deployment, asked.model, *asked.models or ()),
        input_tokens=prompt.tokens,
        output_limit=limit or None,  # some hosts take 0 to mean no limit
        service_tier=tier_asked(asked.service_tier),
    )
    demands, refs = [demand], prompt.refs
    cache = asked.prompt_cache_options
    if prompt.tokens >= MIN_CACHED_TOKENS:
        unit = units.CACHE_WRITE_12H_TOKENS if cache and cache.ttl == "12h" else units.CACHE_WRITE_TOKENS
        demand.max_units[unit] = Decimal(prompt.tokens)
    if prompt.audio_tokens:
        demand.units[units.INPUT_AUDIO_TOKENS] = Decimal(prompt.audio_tokens)
        demand.max_units[units.INPUT_AUDIO_TOKENS] = Decimal(prompt.audio_tokens)
    if cache and cache.comparison_response_id:
        refs.append(Ref("response", cache.comparison_response_id))
    if asked.tools or asked.plugins or prompt.tools:
        tools = [*(asked.tools or ()), *prompt.tools]
        refs += [ref for tool in tools for ref in tool.refs()]
        demands += _size_tools(demand, tools, asked.plugins or [], TOOL_USES if uses is None else uses)
    for model in dict.fromkeys(asked.models or ()):
        if model != demand.model:
            demands.append(
                Demand(model=model, input_tokens=prompt.tokens, output_limit=limit or None, contingent=True)
            )
    return demands, refs


def _size_tools(demand: Demand, tools: list[Tool], plugins: list[Plugin], uses: int) -> list[Demand]:
    """Add the fees of the provider's own tools to the demand, and return what else they may use."""
    hosted = {tool.type: tool for tool in tools if tool.type}
    extras = {plugin.id for plugin in plugins if plugin.enabled is not False}
    for extra in sorted(extras | {kind for kind in hosted if kind.startswith("openrouter:")}):
        if extra not in _OPENROUTER_EXTRAS:
            raise BadRequest(f"{extra[:60]!r} may call models that the request does not name. Leave it out.")
    fees = {unit for kind in hosted for name, unit in _TOOL_FEES.items() if kind.startswith(name)}
    fees |= {units.WEB_SEARCHES} if "web" in extras else set()
    demand.max_units |= dict.fromkeys(fees, Decimal(uses))
    if "code_interpreter" in hosted:
        demand.max_units[units.CODE_SESSIONS] = Decimal(1)
    more = [tool_results(demand.model, uses)] if fees else []
    painters = {tool.model or DEFAULT_IMAGE_TOOL_MODEL for tool in tools if tool.type == "image_generation"}
    return more + [
        Demand(
            model=model,
            output_limit=IMAGE_TOOL_TOKENS,
            max_units={units.OUTPUT_IMAGE_TOKENS: Decimal(IMAGE_TOOL_TOKENS)},
            contingent=True,
        )
        for model in sorted(painters)
    ]
