"""A trickle of real calls, jobs and queued calls through the gateway."""

import contextlib
import json
import random
import time
from collections.abc import Iterator, Mapping
from http.client import HTTPConnection, HTTPException
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from billing.demo.cast import ACME, ENGINE, GLOBEX, INTERNAL, STUDIO, secret_of
from providers.simulators.base import Simulator

CALLS_BETWEEN_JOBS = 5


class Order(NamedTuple):
    tenant: str
    key: str
    feature: str
    provider: str
    path: str
    body: dict[str, Any]


_ASK = "Summarise this sample ticket. " * 200
_MESSAGES = [{"role": "user", "content": _ASK}]
_CHAT = {"max_tokens": 1000, "messages": _MESSAGES}
_MINI = "openai", "/p/demo-openai/v1/chat/completions", {"model": "gpt-4o-mini", **_CHAT}
_HAIKU = "anthropic", "/p/demo-anthropic/v1/messages", {"model": "claude-haiku-4-5", "stream": True, **_CHAT}
_FLASH = (
    "gemini",
    "/p/demo-gemini/v1beta/models/gemini-2.5-flash:generateContent",
    {"contents": [{"parts": [{"text": _ASK}]}]},
)
_LATER = (
    "openai",
    "/p/demo-openai/v1/responses",
    {"model": "gpt-5", "input": _ASK, "max_output_tokens": 4000, "background": True},
)
_FLUX = (
    "replicate",
    "/p/demo-replicate/v1/models/black-forest-labs/flux-schnell/predictions",
    {"input": {"prompt": "A toll bridge"}},
)
_QUEUED = "openai", f"/api/v1/tenants/{ACME}/tasks", {"engine": ENGINE, "input": {"messages": _MESSAGES}}

CALLS = [
    *[Order(ACME, "Production", "triage", *_MINI)] * 4,
    Order(ACME, "Production", "replies", *_HAIKU),
    Order(ACME, "Production", "summaries", *_FLASH),
    Order(ACME, "Production", "digests", *_QUEUED),
    Order(GLOBEX, "Production", "extraction", *_MINI),
    Order(INTERNAL, "Production", "code-review", *_MINI),
]
JOBS = [
    Order(ACME, "Agents", "research", *_LATER),
    Order(ACME, "Staging", "illustrations", *_FLUX),
    Order(ACME, "Agents", "research", *_LATER),
    Order(STUDIO, "Production", "stills", *_FLUX),
]


def run_traffic(gateway_url: str, simulators: Mapping[str, Simulator]) -> None:
    """Call for as long as the process lives."""
    for order in orders():
        with contextlib.suppress(OSError, HTTPException):  # the gateway may be restarting
            send(order, gateway_url, simulators[order.provider])
        time.sleep(random.uniform(1, 4))


def orders() -> Iterator[Order]:
    """A job comes first, so that there is one to watch from the start."""
    for turn in count():
        yield JOBS[turn % len(JOBS)]
        yield from random.choices(CALLS, k=CALLS_BETWEEN_JOBS)


def send(order: Order, gateway_url: str, simulator: Simulator) -> int:
    headers = {
        "Authorization": f"Bearer {secret_of(order.tenant, order.key)}",
        "Content-Type": "application/json",
        "x-tollbook-user": f"user-{random.randint(2, 12):02d}",
        "x-tollbook-tags": f"feature={order.feature},source=demo",
    }
    gateway = HTTPConnection(urlsplit(gateway_url).netloc, timeout=30)
    with _varied(simulator), contextlib.closing(gateway):
        gateway.request("POST", order.path, json.dumps(order.body), headers)
        reply = gateway.getresponse()
        reply.read()
    return reply.status


@contextlib.contextmanager
def _varied(simulator: Simulator) -> Iterator[None]:
    """For one request. The visitor's own get the simulator's usual reply, and jobs that end soon."""
    settings = {
        "input_tokens": random.randint(600, 1500),
        "output_tokens": random.randint(60, 400),
        "delay_seconds": random.uniform(0.2, 0.9),
        "polls_until_end": 3,  # about half a minute
    }
    vars(simulator).update(settings)
    try:
        yield
    finally:
        for name in settings:
            delattr(simulator, name)
