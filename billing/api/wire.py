"""JSON in and out. No number passes through a float."""

import json
from datetime import date, datetime
from decimal import Decimal
from typing import IO, Any

import msgspec
from rest_framework import negotiation, parsers, renderers

from billing.book import Reason, Refused
from billing.money import plain
from billing.nesting import shallow
from billing.reports import timestamp

_decode = msgspec.json.Decoder(float_hook=Decimal).decode


class Parser(parsers.BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[bytes], media_type: Any = None, parser_context: Any = None) -> Any:
        limit = parser_context["view"].max_body_bytes
        body = stream.read(limit + 1)
        if len(body) > limit:
            raise Refused(Reason.REQUEST_TOO_LARGE, f"The body is larger than {limit:,} bytes. Send less.")
        try:
            return shallow(_decode(body.decode("utf-8-sig")))
        except RecursionError:
            fault = "it is nested too deeply"
        except ArithmeticError:
            fault = "a number is out of range"
        except (msgspec.DecodeError, ValueError) as error:
            fault = str(error)
        raise Refused(
            Reason.INVALID_REQUEST, f"The body is not valid JSON ({fault}). Send an object in UTF-8."
        )


def _spell(value: Any) -> Any:
    match value:
        case Decimal():
            return plain(value)
        case datetime():
            return timestamp(value)
        case date():
            return value.isoformat()
        case msgspec.Struct():
            return msgspec.structs.asdict(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


_encode = json.JSONEncoder(default=_spell, separators=(",", ":"), allow_nan=False).encode


def with_texts(members: dict[str, Any], texts: dict[str, str | None]) -> str:
    """An object with some members that are JSON already, and that keep their numbers as they are written."""
    written = [f"{_encode(name)}:{_encode(value)}" for name, value in members.items()]
    return (
        "{"
        + ",".join([*written, *(f"{_encode(name)}:{text or 'null'}" for name, text in texts.items())])
        + "}"
    )


class Renderer(renderers.BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, accepted_media_type: Any = None, renderer_context: Any = None) -> bytes:
        return b"" if data is None else _encode(data).encode()


class AlwaysJson(negotiation.BaseContentNegotiation):
    """Whatever the headers say: `curl -d` calls its body a form."""

    def select_parser(self, request: Any, parsers: Any) -> Any:
        return parsers[0]

    def select_renderer(self, request: Any, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type
