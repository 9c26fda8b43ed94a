"""The size of media work, from the inputs and outputs of models that we know only by convention."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from providers import units
from providers.adapters.counts import amount
from providers.adapters.replies import text
from providers.usage import Demand, Usage

ONE = Decimal(1)
MEGAPIXEL = Decimal(2**20)

# For the estimate, where a request leaves its size open.
LIKELY_OUTPUT_SECONDS = Decimal(8)
LIKELY_COMPUTE_SECONDS = Decimal(30)
LIKELY_AUDIO_SECONDS = Decimal(600)

_LARGEST_USUAL_PIXELS = 4 * MEGAPIXEL
_COUNTS = ("num_outputs", "num_images", "number_of_images", "max_images", "num_samples", "outputCount", "n")
_LENGTHS = ("duration", "seconds", "duration_seconds", "seconds_total")
_TEXTS = ("text", "prompt", "promptText")
_VIDEO_ENDINGS = (".mp4", ".webm", ".mov", ".mkv")
_OTHER_ENDINGS = (".mp3", ".wav", ".flac", ".ogg", ".m4a", ".aac", ".glb", ".zip", ".json", ".txt")


def positive(value: Any) -> Decimal | None:
    return amount(value, most=10**9) or None


def present(quantities: Mapping[str, Decimal | None]) -> dict[str, Decimal]:
    return {unit: quantity for unit, quantity in quantities.items() if quantity}


def size(image: Any) -> str:
    """As the price table writes it, such as 1024x768. Empty if the image states none."""
    if not isinstance(image, dict):
        return ""
    width, height = positive(image.get("width")), positive(image.get("height"))
    return f"{int(width)}x{int(height)}" if width and height else ""


def pixels(size: str) -> Decimal:
    return Decimal(math.prod(map(int, size.split("x"))) if size else 0)


def asked(inputs: dict[str, Any]) -> Usage:
    """What a request fixes about its result, for a reply that does not say."""
    lengths = [inputs.get(name) for name in _LENGTHS]
    seconds = _largest(length.removesuffix("s") if isinstance(length, str) else length for length in lengths)
    characters = _largest(len(text(inputs.get(name))) for name in _TEXTS)
    modifiers = {
        units.RESOLUTION: text(inputs.get("resolution"))[:20],
        units.QUALITY: text(inputs.get("quality"))[:20],
        units.SIZE: size(inputs) or size(inputs.get("image_size")),
        units.DURATION: str(int(seconds)) if seconds else "",
    }
    return Usage(
        units=present(
            {units.OUTPUT_SECONDS: seconds and seconds * _count(inputs), units.CHARACTERS: characters}
        ),
        modifiers={name: value for name, value in modifiers.items() if value},
    )


def demand(model: str, inputs: dict[str, Any]) -> Demand:
    """Every measure that the model might be priced by. One that has no bound is left out of `max_units`."""
    fixed, count = asked(inputs), _count(inputs)
    each = pixels(fixed.modifiers.get(units.SIZE, ""))
    files = sum(len(media_urls(value)) for value in inputs.values())
    bounded = {units.IMAGES: count, units.VIDEOS: count, units.REQUESTS: ONE, **fixed.units}
    likely = {
        units.PIXELS: count * max(each, MEGAPIXEL),
        units.OUTPUT_SECONDS: count * LIKELY_OUTPUT_SECONDS,
        units.COMPUTE_SECONDS: LIKELY_COMPUTE_SECONDS,
        units.BILLABLE_UNITS: count,
    }
    most = {
        units.PIXELS: count * max(each or _LARGEST_USUAL_PIXELS, MEGAPIXEL),
        units.INPUT_PIXELS: files * _LARGEST_USUAL_PIXELS,
    }
    return Demand(
        model=model,
        output_limit=0,
        units=likely | bounded,
        max_units=present(most) | bounded,
        modifiers=fixed.modifiers,
    )


def transcription(model: str, addons: Iterable[str] = ()) -> Demand:
    """Nothing in the request says how long the recording is, so it is held at the route's ceiling."""
    measures = [units.AUDIO_SECONDS, *map(units.addon, addons)]
    return Demand(model=model, output_limit=0, units=dict.fromkeys(measures, LIKELY_AUDIO_SECONDS))


def delivered(request: Usage | None, urls: list[str], reported: dict[str, Decimal | None]) -> Usage:
    """The usage of a success: what the provider reported, else what it delivered, else what was asked."""
    request = request or Usage()
    kinds = [_kind(url) for url in urls]
    made = present({kind: Decimal(kinds.count(kind)) for kind in (units.IMAGES, units.VIDEOS)})
    fixed = dict(request.units)
    if made:
        fixed.pop(units.CHARACTERS, None)  # that was a prompt, and no text to be spoken
    return Usage(units=fixed | made | present(reported), modifiers=dict(request.modifiers))


def media_urls(output: Any) -> list[str]:
    """The files in an output that is one URL or a list of them."""
    items = output if isinstance(output, list) else [output]
    return [url for url in map(text, items) if url.startswith(("https://", "http://", "data:"))]


def _kind(url: str) -> str:
    name = url.partition("?")[0].lower()
    if name.startswith("data:video") or name.endswith(_VIDEO_ENDINGS):
        return units.VIDEOS
    return "" if name.startswith("data:audio") or name.endswith(_OTHER_ENDINGS) else units.IMAGES


def _count(inputs: dict[str, Any]) -> Decimal:
    return max(_largest(inputs.get(name) for name in _COUNTS) or ONE, ONE)


def _largest(values: Iterable[Any]) -> Decimal | None:
    return max(filter(None, map(positive, values)), default=None)
