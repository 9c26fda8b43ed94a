"""The limits in docs/security.md, against a real server that the system caps in memory and CPU time."""

import resource
import select
import socket
from contextlib import ExitStack
from http.client import HTTPResponse

import psutil
import pytest
from django.conf import settings

from providers.models import Upstream
from providers.simulators import SIMULATORS
from tests.support.books import TenantFactory, account_of, key_for
from tests.support.database import empty_database
from tests.support.installation import PATIENCE_SECONDS, Installation, chat

MIB = 2**20
SPARE_BYTES, SPARE_CPU_SECONDS = 600 * MIB, 40
GATEWAY, API, PAGE = "/p/openai/v1/chat/completions", "/api/v1/tenants", "/sign-in"
CSRF = "a" * 32


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    empty_database()
    provider = SIMULATORS["openai"]().start()
    Upstream.objects.create(
        name="openai", provider="openai", base_url=provider.url, credential=provider.credential
    )
    site = Installation(settings.DATA_DIR, tmp_path_factory.mktemp("limits") / "log")
    site.tenant = TenantFactory(credits=1)  # enough for a greeting, and for no long prompt
    site.keys = {GATEWAY: key_for(site.tenant), API: key_for(None, scopes=["operator"])}
    try:
        yield site
    finally:
        site.close()
        provider.stop()


@pytest.fixture(scope="module")
def capped(site):
    site.variables["TOLLBOOK_REQUEST_READ_SECONDS"] = "5"
    server = site.listen("serve")
    server.worker = max(psutil.Process(server.pid).children(), key=lambda child: child.memory_info().rss)
    server.worker.rlimit(resource.RLIMIT_DATA, (server.worker.memory_info().data + SPARE_BYTES,) * 2)
    server.worker.rlimit(resource.RLIMIT_CPU, (int(sum(server.worker.cpu_times())) + SPARE_CPU_SECONDS,) * 2)
    return server


@pytest.fixture
def send(site, capped):
    """Start a request, and return its socket. Afterwards the same process must still serve, and hold nothing."""
    with ExitStack() as sockets:

        def send(path, framing, body=b""):
            address = ("127.0.0.1", int(capped.url.rpartition(":")[2]))
            client = sockets.enter_context(socket.create_connection(address, PATIENCE_SECONDS))
            kind = "x-www-form-urlencoded" if path == PAGE else "json"
            client.sendall(
                f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {site.keys.get(path)}\r\n"
                f"Cookie: csrftoken={CSRF}\r\nX-CSRFToken: {CSRF}\r\nContent-Type: application/{kind}\r\n"
                f"{framing}\r\n\r\n".encode()
                + body
            )
            return client

        site.log.write_text("")
        yield send
    assert chat(capped.url, site.keys[GATEWAY], max_tokens=500).status_code == 200
    assert capped.worker.status() != psutil.STATUS_ZOMBIE
    assert account_of(site.tenant).held == 0
    assert '"level": "error"' not in site.log.read_text()


def status_of(client):
    reply = HTTPResponse(client)
    reply.begin()
    return reply.status


@pytest.mark.parametrize("path", [GATEWAY, API])
def test_a_body_is_refused_at_the_limit_whether_its_length_is_stated_or_not(send, path):
    assert status_of(send(path, f"Content-Length: {64 * MIB + 1}")) == 413

    client, chunk = send(path, "Transfer-Encoding: chunked"), b"%x\r\n%b\r\n" % (MIB, b" " * MIB)
    for _ in range(64):
        client.sendall(chunk)
    assert select.select([client], [], [], 0)[0] == []
    client.sendall(b"1\r\n \r\n")
    assert status_of(client) == 413


def prompt(messages):
    return b'{"model": "gpt-4o", "messages": [%b]}' % messages


BODIES = {
    "a long prompt": (GATEWAY, lambda: prompt(b'{"role": "user", "content": "%b"}' % (b"a" * 63 * MIB)), 402),
    "millions of messages": (GATEWAY, lambda: prompt(b"{}," * 21 * MIB + b"{}"), 400),
    "millions of lists": (GATEWAY, lambda: prompt(b'{"id": [%b1]}' % (b"[]," * 21 * MIB)), 400),
    "as many messages as may be": (GATEWAY, lambda: prompt(b'{"id": [[]]},' * 499_990 + b"{}"), 402),
    "a deep prompt": (GATEWAY, lambda: prompt(b"[" * MIB + b"]" * MIB), 400),
    "a large object": (API, lambda: b'{"name": "%b"}' % (b"a" * MIB), 413),
    "a wide object": (API, lambda: b'{"slug": "a", "name": "A", "models": [%b1]}' % (b"[]," * 300_000), 400),
    "a deep object": (API, lambda: b'{"models": %b}' % (b"[" * 1000 + b"]" * 1000), 400),
    "a long field": (PAGE, lambda: b"name=" + b"%41" * 21 * MIB, 400),
    "millions of fields": (PAGE, lambda: b"a=1&" * 200_000, 400),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_body_under_the_size_limit_fits_the_caps_whatever_its_shape(send, name):
    path, make, status = BODIES[name]
    body = make()

    assert status_of(send(path, f"Content-Length: {len(body)}", body)) == status


def test_a_long_url_and_many_headers_are_refused(send):
    assert status_of(send("/" + "a" * 2**16, "Content-Length: 0")) == 414
    assert status_of(send(GATEWAY, "\r\n".join(f"X-{n}: a" for n in range(100)))) == 431


def test_slow_senders_are_timed_out_and_keep_nobody_waiting(send, site, capped):
    stalled = [send(path, "Content-Length: 9", b"{") for path in (GATEWAY, API, PAGE) * 100]

    assert status_of(send(API, "Content-Length: 2", b"{}")) == 400
    assert {status_of(client) for client in stalled} == {408}
