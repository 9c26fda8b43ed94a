import json
import threading
from contextlib import suppress
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_network

import pytest
from aiosmtpd.controller import Controller

from billing import leases
from billing.alerts import sender
from billing.models import Alert
from billing.services import alerts
from tests.support.books import TenantFactory, problems, reserve, settle
from tests.support.gateway import free_port
from tollbook import environment


class Endpoint(ThreadingHTTPServer):
    """A webhook's receiver. It answers with `status` and `headers`, once `open` is set."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.status, self.headers, self.received, self.connections = 200, {}, [], 0
        self.open = threading.Event()
        self.open.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    @property
    def payloads(self):
        return [json.loads(body) for _, body in self.received]

    @property
    def ids(self):
        return [headers["webhook-id"] for headers, _ in self.received]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.received.append((dict(self.headers), body))
        self.server.open.wait(60)
        self.send_response(self.server.status)
        for name, value in {**self.server.headers, "content-length": "0"}.items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()

    def log_message(self, *_):
        pass


class Mailbox:
    def __init__(self):
        self.messages, self.reply = [], "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return self.reply

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@pytest.fixture
def endpoints(settings):
    """Makes endpoints, on an address that the operator has opened to tenants."""
    settings.WEBHOOK_ALLOWED_NETWORKS, made = [ip_network("127.0.0.1")], []
    yield lambda: made.append(Endpoint()) or made[-1]
    for endpoint in made:
        endpoint.open.set()
        endpoint.shutdown()
        endpoint.server_close()


@pytest.fixture
def endpoint(endpoints):
    return endpoints()


@pytest.fixture
def mailbox(settings, monkeypatch):
    server = Controller(Mailbox(), hostname="127.0.0.1", port=free_port(), server_hostname="mock")
    server.start()
    monkeypatch.setenv("MAIL", f"smtp://{server.hostname}:{server.port}?from=billing@example.com")
    for name, value in environment.email("MAIL").items():
        setattr(settings, name, value)
    settings.DEFAULT_FROM_EMAIL = "billing@example.com"
    yield server.handler
    server.stop()


@pytest.fixture
def acme(database):
    """100 credits, which are one dollar."""
    tenant = TenantFactory(slug="acme", name="Acme", credits=100)
    yield tenant
    assert problems(tenant) == []


@pytest.fixture
def later(monkeypatch):
    """`later(seconds)` moves the workers' clock on."""

    def move(seconds):
        now = leases.now
        monkeypatch.setattr(leases, "now", lambda: leases.after(now(), seconds))

    return move


def subscribe(tenant, address, **fields):
    channel = "webhook" if "://" in address else "email"
    subscription, subscription.secret = alerts.subscribe(
        tenant, channel=channel, address=address, actor="test", **fields
    )
    return subscription


def try_out(subscription):
    """Send a test, and return its delivery."""
    delivery = alerts.send_test(subscription, actor="test")
    send()
    delivery.refresh_from_db()
    return delivery


def send():
    sender.tick(threading.Event())


def spend(tenant, usd, **fields):
    return settle(reserve(tenant, "0.001", **fields), usd)


def fired(tenant=None):
    """The types of its alerts, oldest first."""
    return [alert.type for alert in Alert.objects.filter(tenant=tenant).order_by("created_at", "type")]


def last_alert():
    return Alert.objects.first()
