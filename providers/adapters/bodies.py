"""Request bodies, read so that we cannot take them to mean one thing and the provider another."""

import json as strict_json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any

from msgspec import DecodeError, Meta, Raw, ValidationError, convert, json, structs
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from providers.adapters.base import Adapter, BadRequest, Request
from providers.upstreams import Target

Limit = Annotated[int, Meta(ge=0, le=10**9)]
Choices = Annotated[int, Meta(ge=1, le=1000)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]

MAX_OBJECTS = 500_000
MAX_VALUES = 2_000_000
MAX_LONE_SURROGATES = 1_000
MAX_FORM_PARTS = 500
MAX_FORM_FIELD_BYTES = 2**22  # room for a speaker's sample as a data URL
FILE_HEAD_BYTES = 64

_MEMBERS = json.Decoder(dict[str, Raw])
_TO_LONE_SURROGATE = re.compile(rb"(?i)(?:[^\\]++|\\ud[89ab]..\\ud[c-f]..|\\(?!ud[89a-f]).)*+")
_encode = json.Encoder().encode


def read_object[T](body: bytes, decoder: json.Decoder[T]) -> tuple[T, dict[str, Raw]]:
    """A JSON object as the decoder's struct, and as its members, still encoded.

    Parsers disagree on which of two equal keys counts, and on whether case matters, so both are refused.
    """
    check_breadth(body)
    try:
        members = read_json(body, _MEMBERS)
    except BadRequest:
        body = _without_lone_surrogates(body)
        members = read_json(body, _MEMBERS)
    names = "".join(members)
    if not (names.isascii() and names.islower()) or ":" in names:
        _refuse_misspelt(members, decoder.type)
    # Encoding the members again drops only white space and repeated keys, and each key has its colon.
    compact = _encode(members)
    if len(compact) != len(body) and _count(b":", compact) != _count(b":", body):
        raise BadRequest("The body gives a key twice. Send each key once.")
    return read_json(body, decoder), members


def check_breadth(body: bytes) -> None:
    """A decoded value takes up to sixty times its bytes. Marks inside text count too, as no prompt has so many."""
    if len(body) > 2 * MAX_OBJECTS and _count(b"{", body) > MAX_OBJECTS:
        raise BadRequest(f"The body has over {MAX_OBJECTS:,} JSON objects. Split the request.")
    if len(body) > MAX_VALUES and _count(b",", body) + _count(b"[", body) > MAX_VALUES:
        raise BadRequest(f"The body has over {MAX_VALUES:,} JSON values. Split the request.")


def _count(byte: bytes, data: bytes) -> int:
    """`bytes.count` looks at one byte at a time, and takes up to ten times as long as this."""
    return len(data) - len(data.replace(byte, b""))


def _without_lone_surrogates(body: bytes) -> bytes:
    """JavaScript writes half a surrogate pair where it cuts a text short, and some providers accept it."""
    mended, at = bytearray(body), 0
    for _ in range(MAX_LONE_SURROGATES):
        found = _TO_LONE_SURROGATE.match(body, at)
        if not found or (at := found.end() + 6) > len(body):
            break
        mended[at - 4 : at] = b"fffd"
    return bytes(mended)


def read_json[T](body: bytes | Raw, decoder: json.Decoder[T]) -> T:
    try:
        return decoder.decode(body)
    except ValidationError as error:
        raise _unmeterable(error) from None
    except (DecodeError, UnicodeError) as error:
        raise BadRequest(f"The body is not valid JSON ({error}). Send uncompressed UTF-8 JSON.") from None
    except RecursionError:
        raise BadRequest("The body's JSON is nested too deeply. Flatten it.") from None


def _unmeterable(error: ValidationError) -> BadRequest:
    return BadRequest(f"The request cannot be metered: {error}. Correct it and send it again.")


@cache
def _spellings(struct: Any) -> frozenset[str]:
    return frozenset(field.encode_name for field in structs.fields(struct))


def _refuse_misspelt(names: Iterable[str], struct: Any) -> None:
    known = _spellings(struct)
    for name in names:
        if ":" in name or (name not in known and name.casefold() in known):
            raise BadRequest(
                f"The key {name[:60]!r} is ambiguous. Spell it as the provider's reference does."
            )


def refuse_repeated_keys(body: bytes) -> None:
    """Check every level. This decodes the whole body, so it is for requests that may name an id."""

    def check(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs):
            raise BadRequest("An object in the body gives a key twice. Send each key once.")

    try:
        strict_json.loads(body, object_pairs_hook=check, parse_int=len)
    except ValueError, RecursionError:
        raise BadRequest("The body is not UTF-8 JSON, or is nested too deeply. Correct it.") from None


def with_members(members: dict[str, Raw], **changes: Any) -> bytes:
    """The object again with some members set. The values of the others keep their bytes."""
    return _encode(members | changes)


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


class JsonHost(Adapter):
    """A provider whose requests are JSON, but for forms."""

    def outbound(self, request: Request, target: Target) -> tuple[str, dict[str, str]]:
        url, headers = super().outbound(request, target)
        # We read the body as UTF-8 JSON, so the provider must not be told that it is anything else.
        if request.body and request.method == "POST" and not is_form(request):
            headers["content-type"] = "application/json"
        return url, headers


@contextmanager
def form_parser(request: Request) -> Iterator[PushMultipartParser]:
    kind, options = parse_options_header(request.headers.get("content-type", ""))
    if kind != "multipart/form-data" or not options.get("boundary"):
        raise BadRequest("This route takes multipart/form-data. Set Content-Type, with its boundary.")
    try:
        with PushMultipartParser(options["boundary"], max_segment_count=MAX_FORM_PARTS) as parser:
            yield parser
    except (MultipartError, UnicodeError) as error:
        raise BadRequest(f"The multipart body cannot be read ({error}). Send it again, whole.") from None


class Boundaries:
    """A laxer parser would find a part, such as a second `model`, at any boundary that ours passed over."""

    def __init__(self, request: Request) -> None:
        _, options = parse_options_header(request.headers.get("content-type", ""))
        self._line, self._tail, self._found = f"\n--{options.get('boundary')}".encode(), b"\n", 0

    def feed(self, chunk: bytes) -> None:
        overlap = len(self._line) - 1
        self._found += (self._tail + chunk[:overlap]).count(self._line) + chunk.count(self._line)
        self._tail = (self._tail + chunk[-overlap:])[-overlap:]

    def check(self, parts: int) -> None:
        if self._found > parts + 1:
            raise BadRequest("The multipart boundary also occurs inside a part. Choose another boundary.")


class Form:
    """A multipart body: its text fields, and the size and first bytes of each file."""

    def __init__(self, request: Request) -> None:
        self.fields: dict[str, list[str]] = {}
        self.file_bytes: dict[str, list[int]] = {}
        self.file_heads: dict[str, bytes] = {}
        with form_parser(request) as parser:
            self._read(parser.parse(request.body))
        boundaries = Boundaries(request)
        boundaries.feed(request.body)
        boundaries.check(parts=sum(map(len, self.fields.values())) + sum(map(len, self.file_bytes.values())))

    def _read(self, events: Iterable[Any]) -> None:
        for event in events:
            if isinstance(event, MultipartSegment):
                part, text = event, bytearray()
            elif event is not None:
                text += event[: MAX_FORM_FIELD_BYTES + 1 if part.filename is None else FILE_HEAD_BYTES]
            elif part.filename is not None:
                self.file_bytes.setdefault(part.name or "", []).append(part.size)
                self.file_heads[part.name or ""] = bytes(text)
            elif len(text) > MAX_FORM_FIELD_BYTES:
                raise BadRequest(f"The form field {part.name!r} is too long. Send a file with a filename.")
            else:
                self.fields.setdefault(part.name or "", []).append(text.decode())

    def get(self, name: str, default: str = "") -> str:
        """A text field that may come only once."""
        values = self.fields.get(name, [default])
        if len(values) > 1 or name in self.file_bytes:
            raise BadRequest(f"The form gives {name!r} twice, or as a file. Send it once, as text.")
        return values[0]

    def read[T](self, struct: type[T], *names: str) -> T:
        """These text fields, as a struct of the types that they spell."""
        try:
            return convert({name: value for name in names if (value := self.get(name))}, struct, strict=False)
        except ValidationError as error:
            raise _unmeterable(error) from None
