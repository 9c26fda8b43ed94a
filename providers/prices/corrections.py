"""What LiteLLM's table gets wrong or leaves out. docs/prices.md gives the source of each.

They become part of each snapshot, so a reservation captures them too. Each applies only while the table
still has the fault, so a table that has been put right, or has moved on, is left alone.
"""

from datetime import UTC, datetime
from decimal import ROUND_DOWN, Context, Decimal

from msgspec.structs import replace

from providers.prices import fields
from providers.prices.rows import Prices, Row

PER_IMAGE = "output_cost_per_image"
PER_SECOND = "input_cost_per_second"
PER_REQUEST = "input_cost_per_request"
CENT = Decimal("0.01")

# In credits of one cent. The table lists a tenth of each.
STABILITY_EDITS = {
    **dict.fromkeys(["inpaint", "erase", "search-and-replace", "search-and-recolor", "remove-background"], 5),
    **dict.fromkeys(["sketch", "structure", "style"], 5),
    "outpaint": 4,
    "replace-background-and-relight": 8,
    "style-transfer": 8,
    "fast": 2,
    "conservative": 40,
    "creative": 60,
}
MISSING = {
    "stability/sd3.5-flash": {PER_IMAGE: Decimal("0.025")},
    "stability/stable-audio": {PER_REQUEST: Decimal("0.26")},
}
SAME_AS = {
    "assemblyai/universal-3-pro": "assemblyai/universal-3-5-pro",
    "assemblyai/universal": "assemblyai/universal-2",
}
ASSEMBLYAI_CENTS_PER_HOUR = {
    "speaker_labels": 2,
    "sentiment_analysis": 2,
    "entity_detection": 8,
    "auto_chapters": 8,
    "auto_highlights": 1,
    "iab_categories": 15,
    "summarization": 3,
    "content_safety": 15,
    "filter_profanity": 1,
    "redact_pii": 8,
    "redact_pii_audio": 5,
    "keyterms_prompt": 5,
    "prompt": 5,
    "domain": 15,
    "translation": 6,
    "speaker_identification": 2,
    "custom_formatting": 3,
}
TOOL_FEES = {
    "openai": {
        "search_context_cost_per_query": Decimal("0.01"),
        "file_search_cost_per_call": Decimal("0.0025"),
        "code_interpreter_cost_per_session": Decimal("0.03"),
    },
    "azure": {
        "search_context_cost_per_query": Decimal("0.014"),
        "file_search_cost_per_call": Decimal("0.0025"),
        "code_interpreter_cost_per_session": Decimal("0.033"),
    },
    "anthropic": {"search_context_cost_per_query": Decimal("0.01")},
}
SONNET_4_5_LONG_CONTEXT = {
    "input_cost_per_token_above_200k_tokens": Decimal("6e-6"),
    "output_cost_per_token_above_200k_tokens": Decimal("22.5e-6"),
}
# Their introductory prices ended with 2026, when each doubled: model → that input price per million tokens.
GEMINI_INTRODUCTORY = {
    **dict.fromkeys(["gemini-3.6-flash", "gemini-3.7-flash", "gemini-3.8-flash"], "0.75"),
    **dict.fromkeys(["gemini-3.8-flash-tts", "gemini-3.8-flash-lite-tts"], "0.5"),
    **dict.fromkeys(["gemini-robotics-er-2-preview", "gemini-robotics-er-2-streaming-preview"], "1"),
}


def corrected(rows: dict[str, Row]) -> dict[str, Row]:
    rows = {key: _correct(key, row) for key, row in rows.items()}
    best, nano = rows.get("assemblyai/best"), rows.get("assemblyai/nano")
    if best and nano and best.prices.get(PER_SECOND, 0) < nano.prices.get(PER_SECOND, 0):
        rows["assemblyai/best"], rows["assemblyai/nano"] = nano, best
    added = {key: Row(prices) for key, prices in MISSING.items()}
    return added | {key: rows[other] for key, other in SAME_AS.items() if other in rows} | rows


def _correct(key: str, row: Row) -> Row:
    provider, _, model = key.partition("/")
    prices = row.prices
    if prices.get("output_cost_per_token") and "output_cost_per_image_token" not in prices:
        prices = TOOL_FEES.get(provider, {}) | prices

    if provider == "stability" and prices.get(PER_IMAGE) == STABILITY_EDITS.get(model, 0) * CENT / 10:
        prices = prices | {PER_IMAGE: prices[PER_IMAGE] * 10}
    elif provider == "assemblyai":
        prices = _assemblyai_addons() | prices
    elif provider == "soniox":  # it bills by the token, which a transcription does not report
        row = replace(row, approximate=True)
    elif key.removeprefix("anthropic/") in ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929"):
        prices = SONNET_4_5_LONG_CONTEXT | prices
    elif key.removeprefix("anthropic/") == "claude-opus-4-8":
        prices = {fields.SPEED_UPLIFT + "fast": Decimal(2)} | prices
    elif provider == "gemini" and not row.scheduled and _is_introductory(model, prices):
        row = replace(row, scheduled=[(datetime(2027, 1, 1, tzinfo=UTC), _doubled_tokens(prices))])
    return replace(row, prices=prices)


def _assemblyai_addons() -> Prices:
    # Rounded down, so that a whole hour comes to the listed cents once the cost is rounded up.
    per_second = Context(prec=12, rounding=ROUND_DOWN)
    return {
        fields.ADDON + name: per_second.divide(cents * CENT, 3600)
        for name, cents in ASSEMBLYAI_CENTS_PER_HOUR.items()
    }


def _is_introductory(model: str, prices: Prices) -> bool:
    per_million = GEMINI_INTRODUCTORY.get(model)
    return per_million is not None and prices.get("input_cost_per_token") == Decimal(per_million).scaleb(-6)


def _doubled_tokens(prices: Prices) -> Prices:
    return {
        name: usd * 2
        for name, usd in prices.items()
        if (field := fields.parse(name)) and field.unit in fields.TOKEN_UNITS
    }
