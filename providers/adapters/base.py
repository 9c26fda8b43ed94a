"""What an adapter is: a provider's wire format, read and written synchronously and with no I/O."""

import re
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, ClassVar, Protocol
from urllib.parse import unquote_plus

from msgspec import Struct, json

from providers.upstreams import Target
from providers.usage import Demand, Reading, Ref

if TYPE_CHECKING:
    from providers.adapters.jobs import JobKind, JobUse, Listing, Upload


class BadRequest(Exception):
    """The request cannot be metered as it stands. The message names the cause and the next step."""


class Fault(StrEnum):
    """A refusal that concerns our account with the provider and not the request."""

    CREDENTIAL = "credential"
    BALANCE = "balance"
    THROTTLED = "throttled"


class Request(Struct):
    method: str
    path: str  # the provider's own path, still percent-encoded
    query: str = ""
    headers: dict[str, str] = {}  # names in lower case
    body: bytes = b""
    public_url: str = ""  # where callers reach this upstream: `<TOLLBOOK_PUBLIC_URL>/p/<upstream>`


class Reader(Protocol):
    """Reads one reply as it arrives, and decides what the client may have before the settlement."""

    reading: Reading

    def feed(self, chunk: bytes) -> bytes:
        """Take the next decompressed bytes, split anywhere, and return what may be relayed now."""

    def finish(self) -> bytes:
        """Called once when the reply ends or breaks off. Returns the rest: a plain body, or a closing event."""


class Plan(Struct, kw_only=True):
    """How to meter one request."""

    body: bytes  # what to send: the caller's bytes, unless a stream had to be asked for its usage
    reader: Callable[[int, Mapping[str, str]], Reader]  # from the reply's status and headers
    demands: list[Demand] = []  # empty on a free route
    refs: list[Ref] = []  # ids that the caller must own
    job: JobUse | None = None
    listing: Listing | None = None


class Route(Struct, frozen=True, kw_only=True):
    method: str
    path: str  # `{name}` matches one segment and `{name:path}` several
    endpoint: str  # its name in the ledger
    plan: Callable[[Request, dict[str, str], Target], Plan]  # gets the path's fields; raises BadRequest
    metered: bool = True
    pricing: str = ""  # for the provider table in the docs
    upload: Upload | None = None  # its body goes to a file, and `plan` gets none of it


_SEGMENT = r"(?!\.\.?(?:/|$))[\w.~:@+=,-]+"  # no dot segments or escapes, which could reach another route
_FIELD = re.compile(r"\\\{(\w+)(:path)?\\\}")


def _pattern(path: str) -> re.Pattern[str]:
    def field(found: re.Match[str]) -> str:
        return f"(?P<{found[1]}>{_SEGMENT}(?:/{_SEGMENT})*)" if found[2] else f"(?P<{found[1]}>{_SEGMENT})"

    return re.compile(_FIELD.sub(field, re.escape(path)), re.ASCII)


_KEY_PARAMETERS = {"key", "api-key", "api_key", "apikey", "access_token", "subscription-key"}
_ERROR_BYTES = 4096
_ERROR_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}


class Adapter:
    """One provider. Any route that it does not list is refused."""

    name: ClassVar[str]
    base_url: ClassVar[str]
    credential_variable: ClassVar[str] = ""  # the environment variable that usually holds its key
    routes: ClassVar[list[Route]]
    key_header: ClassVar[str] = ""  # where the provider wants its key, if not as a bearer token
    # Headers pass only by name: others carry the caller's key, or choose or describe our account.
    request_headers: ClassVar[frozenset[str]] = frozenset({"accept", "content-type", "user-agent"})
    shown_headers: ClassVar[frozenset[str]] = frozenset(
        {"cache-control", "content-disposition", "content-type", "request-id", "x-request-id"}
        | {"retry-after", "retry-after-ms", "x-should-retry"}
    )
    # Error bodies that mean our balance or our credential, under another status than 402 or 401.
    balance_errors: ClassVar[re.Pattern[bytes] | None] = None
    credential_errors: ClassVar[re.Pattern[bytes] | None] = None
    jobs: ClassVar[dict[str, JobKind]] = {}  # by the kind of their ids
    job_domains: ClassVar[tuple[str, ...]] = ()  # where a URL that it names for a job may lead

    def __init__(self) -> None:
        self._fixed = {(r.method, r.path): r for r in self.routes if "{" not in r.path}
        self._patterns = [(r, _pattern(r.path)) for r in self.routes if "{" in r.path]

    def match(self, method: str, path: str) -> tuple[Route, dict[str, str]] | None:
        if route := self._fixed.get((method, path)):
            return route, {}
        for route, pattern in self._patterns:
            if route.method == method and (found := pattern.fullmatch(path)):
                return route, found.groupdict()
        return None

    def caller_key(self, request: Request) -> str:
        """The caller's Tollbook key, from wherever this provider's SDKs put theirs; empty if absent."""
        headers = request.headers
        return headers.get("authorization", "").rpartition(" ")[2] or headers.get(self.key_header, "")

    def authorization(self, credential: str) -> dict[str, str]:
        """The headers that carry our credential."""
        if self.key_header:
            return {self.key_header: credential}
        return {"authorization": f"Bearer {credential}"}

    def forwards(self, parameter: str) -> bool:
        """Whether a query parameter of this name may reach the provider."""
        return parameter.lower() not in _KEY_PARAMETERS

    def outbound(self, request: Request, target: Target) -> tuple[str, dict[str, str]]:
        """The URL and headers to send: our credential in, and only those caller's headers that are safe."""
        url = (target.base_url or self.base_url) + request.path
        if request.query:
            pairs = [p for p in request.query.split("&") if self.forwards(unquote_plus(p.partition("=")[0]))]
            url += "?" + "&".join(pairs) if pairs else ""
        allowed = self.request_headers
        headers = {name: value for name, value in request.headers.items() if name in allowed}
        return url, headers | self.authorization(target.credential)

    def reply_headers(self, headers: Mapping[str, str]) -> list[tuple[str, str]]:
        """The provider's reply headers that a caller may see; none about framing or about our account."""
        shown = self.shown_headers
        return [(lower, value) for name, value in headers.items() if (lower := name.lower()) in shown]

    def fault(self, status: int, body: bytes) -> Fault | None:
        """Whether a non-2xx reply concerns our account."""
        if status == 402 or (self.balance_errors and self.balance_errors.search(body, 0, _ERROR_BYTES)):
            return Fault.BALANCE
        if status == 401 or (self.credential_errors and self.credential_errors.search(body, 0, _ERROR_BYTES)):
            return Fault.CREDENTIAL
        return Fault.THROTTLED if status == 429 else None

    def error_body(self, status: int, code: str, message: str) -> bytes:
        """One of our refusals, as JSON in this provider's error format, so that its SDK shows the message."""
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        return json.encode({"error": {"message": message, "type": kind, "param": None, "code": code}})
