"""Image generations and edits. A model is priced by tokens or by the image, so both are reported."""

import re
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, json

from providers import units
from providers.adapters.base import Plan, Request
from providers.adapters.bodies import Choices, Form, Name, is_form, read_object
from providers.adapters.counts import ABSENT, Count, Counts, CountsDecoder, Ignored, units_of
from providers.adapters.openai.requests import IMAGE_TOOL_TOKENS, model_of
from providers.adapters.openai.usage import Dialect, Tokens, normalise, read_usage
from providers.adapters.prompts import IMAGE_TOKENS, Part, distinct, guard_ids, tokens_for
from providers.adapters.replies import (
    Replies,
    amend,
    apply_modifiers,
    decode,
    decoder_for,
    error_name,
    identify,
)
from providers.adapters.streams import EventReader, Verdict, text_under
from providers.usage import Demand, Reading, Ref, Usage

DEFAULT_SIZE = "1024x1024"

_TOKENS_BY_QUALITY = {"low": 1_000, "medium": 3_000}  # for an image of up to `_USUAL_PIXELS`
_USUAL_PIXELS = 1536 * 1024
_SIZE = re.compile(r"(\d{1,5})x(\d{1,5})", re.ASCII)


class Svg(Struct, gc=False):
    model: Name


class ImageRequest(Struct, gc=False):
    model: Name | None = None
    prompt: str = ""
    n: Choices | None = None
    frame_count: Annotated[int, Meta(ge=1, le=1000)] | None = None
    size: Name | None = None
    quality: Name | None = None
    resolution: Name | None = None
    stream: bool | None = None
    svg: Svg | None = None
    image: Part | list[Part] | str | None = None
    images: list[Part] | None = None
    mask: Part | None = None


class SvgUsage(Counts):
    model: str = ""
    input_tokens: Count = None
    output_tokens: Count = None
    reasoning_tokens: Ignored = ABSENT
    total_tokens: Ignored = ABSENT


class Images(Struct, gc=False):
    """A whole reply, or one event of a stream."""

    type: str = ""
    model: Any = None
    data: list[Raw] | None = None
    usage: Raw = ABSENT
    svg_usage: Raw = ABSENT
    error: Any = None


_REQUEST = json.Decoder(ImageRequest)
_IMAGES = decoder_for(Images)
_decode_svg_usage = CountsDecoder(SvgUsage, "svg_usage")


def plan_images(dialect: Dialect, request: Request, deployment: str = "") -> Plan:
    asked, given, refs = _read_request(request)
    count = asked.n or 1
    size = _SIZE.fullmatch(asked.size or DEFAULT_SIZE)
    pixels = int(size[1]) * int(size[2]) if size else _USUAL_PIXELS
    each = _TOKENS_BY_QUALITY.get(asked.quality or "", IMAGE_TOOL_TOKENS) * (asked.frame_count or 1)
    each *= max(1, -(-pixels // _USUAL_PIXELS))
    made = units_of(
        {
            units.IMAGES: count,
            units.PIXELS: count * pixels,
            units.INPUT_IMAGES: given,
            units.INPUT_IMAGE_TOKENS: given * IMAGE_TOKENS,
            units.OUTPUT_IMAGE_TOKENS: count * each,
        }
    )
    demands = [
        Demand(
            model=model_of(deployment, asked.model),
            input_tokens=tokens_for(len(asked.prompt.encode())) + given * IMAGE_TOKENS,
            output_limit=each,
            choices=count,
            units=made,
            max_units=made,
        )
    ]
    if asked.svg:
        demands.append(Demand(model=asked.svg.model, choices=count, contingent=True))

    def add_sizes(reading: Reading) -> None:
        for usage in reading.usage:
            if images := int(usage.units.get(units.IMAGES, 0)):
                usage.units |= units_of({units.PIXELS: images * pixels, units.INPUT_IMAGES: given})

    replies = Replies(partial(read_images, dialect), partial(ImageStream, dialect), bool(asked.stream))
    plan = Plan(body=request.body, reader=replies, demands=demands, refs=distinct(refs))
    amend(plan, add_sizes)
    chosen = {units.SIZE: size and size[0], units.QUALITY: asked.quality, units.RESOLUTION: asked.resolution}
    apply_modifiers(plan, {name: value for name, value in chosen.items() if value and value != "auto"})
    return plan


def _read_request(request: Request) -> tuple[ImageRequest, int, list[Ref]]:
    """The request, how many images it gives, and those that it gives by id."""
    if is_form(request):
        form = Form(request)
        asked = form.read(ImageRequest, "model", "prompt", "n", "frame_count", "size", "quality", "stream")
        if model := form.get("svg[model]"):
            asked.svg = Svg(model[:200])
        named = [id for name, ids in form.fields.items() if "file_id" in name for id in ids]
        return asked, sum(map(len, form.file_bytes.values())), [Ref("file", id) for id in named]
    asked, _ = read_object(request.body, _REQUEST)
    guard_ids(request.body, b"file_id")
    listed = asked.image if isinstance(asked.image, list) else [asked.image]
    given = [image for image in (*listed, *(asked.images or ()), asked.mask) if image]
    return asked, len(given), [Ref("file", p.file_id) for p in given if isinstance(p, Part) and p.file_id]


def image_usage(dialect: Dialect, tokens: Tokens, reading: Reading) -> Usage | None:
    """An image model's counts. Its output is image tokens, unless the details say otherwise."""
    usage, whole = normalise(dialect, tokens, reading)
    if tokens.output_tokens_details is None:
        usage.units |= units_of({units.OUTPUT_IMAGE_TOKENS: usage.output_tokens})
    return usage if whole else None


def read_images(dialect: Dialect, body: bytes, reading: Reading) -> None:
    if reply := decode(body, _IMAGES):
        _read(dialect, reply, len(reply.data or ()), reading)


def _read(dialect: Dialect, reply: Images, images: int, reading: Reading) -> None:
    identify(reading, None, reply.model)
    reading.complete = True
    reading.content_seen |= images > 0
    if reply.error:
        reading.error = error_name(reply.error)
    parts = list(reading.usage)  # a stream reports each image apart
    tokens = read_usage(dialect, reply.usage, reading)
    usage = image_usage(dialect, tokens, reading) if tokens else None
    if usage or images:
        reading.usage_from_request = usage is None and reading.reported_usd is None
        parts.append(usage or Usage())
        parts[-1].units |= units_of({units.IMAGES: images})
    if parts and (svg := _decode_svg_usage(reply.svg_usage, reading)):
        counts = Usage(input_tokens=svg.input_tokens or 0, output_tokens=svg.output_tokens or 0)
        counts.model = svg.model
        parts.append(counts)
    reading.usage = parts


class ImageStream(EventReader):
    marks = (b'.completed"', b'.partial_image"', b'"error"')
    output = text_under("revised_prompt")

    def __init__(self, dialect: Dialect) -> None:
        super().__init__()
        self._dialect = dialect

    def event(self, data: bytes) -> Verdict:
        if (event := decode(data, _IMAGES)) is None:
            return Verdict.RELAY
        if event.error or event.type == "error":
            self.reading.error = error_name(event.error)
        elif event.type.endswith(".completed"):
            _read(self._dialect, event, 1, self.reading)
        else:
            self.reading.content_seen |= event.type.endswith(".partial_image")
            return Verdict.RELAY
        return Verdict.CLOSE
