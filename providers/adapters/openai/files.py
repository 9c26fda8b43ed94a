"""Files. An upload is read from disk in chunks, and a batch's is sized line by line."""

from collections.abc import Callable, Iterator
from typing import IO, Any

from msgspec import Raw, Struct, json, structs
from multipart import MultipartSegment

from providers.adapters.base import BadRequest, Plan, Request
from providers.adapters.batches import MAX_LINE_BYTES, LineSplitter, at_line, paged_list
from providers.adapters.bodies import Boundaries, form_parser, read_object
from providers.adapters.jobs import Line, Upload
from providers.adapters.media import erase_route, upload_route
from providers.adapters.openai.routes import Routes
from providers.adapters.prompts import tokens_for
from providers.adapters.replies import free
from providers.upstreams import Target

MAX_UPLOAD_BYTES = 513 * 2**20  # OpenAI takes a file of 512 MB
MAX_LINES = 50_000
CHUNK_BYTES = 2**16
BINARY_BYTES_PER_TEXT_BYTE = 25  # a guess: most of a PDF or an image is not read as tokens

_V1 = Routes("/v1")
_LINE_ROUTES = {route.path: route for route in _V1.chat() + _V1.responses() + _V1.embeddings() + _V1.images()}


class BatchLine(Struct, gc=False):
    custom_id: str
    url: str
    body: Raw


_LINE = json.Decoder(BatchLine)


class UploadedForm:
    def __init__(self, request: Request, target: Target, file: IO[bytes]) -> None:
        self._request, self._target, self._file = request, target, file
        self.is_batch, self.input_tokens = False, 0

    def scan(self) -> Iterator[None]:
        names, purpose, beginning, size = [], b"", b"", 0
        boundaries = Boundaries(self._request)
        for part, data in self._parts(boundaries.feed):
            if data is None:
                names.append(part.name)
                if part.header("Content-Transfer-Encoding", "binary").lower() not in (
                    "binary",
                    "8bit",
                    "7bit",
                ):
                    raise BadRequest("An encoded form part cannot be metered. Send the file as it is.")
            elif part.name == "purpose":
                purpose = (purpose + data)[:100]
            elif part.name == "file":
                beginning, size = beginning or data, size + len(data)
            yield
        boundaries.check(parts=len(names))
        if names.count("file") != 1 or names.count("purpose") != 1:
            raise BadRequest("The form needs one `file` and one `purpose`. Send each once.")
        self.is_batch = purpose.strip() == b"batch"
        is_text = b"\0" not in beginning and not beginning.startswith(b"%PDF")
        self.input_tokens = tokens_for(size if is_text else size // BINARY_BYTES_PER_TEXT_BYTE)

    def lines(self) -> Iterator[Line]:
        requests = 0
        for number, text in enumerate(self._texts(), 1):
            if text := text.removeprefix(b"\xef\xbb\xbf" if number == 1 else b"").strip():
                with at_line(number):
                    if (requests := requests + 1) > MAX_LINES:
                        raise BadRequest(f"A batch may hold {MAX_LINES:,} requests. Split the file.")
                    asked, plan = self._plan(text)
                yield Line(number, asked.custom_id, plan.demands, plan.refs)
            elif number > 3 * MAX_LINES:
                raise BadRequest("The batch file is mostly blank lines. Take them out.")

    def _plan(self, text: bytes) -> tuple[BatchLine, Plan]:
        if len(text) > MAX_LINE_BYTES:
            raise BadRequest(f"The line is over {MAX_LINE_BYTES // 2**20} MiB. Put one request on each line.")
        asked, _ = read_object(text, _LINE)
        if (route := _LINE_ROUTES.get(asked.url)) is None:
            raise BadRequest(
                f"Its `url` cannot be metered in a batch. Use one of: {', '.join(_LINE_ROUTES)}."
            )
        return asked, route.plan(Request("POST", asked.url, body=bytes(asked.body)), {}, self._target)

    def _texts(self) -> Iterator[bytes]:
        splitter = LineSplitter()
        for part, data in self._parts():
            if data and part.name == "file":
                yield from splitter.feed(data)
        yield splitter.finish()

    def _parts(self, see: Callable[[bytes], object] = len) -> Iterator[tuple[MultipartSegment, bytes | None]]:
        """Each part, first with None and then with each piece of its content."""
        self._file.seek(0)
        event: Any
        with form_parser(self._request) as parser:
            while chunk := self._file.read(CHUNK_BYTES):
                see(chunk)
                for event in () if parser.closed else parser.parse(chunk):
                    if isinstance(event, MultipartSegment):
                        yield (part := event), None
                    elif event:
                        yield part, bytes(event)


_UPLOAD = upload_route("/v1/files", "file", lambda file: [file.get("id")], MAX_UPLOAD_BYTES)
ROUTES = [
    structs.replace(_UPLOAD, upload=Upload(MAX_UPLOAD_BYTES, UploadedForm)),
    paged_list("/v1/files", "file", "after"),
    free("GET", "/v1/files/{id}", "files.get", owned="file"),
    free("GET", "/v1/files/{id}/content", "files.content", owned="file"),
    erase_route("/v1/files/{id}", "file"),  # a batch's results are its usage
]
