"""Converts LiteLLM's price table into rows. The bundled snapshot and `tollbook prices import` both come from here."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Context, Decimal
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from providers.prices import fields
from providers.prices.corrections import corrected
from providers.prices.overrides import MAX_USD_PER_TOKEN, MAX_USD_PER_UNIT
from providers.prices.rows import Prices, Row, Window

IN_WHEEL = "litellm/model_prices_and_context_window_backup.json"
MAX_BYTES = 64 * 2**20  # ten times the table's size
NOT_MODELS = {"sample_spec", "fallback_generalizations"}
# Their models have bare keys. We file them under the provider as well, where a listing can find them.
BARE_KEYS = {"openai": "openai", "text-completion-openai": "openai", "anthropic": "anthropic"}
RENAMED = {
    "output_cost_per_video_per_second": "output_cost_per_second",
    "input_cost_per_token_cache_hit": "cache_read_input_token_cost",
    "input_cost_per_query": "input_cost_per_request",
}
PLAIN_TOKENS = ("input_cost_per_token", "output_cost_per_token")

_SIZED_KEY = re.compile(r"(azure/|fal_ai/)?(?:([a-z]+)/)?(\d+)-x-(\d+)/(.+)")
_TWELVE_DIGITS = Context(prec=12)

Entry = dict[str, Any]


class BrokenTable(Exception):
    """The message names the fault and the next step."""


def read(path: Path) -> dict[str, Row]:
    """The rows of a table in JSON, or of the one inside a litellm wheel."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as wheel, wheel.open(IN_WHEEL) as file:
                data = file.read(MAX_BYTES + 1)
        else:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        table = json.loads(data, parse_float=Decimal, parse_constant=Decimal, object_pairs_hook=_object)
    except (
        OSError,
        KeyError,
        ValueError,
        ArithmeticError,
        RecursionError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise BrokenTable(
            f"Cannot read {path}: {error}. Give LiteLLM's model_prices_and_context_window.json or its wheel."
        ) from error
    return convert(table)


def _object(pairs: list[tuple[str, Any]]) -> Entry:
    found: Entry = {}
    for name, value in pairs:
        if found.setdefault(name, value) is not value and found[name] != value:
            raise ValueError(f"{name[:200]!a} appears twice, with different values")
    return found


def convert(table: object) -> dict[str, Row]:
    if not isinstance(table, dict):
        raise BrokenTable("The table must be a JSON object of models by name, as LiteLLM publishes it.")
    rows: dict[str, Row] = {}
    sized: dict[str, Prices] = {}
    for key, entry in table.items():
        try:
            if (
                key in NOT_MODELS
                or (entry := _followed(table, entry)) is None
                or not (row := _row(key, entry))
            ):
                continue
            if not key.isprintable():
                raise ValueError("its name is not plain text")
            key = key.lower()
            if size := _SIZED_KEY.fullmatch(key):
                for name in _keys(f"{size[1] or ''}{size[5]}", entry):
                    sized.setdefault(name, {}).update(_sized_price(row, size))
            else:
                rows.update(dict.fromkeys(_keys(key, entry), row))
        except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError) as error:
            raise BrokenTable(f"The entry {key[:200]!a} is broken: {error}. Correct or remove it.") from error
    for key, prices in sized.items():
        if prices:
            row = rows.get(key, Row({}))
            rows[key] = replace(row, prices=row.prices | prices)
    if not rows:
        raise BrokenTable(
            "The table has no priced model. Give LiteLLM's model_prices_and_context_window.json."
        )
    return corrected(rows)


def _followed(table: dict[str, Any], entry: object) -> Entry | None:
    """The entry behind any aliases; None if it is missing."""
    for _ in range(10):
        if not isinstance(entry, dict):
            raise TypeError("it is not an object")
        if "alias_of" not in entry:
            return entry | {
                name: str(entry.get(name)).strip().lower() for name in ("litellm_provider", "mode")
            }
        if (entry := table.get(entry["alias_of"])) is None:
            return None
    raise ValueError("its aliases run in a circle")


def _keys(key: str, entry: Entry) -> list[str]:
    provider = BARE_KEYS.get(entry.get("litellm_provider", ""))
    return [key, f"{provider}/{key}"] if provider and "/" not in key else [key]


def _sized_price(row: Row, size: re.Match[str]) -> Prices:
    """A key such as `high/1024-x-1024/gpt-image-1` is one variant of a model's price per image."""
    name = f"output_cost_per_image_{size[2]}_{size[3]}x{size[4]}"
    by_pixel = round(row.prices.get("output_cost_per_pixel", Decimal(0)) * int(size[3]) * int(size[4]), 6)
    price = row.prices.get("output_cost_per_image", by_pixel.normalize())
    return {name: price} if price and fields.parse(name) else {}


def _row(key: str, entry: Entry) -> Row | None:
    prices = _prices(entry)
    # A zero is more often a placeholder than a gift.
    is_free = entry.get("mode") == "moderation" or key.endswith(":free")
    paid_by_token = any(prices.get(name) for name in PLAIN_TOKENS)
    prices = {
        name: usd
        for name, usd in prices.items()
        if usd or (name in PLAIN_TOKENS and (is_free or paid_by_token))
    }
    prices = _by_mode(prices, entry.get("mode"))
    if all(fields.is_fee(field.unit) for field in map(fields.parse, prices) if field):
        return None

    for name, multiplier in {**entry, **_uplifts(entry.get("provider_specific_entry") or {})}.items():
        if name in fields.UPLIFTS:
            prices[name] = _number(name, multiplier, Decimal(100))
            if not prices[name]:
                raise ValueError(f"{name} is 0, which would make calls free")
    for name in fields.LIMITS:
        if isinstance(n := entry.get(name), int | Decimal) and Decimal(n).is_finite() and 1 <= n < 10**12:
            prices[name] = Decimal(int(n))
    off_peak = entry.get("off_peak_pricing") or {}
    if "weekday_timezone" in off_peak:  # no provider of ours counts its days outside UTC
        off_peak = {}
    scheduled = [
        (_time(change["effective_at"]), _prices(change)) for change in entry.get("scheduled_pricing") or []
    ]
    return Row(
        prices,
        scheduled=sorted(scheduled, key=lambda change: change[0]),
        off_peak=_prices(off_peak),
        off_peak_utc=list(_windows(off_peak)) if off_peak else [],
        whole_megapixels=key.startswith("fal_ai/") and "output_cost_per_pixel" in prices,
    )


def _prices(entry: Entry) -> Prices:
    prices = {}
    for name, value in _flattened(entry):
        if value is not None and (field := fields.parse(name)):
            most = MAX_USD_PER_TOKEN if field.unit in fields.TOKEN_UNITS else MAX_USD_PER_UNIT
            prices[name] = _number(name, value, most)
    if prices.get("output_cost_per_reasoning_token") == prices.get("output_cost_per_token"):
        prices.pop("output_cost_per_reasoning_token", None)
    return prices


def _flattened(entry: Entry) -> Iterator[tuple[str, object]]:
    for name, value in entry.items():
        if name == "search_context_cost_per_query" and isinstance(value, dict):
            per_prompt = entry.get("litellm_provider") == "gemini" and "web_search_billing_unit" not in entry
            usual = value.get("search_context_size_medium")
            yield "grounding_cost_per_prompt" if per_prompt else name, usual
            yield from ((f"{name}_{size.split('_')[-1]}", usd) for size, usd in value.items() if usd != usual)
        elif name == "output_cost_per_video_clip":
            for length, sizes in value.items():
                yield from ((f"output_cost_per_video_{length}_{size}", usd) for size, usd in sizes.items())
        elif name == "tiered_pricing":
            for step in value:
                thousands = int(step.get("range", [0])[0]) // 1000
                suffix = f"_above_{thousands}k_tokens" if thousands else ""
                yield from ((base + suffix, usd) for base, usd in step.items() if base in fields.TOKENS)
        elif RENAMED.get(name) not in entry:
            yield RENAMED.get(name, name.lower()), value


def _by_mode(prices: Prices, mode: object) -> Prices:
    """LiteLLM's names mean different things for different kinds of model; ours do not."""

    def move(old: str, new: str) -> None:
        if old in prices:
            prices.setdefault(new, prices.pop(old))

    if mode in ("audio_speech", "audio_transcription") and any(name in prices for name in PLAIN_TOKENS):
        prices = dict.fromkeys(PLAIN_TOKENS, Decimal(0)) | prices  # some bill one side only
    if mode == "audio_transcription":  # some list the one rate on both sides
        move("output_cost_per_second", "input_cost_per_second")
    elif mode == "audio_speech" and "output_cost_per_audio_token" in prices:  # all of its output is audio
        prices["output_cost_per_token"] = prices["output_cost_per_audio_token"]
    elif mode in ("image_generation", "image_edit"):
        move("input_cost_per_image", "output_cost_per_image")
        if not any(name.startswith("output_cost_per_image") for name in prices):
            if "output_cost_per_pixel" not in prices:
                move("input_cost_per_pixel", "output_cost_per_pixel")
        elif "output_cost_per_image_token" in prices:  # then all of its output is images
            prices.setdefault("output_cost_per_token", prices["output_cost_per_image_token"])
    elif mode == "chat" and "input_cost_per_token" not in prices:  # music, by the clip
        move("output_cost_per_image", "input_cost_per_request")
    return prices


def _uplifts(entry: Entry) -> Entry:
    return {
        (fields.SPEED_UPLIFT if name == "fast" else fields.REGION_UPLIFT) + name: multiplier
        for name, multiplier in entry.items()
    }


def _windows(off_peak: Entry) -> Iterator[Window]:
    for window in off_peak.get("windows") or [off_peak]:
        weekdays = [int(day) for day in window.get("weekdays", range(1, 8))]
        spans = window["hours_utc"]
        for span in [spans] if isinstance(spans, str) else spans:
            start, end = (int(clock[:2]) * 60 + int(clock[3:]) for clock in span.split("-"))
            yield Window(weekdays, start, end if end > start else 24 * 60)
            if 0 < end <= start:
                yield Window(weekdays, 0, end)


def _time(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _number(name: str, value: object, most: Decimal) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, int | Decimal) or not Decimal(value).is_finite():
        raise ValueError(f"{name} is not a number")
    if not 0 <= value <= most or 0 < value < Decimal("1e-20"):
        raise ValueError(f"{name} is {value:.6g}, which no real price is")
    # Drop the noise of binary floats (2.9999999999999997e-06), but keep an exact price per 2^20 pixels.
    rounded = _TWELVE_DIGITS.normalize(Decimal(value))
    return rounded if abs(rounded - value) <= rounded.scaleb(-14) else Decimal(value)
