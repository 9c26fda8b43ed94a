"""What an adapter is: a provider's wire format, read and written synchronously and with no I/O."""

import re
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, ClassVar, Protocol

from msgspec import Struct

from providers.upstreams import Target
from providers.usage import Demand, Reading, Ref

if TYPE_CHECKING:
    from providers.adapters.jobs import JobKind, JobUse, Listing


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
    job: "JobUse | None" = None
    listing: "Listing | None" = None


class Route(Struct, frozen=True, kw_only=True):
    method: str
    path: str  # `{name}` matches one segment and `{name:path}` several
    endpoint: str  # its name in the ledger
    plan: Callable[[Request, dict[str, str], Target], Plan]  # gets the path's fields; raises BadRequest
    metered: bool = True
    pricing: str = ""  # for the provider table in the docs


_SEGMENT = r"(?!\.\.?(?:/|$))[\w.~:@+=,-]+"  # no dot segments or escapes, which could reach another route
_FIELD = re.compile(r"\\\{(\w+)(:path)?\\\}")


def _pattern(path: str) -> re.Pattern[str]:
    def field(found: re.Match[str]) -> str:
        return f"(?P<{found[1]}>{_SEGMENT}(?:/{_SEGMENT})*)" if found[2] else f"(?P<{found[1]}>{_SEGMENT})"

    return re.compile(_FIELD.sub(field, re.escape(path)), re.ASCII)


class Adapter:
    """One provider. Any route that it does not list is refused."""

    name: ClassVar[str]
    base_url: ClassVar[str]
    credential_variable: ClassVar[str] = ""  # the environment variable that usually holds its key
    routes: ClassVar[list[Route]]
    jobs: ClassVar[dict[str, "JobKind"]] = {}  # by the kind of their ids
    job_domain: ClassVar[str] = ""  # set where a job must be polled on the host of this domain that it names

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
        raise NotImplementedError

    def outbound(self, request: Request, target: Target) -> tuple[str, dict[str, str]]:
        """The URL and headers to send: our credential in, and only those caller's headers that are safe."""
        raise NotImplementedError

    def reply_headers(self, headers: Mapping[str, str]) -> list[tuple[str, str]]:
        """The provider's reply headers that a caller may see; none about framing or about our account."""
        raise NotImplementedError

    def fault(self, status: int, body: bytes) -> Fault | None:
        """Whether a non-2xx reply concerns our account."""
        raise NotImplementedError

    def error_body(self, status: int, code: str, message: str) -> bytes:
        """One of our refusals, as JSON in this provider's error format, so that its SDK shows the message."""
        raise NotImplementedError
