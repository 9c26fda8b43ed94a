"""Rewrite the table in docs/providers.md from the adapters: python -m scripts.provider_table"""

from collections import defaultdict
from pathlib import Path

from providers.adapters import ADAPTERS
from providers.adapters.base import Adapter, Route

PAGE = Path(__file__).parent.parent / "docs" / "providers.md"
START, END = "<!-- Written by `python -m scripts.provider_table`. -->\n", "<!-- End of the table. -->\n"

# The endpoints that the tests try with more than a simulator.
RECORDED = {
    "openai": "chat responses responses.compact embeddings images transcriptions batches",
    "anthropic": "messages batches",
    "gemini": "generate_content embeddings chat",
    "azure": "chat",
    "groq": "chat",
    "mistral": "chat",
    "deepseek": "chat",
    "xai": "responses",
    "openrouter": "chat",
    "replicate": "predictions",
}
OFFICIAL_SDK = {
    "openai": "chat responses responses.compact embeddings images images.edits speech transcriptions batches",
    "anthropic": "messages batches",
    "gemini": "generate_content",
    "azure": "chat responses",
    "groq": "chat",
    "mistral": "chat",
    "openrouter": "chat",
    "replicate": "predictions",
    "fal_ai": "queue",
    "black_forest_labs": "generate",
    "runwayml": "image_to_video",
    "assemblyai": "transcript",
    "soniox": "transcriptions",
    "dataforseo": "task_post",
}


def _paths(routes: list[Route], separator: str) -> str:
    return separator.join(dict.fromkeys(f"`{r.method} {r.path.replace(':path}', '}')}`" for r in routes))


def _section(adapter: Adapter) -> str:
    metered = defaultdict(list)
    for route in adapter.routes:
        if route.metered:
            metered[route.endpoint, route.pricing].append(route)
    host = f"Sends to `{adapter.base_url}`." if adapter.base_url else "The upstream must set `base_url`."
    key = f" Its key can come from `{adapter.credential_variable}`." if adapter.credential_variable else ""
    lines = [f"### `{adapter.name}`", "", host + key, ""]
    lines += ["| Endpoint | Routes | Priced by | Tried against |", "|---|---|---|---|"]
    for (endpoint, pricing), routes in metered.items():
        evidence = {"recordings": RECORDED, "official SDK": OFFICIAL_SDK}
        tried = [name for name, found in evidence.items() if endpoint in found.get(adapter.name, "").split()]
        lines.append(
            f"| {endpoint} | {_paths(routes, '<br>')} | {pricing} | {', '.join(tried) or 'simulator only'} |"
        )
    if free := [route for route in adapter.routes if not route.metered]:
        lines += ["", f"Not charged: {_paths(free, ', ')}."]
    return "\n".join(lines) + "\n"


def rewritten(page: str) -> str:
    before, _, rest = page.partition(START)
    return before + "\n".join([START, *map(_section, ADAPTERS.values()), END]) + rest.partition(END)[2]


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
