"""OpenAI's image request, for providers that have a format of their own."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, json

from providers.adapters.base import Adapter, BadRequest, Request, Route
from providers.adapters.bodies import Name, read_json, read_object
from providers.adapters.observers import Reply

PATH = "/v1/images/generations"

# These tune OpenAI's own models. Any other field goes to the provider as it is.
_OPENAI_ONLY = {
    "background",
    "moderation",
    "output_compression",
    "partial_images",
    "quality",
    "style",
    "user",
}


class _Body(Struct):
    model: Name
    prompt: Annotated[str, Meta(min_length=1)]
    n: Annotated[int, Meta(ge=1, le=10)] | None = None
    size: str | None = None
    response_format: Literal["url", "b64_json"] | None = None
    stream: bool | None = None


_BODY = json.Decoder(_Body)
_ANY = json.Decoder()


class Order(Struct, frozen=True):
    model: str
    prompt: str
    n: int
    size: tuple[int, int] | None
    response_format: str | None
    extra: dict[str, Any]

    @classmethod
    def read(cls, request: Request) -> Order:
        body, members = read_object(request.body, _BODY)
        if body.stream:
            raise BadRequest("This provider cannot stream an image. Leave `stream` out.")
        size = re.fullmatch(r"([1-9][0-9]{0,4})x([1-9][0-9]{0,4})", body.size or "")
        if not size and body.size not in (None, "auto"):
            raise BadRequest("`size` must be a width and a height, such as 1024x1024, or auto.")
        others = members.keys() - _Body.__struct_fields__ - _OPENAI_ONLY
        extra = {name: read_json(members[name], _ANY) for name in sorted(others)}
        pair = (int(size[1]), int(size[2])) if size else None
        return cls(body.model, body.prompt, body.n or 1, pair, body.response_format, extra)

    def nearest(self, ratios: Iterable[str]) -> str:
        """Of ratios written as `16:9`, the first that is closest to the size."""
        width, height = self.size or (1, 1)

        def distance(ratio: str) -> float:
            across, down = map(int, ratio.split(":"))
            return abs(math.log(across * height / (down * width)))

        return min(ratios, key=distance)

    def refuse_several(self) -> None:
        if self.n > 1:
            raise BadRequest("This provider makes one image a request. Set `n` to 1 and send several.")


class ImageMaker(Adapter):
    """A provider behind the images facade."""

    delivery_domains: ClassVar[tuple[str, ...]] = ()  # where its images may be fetched from

    def image_request(self, order: Order) -> Request:
        """The provider's own submit for an order. Raises BadRequest."""
        raise NotImplementedError

    def images(self, reply: Reply) -> list[str]:
        """The URLs, perhaps `data:` ones, in the reply that showed a job to have succeeded."""
        raise NotImplementedError

    def image_route(self, request: Request) -> tuple[Route, dict[str, str]]:
        found = self.match(request.method, request.path)
        if found is None or not found[0].metered:
            raise BadRequest(
                f"`model` is not the name of a model on {self.name}. Use the provider's own name."
            )
        return found


def post(path: str, body: dict[str, Any], **headers: str) -> Request:
    return Request(
        "POST", path, headers={"content-type": "application/json", **headers}, body=json.encode(body)
    )
