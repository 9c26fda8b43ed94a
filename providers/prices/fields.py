"""The names of prices. They are LiteLLM's where it has one, in the table and in overrides alike.

A name is a base, then any of: a context length (`_above_200k_tokens`), a tier (`_batches`), or for media
and searches the words of a variant (`_1080p`, `_high_1024x1024`).
"""

import re
from functools import lru_cache

from msgspec import Struct

from providers import units as u

INPUT_TOKENS = "input_tokens"
OUTPUT_TOKENS = "output_tokens"
CACHE_READ_TOKENS = "cache_read_tokens"
REASONING_TOKENS = "reasoning_tokens"
REPORTED_COST = "reported_cost"
ESTIMATE = "estimate"

# Each table is: base name → (unit, label).
TOKENS = {
    "input_cost_per_token": (INPUT_TOKENS, "Input"),
    "output_cost_per_token": (OUTPUT_TOKENS, "Output"),
    "cache_read_input_token_cost": (CACHE_READ_TOKENS, "Cache read"),
    "cache_creation_input_token_cost": (u.CACHE_WRITE_TOKENS, "Cache write"),
    "cache_creation_input_token_cost_above_1hr": (u.CACHE_WRITE_1H_TOKENS, "One-hour cache write"),
    "cache_creation_input_token_cost_above_12hr": (u.CACHE_WRITE_12H_TOKENS, "Twelve-hour cache write"),
    "input_cost_per_audio_token": (u.INPUT_AUDIO_TOKENS, "Audio input"),
    "input_cost_per_image_token": (u.INPUT_IMAGE_TOKENS, "Image input"),
    "input_cost_per_video_token": (u.INPUT_VIDEO_TOKENS, "Video input"),
    "cache_read_input_audio_token_cost": (u.CACHE_READ_AUDIO_TOKENS, "Audio cache read"),
    "cache_read_input_image_token_cost": (u.CACHE_READ_IMAGE_TOKENS, "Image cache read"),
    "cache_read_input_video_token_cost": (u.CACHE_READ_VIDEO_TOKENS, "Video cache read"),
    "output_cost_per_audio_token": (u.OUTPUT_AUDIO_TOKENS, "Audio output"),
    "output_cost_per_image_token": (u.OUTPUT_IMAGE_TOKENS, "Image output"),
    "output_cost_per_video_token": (u.OUTPUT_VIDEO_TOKENS, "Video output"),
    "output_cost_per_reasoning_token": (REASONING_TOKENS, "Reasoning output"),
}
# Alternative measures of the same work. The first that is both reported and priced is billed.
MEASURES = {
    "output_cost_per_billable_unit": (u.BILLABLE_UNITS, "Billable unit (fal)"),
    "output_cost_per_pixel": (u.PIXELS, "Pixel made"),
    "output_cost_per_image": (u.IMAGES, "Image made"),
    "output_cost_per_second": (u.OUTPUT_SECONDS, "Second of video or audio made"),
    "output_cost_per_video": (u.VIDEOS, "Video made"),
    "input_cost_per_second": (u.AUDIO_SECONDS, "Second of audio transcribed"),
    "input_cost_per_character": (u.CHARACTERS, "Character spoken"),
    "ocr_cost_per_page": (u.PAGES, "Page"),
    "compute_cost_per_second": (u.COMPUTE_SECONDS, "Second of compute (Replicate)"),
}
# Billed beside the work, by the models that have a price for them.
EXTRAS = {
    "input_cost_per_request": (u.REQUESTS, "Request"),
    "input_cost_per_image": (u.INPUT_IMAGES, "Input image"),
    "input_cost_per_pixel": (u.INPUT_PIXELS, "Input pixel"),
}
FEES = {
    "search_context_cost_per_query": (u.WEB_SEARCHES, "Web search"),
    "grounding_cost_per_prompt": (u.GROUNDED_PROMPTS, "Grounded prompt (Gemini 2)"),
    "google_maps_grounding_cost_per_query": (u.MAPS_QUERIES, "Maps query"),
    "file_search_cost_per_call": (u.FILE_SEARCHES, "File search"),
    "code_interpreter_cost_per_session": (u.CODE_SESSIONS, "Code interpreter session"),
}
PRICES = TOKENS | MEASURES | EXTRAS | FEES
ADDON = "addon_cost_per_second_"  # then the add-on's name

# No prices, but kept beside them: name → label.
MAX_INPUT = "max_input_tokens"
MAX_OUTPUT = "max_output_tokens"
LIMITS = {MAX_INPUT: "Context window, in tokens", MAX_OUTPUT: "Output limit, in tokens"}
REGION_UPLIFT = "regional_processing_uplift_multiplier_"
SPEED_UPLIFT = "speed_multiplier_"
UPLIFTS = {
    REGION_UPLIFT + "us": "Multiplier for processing in the US",
    REGION_UPLIFT + "eu": "Multiplier for processing in the EU",
    SPEED_UPLIFT + "fast": "Multiplier for fast mode",
}

TOKEN_UNITS = frozenset(unit for unit, _ in TOKENS.values())
MEASURE_UNITS = tuple(unit for unit, _ in MEASURES.values())
EXTRA_UNITS = tuple(unit for unit, _ in EXTRAS.values())
FEE_UNITS = frozenset(unit for unit, _ in FEES.values()) | {u.SEARCH_QUERIES}

BATCH = "batch"
TIERS = {"batches": BATCH, "flex": "flex", "priority": "priority", "ultrafast": "ultrafast"}

_WORD = r"\d{1,5}x\d{1,5}|\d{1,5}(?:\.\d)?[pks]?|low|medium|x?high|max|standard|hd"
_TOKEN_NAME = re.compile(
    rf"({'|'.join(TOKENS)})(?:_above_([1-9]\d{{0,4}})k_tokens)?(?:_({'|'.join(TIERS)}))?", re.ASCII
)
_UNIT_NAME = re.compile(rf"({'|'.join(MEASURES | EXTRAS | FEES)})((?:_(?:{_WORD})){{0,3}})", re.ASCII)
_ADDON_NAME = re.compile(rf"{ADDON}([a-z][a-z0-9_]{{0,60}})")


class Field(Struct, frozen=True):
    """What a price's name means."""

    unit: str
    label: str
    tier: str = ""
    above_tokens: int = 0
    variant: tuple[str, ...] = ()

    def __str__(self) -> str:
        length = f"above {self.above_tokens:,} tokens" if self.above_tokens else ""
        return ", ".join(filter(None, [self.label, length, self.tier, *self.variant]))


@lru_cache(maxsize=4096)
def parse(name: str) -> Field | None:
    """None for a name that is not a price."""
    if found := _TOKEN_NAME.fullmatch(name):
        return Field(*PRICES[found[1]], TIERS.get(found[3], ""), int(found[2] or 0) * 1000)
    if found := _UNIT_NAME.fullmatch(name):
        return Field(*PRICES[found[1]], variant=tuple(found[2].split("_")[1:]))
    if found := _ADDON_NAME.fullmatch(name):
        return Field(u.addon(found[1]), f"Second of audio with {found[1]}")
    return None


def is_fee(unit: str) -> bool:
    return unit in FEE_UNITS or unit.startswith(u.ADDON_PREFIX)


def count_of(token_unit: str) -> str:
    """The plain price, input or output, that a token price moves with."""
    is_output = token_unit.startswith("output_") or token_unit == REASONING_TOKENS
    return OUTPUT_TOKENS if is_output else INPUT_TOKENS


CATEGORIES = ("uncached input", "cache reads", "cache writes", "output", "tools", "media", "not itemised")


def category(unit: str) -> str:
    """Which of CATEGORIES a line item belongs to. A reported cost or a lump estimate is not itemised."""
    if unit in TOKEN_UNITS:
        if unit.startswith("cache_"):
            return "cache reads" if unit.startswith("cache_read") else "cache writes"
        return "uncached input" if count_of(unit) == INPUT_TOKENS else "output"
    if unit in FEE_UNITS:
        return "tools"
    return "media" if unit in MEASURE_UNITS or unit in EXTRA_UNITS or is_fee(unit) else "not itemised"
