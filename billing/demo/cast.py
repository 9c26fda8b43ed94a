"""The demo's tenants, and the work that each of them does."""

from decimal import Decimal
from typing import Any, NamedTuple

from django.utils.crypto import salted_hmac

PREFIX = "demo-"  # of every name, so that none can stand for a real provider account or customer
ACTOR = "demo"
ENGINE = "demo-summaries"
CREDITS_SOLD_PER_USD = 80  # charged at 100 to the dollar, which leaves a margin of a fifth

ACME, GLOBEX, STUDIO, INTERNAL = "demo-acme", "demo-globex", "demo-studio", "demo-internal"
TENANTS: dict[str, dict[str, Any]] = {
    ACME: {"name": "Acme (demo data)"},
    GLOBEX: {"name": "Globex (demo data)", "show_cost": True, "time_zone": "Europe/Berlin"},
    STUDIO: {"name": "Studio (demo data)"},
    INTERNAL: {"name": "Our tools (demo data)", "operator_exempt": True},
}
DAYS_OF_CREDIT_LEFT = {ACME: 40, GLOBEX: 4}  # these two buy credits; the studio has an allowance


class Work(NamedTuple):
    """One kind of request. Its counts are typical ones."""

    tenant: str
    key: str
    feature: str
    provider: str
    endpoint: str
    model: str
    per_day: int
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    units: dict[str, Decimal] = {}
    users: int = 0
    job: str = ""  # the kind of its id, if the provider answers later


_SEARCH, _IMAGES, _VIDEO = (
    {"web_searches": Decimal(2)},
    {"images": Decimal(4)},
    {"output_seconds": Decimal(5)},
)
_SONNET = "anthropic", "messages", "claude-sonnet-4-5"
_HAIKU = "anthropic", "messages", "claude-haiku-4-5"
_MINI = "openai", "chat", "gpt-4o-mini"
_GPT5 = "openai", "responses", "gpt-5"
_FLASH = "gemini", "generate_content", "gemini-2.5-flash"
_FLUX = "replicate", "predictions", "black-forest-labs/flux-dev"

WORK = [
    Work(ACME, "Production", "triage", *_MINI, 22, 2400, 150, users=60),
    Work(ACME, "Production", "replies", *_HAIKU, 22, 9000, 900, 14_000, users=60),
    Work(ACME, "Production", "summaries", *_FLASH, 12, 60_000, 1500, users=60),
    Work(ACME, "Agents", "agent", *_SONNET, 26, 1500, 900, 70_000, 5000, users=12),
    Work(ACME, "Agents", "research", *_GPT5, 5, 18_000, 6000, 9000, units=_SEARCH, users=12, job="response"),
    Work(ACME, "Staging", "illustrations", *_FLUX, 2, units=_IMAGES, job="prediction"),
    Work(
        GLOBEX, "Production", "analysis", "anthropic", "messages", "claude-opus-4-6", 9, 14_000, 2500, users=8
    ),
    Work(GLOBEX, "Production", "extraction", "openai", "chat", "gpt-4o", 11, 8000, 700, users=8),
    Work(STUDIO, "Production", "stills", *_FLUX, 3, units=_IMAGES, users=5, job="prediction"),
    Work(
        STUDIO, "Production", "clips", "runwayml", "image_to_video", "gen4_turbo", 2, units=_VIDEO, job="task"
    ),
    Work(INTERNAL, "Production", "code-review", *_SONNET, 6, 6000, 1200, 20_000),
]


def secret_of(slug: str, key: str = "Production") -> str:
    """A demo key. It is the same at every start, and different in every installation."""
    return f"tb_{salted_hmac(__name__, f'{slug}/{key}', algorithm='sha256').hexdigest()}"
