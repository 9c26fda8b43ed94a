import asyncio
import threading
from decimal import Decimal

import pytest

from billing import leases
from billing.engines import claims, queue, sweeps, worker
from billing.models import Engine, Task
from providers.client import Client
from tests.support.api import ok
from tests.support.books import TenantFactory, account_of, problems, rows_of
from tests.support.gateway import wait_for

MODEL = "gpt-4o-mini"
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
ONE_CALL = Decimal("0.045")  # credits, for the simulator's 1,000 tokens in and 500 out
FIT = {"upstream": "openai", "model": MODEL, "max_output_tokens": 1000, "timeout_seconds": 60, "attempts": 3}
FIT |= {"backoff_seconds": 0, "deadline_seconds": 600}


class Customer:
    def __init__(self, api, key_limits=None, **fields):
        self.tenant = TenantFactory(**{"credits": 100, **fields})
        self.api = api.as_key(self.tenant, **key_limits or {})
        self.path = f"/tenants/{self.tenant.slug}/tasks"

    def post(self, input=HELLO, engine="mini", key=None, **more):
        return self.api.post(self.path, {"engine": engine, "input": input, **more}, key)

    def enqueue(self, *arguments, **more):
        return ok(self.post(*arguments, **more), 201)["id"]

    def read(self, id):
        return ok(self.api.get(f"{self.path}/{id}"))

    def cancel(self, id):
        return self.api.post(f"{self.path}/{id}/cancel")

    def ended(self, id):
        wait_for(Task.objects.filter(pk=id, ended_at__isnull=False).exists)
        return self.read(id)

    @property
    def held(self):
        return account_of(self.tenant).held

    @property
    def rows(self):
        """Its ledger, once nothing is held and the books balance."""
        assert (self.held, problems(self.tenant)) == (0, [])
        return rows_of(self.tenant)


class Gate:
    """A provider's handler that keeps each request until the test lets it through."""

    def __init__(self, provider, requests=1):
        self._open, self.entered = threading.Event(), 0
        chat = next(route.handler for route in provider.routes() if route.path.endswith("/chat/completions"))

        async def keep(request):
            self.entered += 1
            while not self._open.is_set():
                await asyncio.sleep(0.02)
            return await chat(request)

        provider.script.extend([keep] * requests)

    def reached(self, times=1):
        wait_for(lambda: self.entered >= times)

    def open(self):
        self._open.set()


def claim(name="mini", limit=50):
    """Claim as a worker would, and return the attempts without sending them."""
    one = claims.Claim(Engine.objects.get(name=name), process_id="a-worker")
    one.take(leases.Claimer(), limit)
    return one.attempts


def sent(attempt):
    """Its ending, which is yet to be booked."""

    async def send():
        async with Client() as client:
            await attempt.send(client)

    asyncio.run(send())
    return attempt.ending()


def lapse():
    """Let every lease run out, and take the calls back."""
    Task.objects.filter(state="running").update(due_at=leases.after(leases.now(), -1))
    sweeps.take_back(leases.now())


@pytest.fixture
def provider(upstream):
    return upstream("openai")


@pytest.fixture
def engine(api, provider):
    """`engine(attempts=1)` adds the engine `mini`."""
    queue._waiting_bytes.clear()
    return lambda **fields: ok(api.post("/engines", {"name": "mini", **FIT, **fields}), 201)


@pytest.fixture
def acme(api):
    return Customer(api)


@pytest.fixture
def work(database, monkeypatch, settings, tmp_path):
    """`work()` starts a worker, with its waits cut short."""
    settings.DATA_DIR = tmp_path
    for name in ("SURVEY_SECONDS", "SWEEP_SECONDS", "REST_SECONDS"):
        monkeypatch.setattr(worker, name, 0.05)
    workers = []

    def start():
        workers.append(worker.Worker())
        workers[-1].start()
        return workers[-1]

    yield start
    for one in workers:
        one.join()
