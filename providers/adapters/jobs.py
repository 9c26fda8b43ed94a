"""How an adapter describes work that ends later. Like every adapter, it is synchronous and does no I/O.

A route's `Plan.job` says what a tenant's request does to a job, and `poll` gives the request that we make
ourselves. Both name an `Observe` function, so a reply means the same whoever asked for it.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from typing import IO, Any, Protocol
from urllib.parse import urlsplit

from msgspec import Struct, field

from providers.adapters.base import Adapter, Fault, Reader, Request
from providers.upstreams import Target
from providers.usage import Demand, Reading, Ref, Usage


class State(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"
    EXPIRED = "expired"
    UNKNOWN = "unknown"  # a well-formed reply whose state is new to us
    GARBLED = "garbled"  # a reply that says nothing about the job: unreadable, broken off or an HTTP error

    @property
    def ended(self) -> bool:
        return self in (State.SUCCEEDED, State.FAILED, State.CANCELED, State.EXPIRED)


class Handle(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that is needed to follow a job. It is stored as JSON, so it holds no credential and no prompt."""

    kind: str  # a key of `Adapter.jobs`, and the kind of the id that the tenant owns
    id: str = ""  # the provider's; empty until it has acknowledged the job
    model: str = ""
    urls: dict[str, str] = {}  # by the path of a request, where the provider said to send it; see `address`
    asked: Usage | None = None  # the units in the request, for a provider that reports none
    facts: dict[str, str] = {}

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.id)


class Line(Struct, gc=False):
    """One request of a batch."""

    number: int  # from 1, for messages
    id: str
    demands: list[Demand]
    refs: list[Ref] = []


class Result(Struct, gc=False):
    """What came of one line of a batch."""

    line_id: str
    reading: Reading | None  # None where the line is free; without usage where it could not be read


class Observation(Struct, kw_only=True):
    """What one reply says about a job.

    A submit was acknowledged if and only if `handle` is set. Otherwise it is an ordinary call: a non-2xx
    reply is a provider error, and a 2xx reply leaves `reading` incomplete, which is unresolved.
    """

    state: State
    raw_state: str = ""  # the provider's own word
    handle: Handle | None = None  # to be stored; None keeps the one that is
    reading: Reading = field(default_factory=Reading)  # usage or a reported cost counts for any ending
    never_ran: bool = False  # proof that a canceled or expired job did no billable work
    error: str = ""  # the provider's words; redact them before storing
    fault: Fault | None = None  # with GARBLED: the provider refused us, so this was no attempt
    retry_after_seconds: float | None = None
    then: Fetch | None = None  # with RUNNING: the work is over, and this fetch reads how it ended
    output_seen: int = 0  # tokens of a streamed job, kept roughly up to date while they pass
    results: list[Result] = []  # grows as a batch's results arrive; the caller takes them out as it goes
    billed_lines: int | None = None  # set where the results are the cost: how many the provider counts


class Observer(Reader, Protocol):
    """A reader that has an observation once it has finished. `reading` is the observation's."""

    observation: Observation


Observe = Callable[[Handle, int, Mapping[str, str]], Observer]  # from the reply's status and headers


class Fetch(Struct, frozen=True):
    """A free request of our own about a job. Send it to `address`, and follow no redirect."""

    request: Request
    observe: Observe


class JobKind(Struct, frozen=True):
    poll: Callable[[Handle], Fetch]
    slow: bool = False  # may take a day, as a batch does


class Action(StrEnum):
    SUBMIT = "submit"
    POLL = "poll"  # any request whose reply shows the job's state
    CANCEL = "cancel"  # may erase the usage: relay it only after a poll of ours has been read
    ERASE = "erase"  # does erase the usage: relay it only once the job has ended


class JobUse(Struct, frozen=True):
    """What a tenant's request does to a job.

    `Plan.reader` is `observe` with this handle, which holds only what the request shows. Where the job is
    on record, observe with the stored handle instead, and send the request to its `address`.
    """

    action: Action
    handle: Handle
    observe: Observe
    # The submit of a batch has its lines in its body, or in a file that was sized when it was uploaded.
    lines: Callable[[], Iterator[Line]] | None = None
    lines_in: Ref | None = None


class Listing(Struct, frozen=True):
    """A reply that lists the whole account's ids, of which a tenant may see only its own."""

    kind: str
    items: str  # the key of the JSON array, whose objects each have an `id`
    # Mends the page's other fields, such as counts and cursors, once `items` holds only the tenant's.
    mend: Callable[[dict[str, Any]], None] | None = None
    # The query for the page after this unfiltered one, if there is one. It is asked for while none is left.
    next_query: Callable[[dict[str, Any]], str | None] | None = None
    made: Callable[[dict[str, Any]], list[Ref]] | None = None  # the ids that a listed job has created


class Contents(Protocol):
    """What an upload holds. `scan` finds that out, and yields often so that other work can go on."""

    is_batch: bool
    input_tokens: int  # what passing the file's id adds to a request

    def scan(self) -> Iterator[None]: ...

    def lines(self) -> Iterator[Line]: ...


class Upload(Struct, frozen=True):
    """A body that may be too large for memory."""

    max_bytes: int
    read: Callable[[Request, Target, IO[bytes]], Contents]


def poll(adapter: Adapter, handle: Handle) -> Fetch:
    return adapter.jobs[handle.kind].poll(handle)


def address(adapter: Adapter, request: Request, handle: Handle, target: Target) -> tuple[str, dict[str, str]]:
    """The URL and headers for a request about a job.

    The headers hold our credential, so a URL that a reply named is used only if it is under the upstream's
    base URL, or if both are on the provider's own domains.
    """
    url, headers = adapter.outbound(request, target)
    named, base_url = handle.urls.get(request.path, ""), target.base_url or adapter.base_url
    domains = adapter.job_domains
    if named.startswith(f"{base_url}/") or (is_on(domains, named) and is_on(domains, base_url)):
        return named, headers
    return url, headers


def polled_hosts(adapter: Adapter, target: Target) -> list[str]:
    """Every host that `address` can name for this upstream."""
    base_url = target.base_url or adapter.base_url
    domains = adapter.job_domains if is_on(adapter.job_domains, base_url) else ()
    return [urlsplit(base_url).netloc, *(f"*.{domain}" for domain in domains)]


def is_on(domains: tuple[str, ...], url: str) -> bool:
    """Whether this is plainly an https URL on one of the domains: no port, no user, no odd spelling."""
    found = re.fullmatch(r"https://([a-z0-9.-]+)(/[!-~]*)?", url)
    return found is not None and f".{found[1]}".endswith(tuple(f".{domain}" for domain in domains))
