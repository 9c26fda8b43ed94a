import json
from decimal import Decimal

import anthropic
import openai
import pytest

from billing import leases
from billing.jobs import control, poller
from billing.models import Job
from tests.support.books import TenantFactory, account_of, key_for, problems, rows_of

MODEL = "gpt-4o-mini"
# What the simulator's 1,000 tokens in and 500 out cost on that model, in dollars.
ONE_CALL = Decimal("0.00045")
ONE_LINE = ONE_CALL / 2
HELLO = [{"role": "user", "content": "Hello"}]


class Customer:
    """A tenant with the providers' own SDKs pointed at the gateway."""

    def __init__(self, server, key_limits=None, **fields):
        self.tenant = TenantFactory(**{"credits": 1000, **fields})
        self.key = key_for(self.tenant, **key_limits or {})
        options = {"api_key": self.key, "max_retries": 0, "http_client": server.http}
        self.openai = openai.OpenAI(base_url=f"{server.url}/p/openai/v1", **options)
        self.anthropic = anthropic.Anthropic(base_url=f"{server.url}/p/anthropic", **options)

    def background(self, **more):
        return self.openai.responses.create(**{"model": MODEL, "input": "Hello", "background": True, **more})

    def upload(self, content, purpose="batch"):
        return self.openai.files.create(file=("lines.jsonl", content), purpose=purpose)

    def batch(self, content=None, endpoint="/v1/chat/completions"):
        file = self.upload(content or jsonl(line("a"), line("b"), line("c")))
        return self.openai.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h")

    def message_batch(self, *models):
        params = [{"model": model, "max_tokens": 100, "messages": HELLO} for model in models]
        requests = [{"custom_id": str(n), "params": one} for n, one in enumerate(params)]
        return self.anthropic.messages.batches.create(requests=requests)

    @property
    def rows(self):
        return rows_of(self.tenant)

    @property
    def held(self):
        return account_of(self.tenant).held

    @property
    def job(self):
        return Job.objects.get(tenant=self.tenant)

    def settlement(self):
        """Its one job has its two rows and no hold, and the books balance."""
        submit, settlement = self.rows
        assert (submit.kind, settlement.kind, settlement.req_id) == ("submit", "settlement", submit.req_id)
        assert (self.job.state, self.job.credits, self.job.due_at) == (
            settlement.status,
            settlement.credits,
            None,
        )
        assert (self.held, problems(self.tenant)) == (0, [])
        return settlement


class Clock:
    """The poller's time, which stands still between the moves of a test."""

    def __init__(self):
        self.now = leases.now()
        self.run = control.Run()

    def tick(self, seconds=0):
        self.now = leases.after(self.now, seconds)
        poller.tick(self.run, lookahead_seconds=0)

    def next_poll(self):
        self.now = max(self.now, Job.objects.exclude(due_at=None).earliest("due_at").due_at)
        self.tick()

    def drain(self):
        while Job.objects.exclude(due_at=None).exists():
            self.next_poll()


def line(custom_id, url="/v1/chat/completions", **body):
    body = {"model": MODEL, "messages": HELLO, "max_tokens": 100, **body}
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def jsonl(*lines):
    return "".join(json.dumps(one) + "\n" for one in lines).encode()


def polls_of(provider):
    return [request for request in provider.received if request.method == "GET"]


@pytest.fixture
def provider(upstream):
    return upstream("openai")


@pytest.fixture
def acme(server):
    return Customer(server)


@pytest.fixture
def outsider(server):
    return Customer(server)


@pytest.fixture
def clock(database, monkeypatch):
    clock = Clock()
    monkeypatch.setattr(leases, "now", lambda: clock.now)
    monkeypatch.setattr(poller, "ROUND_SECONDS", 0)
    return clock
