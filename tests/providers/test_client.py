"""The client against providers that misbehave, byte by byte, on both of the event loops that run it."""

import asyncio
import gzip
import re
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from functools import wraps

import aiohttp
import pytest
import trustme
import uvloop

from providers import connections
from providers.adapters.replies import RelayReader
from providers.client import Client, Exchange

NEVER_SECONDS = 10  # only a failing test waits this long
BRIEF_SECONDS = 0.1
LARGE = b"x" * 2**24  # more than the sockets between us hold
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


def on_both_loops(test):
    @wraps(test)
    def run(**arguments):
        for loop_factory in (uvloop.new_event_loop, asyncio.new_event_loop):
            asyncio.run(asyncio.wait_for(test(**arguments), NEVER_SECONDS), loop_factory=loop_factory)

    return run


def reply(body=b"ok", status=200, extra=b""):
    return b"HTTP/1.1 %d X\r\n%bcontent-length: %d\r\n\r\n%b" % (status, extra, len(body), body)


def chunked(body, size):
    parts = [body[at : at + size] for at in range(0, len(body), size)]
    return b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in [*parts, b""])


class Provider:
    """Plays one script to each request's head, in order, and answers `ok` once they run out."""

    def __init__(self, client, scripts):
        self.client, self.scripts = client, list(scripts)
        self.heads, self.bodies, self.writers, self.tasks = [], [], [], []

    async def serve(self, reader, writer):
        self.writers.append(writer)
        self.tasks.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            while True:
                self.heads.append(head := await reader.readuntil(b"\r\n\r\n"))
                script = self.scripts.pop(0) if self.scripts else reply()
                if isinstance(script, bytes):
                    length = re.search(rb"content-length: (\d+)", head)
                    self.bodies.append(await reader.readexactly(int(length[1]) if length else 0))
                    writer.write(script)
                else:
                    await script(reader, writer)

    async def send(self, body=b"{}", *, method="POST", url=None, headers=None, exchange=None, **options):
        exchange = exchange or Exchange()
        options = {"silence_seconds": 60, "total_seconds": 60} | options
        await self.client.send(exchange, method, url or self.url, headers or {}, body, RelayReader, **options)
        return exchange

    async def assert_next_call_is_clean(self, *, connections):
        exchange = await self.send(b"next")
        assert (exchange.status, exchange.rest, exchange.failure) == (200, b"ok", "")
        assert self.bodies[-1] == b"next"
        assert len(self.writers) == connections
        assert not self.client._pool._acquired


@asynccontextmanager
async def serving(*scripts, tls=None):
    async with Client() as client:
        provider = Provider(client, scripts)
        server = await asyncio.start_server(provider.serve, "127.0.0.1", 0, ssl=tls)
        provider.port = server.sockets[0].getsockname()[1]
        provider.url = f"https://localhost:{provider.port}" if tls else f"http://127.0.0.1:{provider.port}"
        try:
            yield provider
        finally:
            server.close()
            for writer, task in zip(provider.writers, provider.tasks, strict=True):
                writer.transport.abort()
                task.cancel()


def then_stall(data=b""):
    async def script(reader, writer):
        writer.write(data)
        await asyncio.Event().wait()

    return script


def then_close(data=b""):
    async def script(reader, writer):
        await reader.readexactly(2)
        writer.write(data)
        writer.close()

    return script


async def pieces(*chunks):
    for chunk in chunks:
        if isinstance(chunk, Exception):
            raise chunk
        yield chunk


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


class SlowRelay:
    def __init__(self):
        self.data = b""

    async def write(self, exchange, data):
        self.data += data
        await asyncio.sleep(0.005)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def certified(authority, monkeypatch):
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trusting)

    def context(name="localhost", trusted=True):
        if trusted:
            monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trusting)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        return context

    return context


@on_both_loops
async def test_a_request_goes_out_as_given_and_brings_no_cookie_or_redirect_back():
    async with serving(reply(status=307, extra=b"location: /b\r\nset-cookie: a=b\r\n")) as provider:
        url = f"http://user:secret@127.0.0.1:{provider.port}/a%2Fb/../c?d=%20#e"
        exchange = await provider.send(url=url, headers={"user-agent": "sdk"})
        await provider.assert_next_call_is_clean(connections=1)

    first, second = (head.lower() for head in provider.heads)
    assert exchange.status == 307
    assert first.startswith(b"post /a%%2fb/../c?d=%%20 http/1.1\r\nhost: 127.0.0.1:%d\r\n" % provider.port)
    assert re.findall(rb"user-agent: (.*)\r", first) == [b"sdk"]
    assert second.startswith(b"post / http/1.1")
    assert not re.search(rb"authorization|secret|cookie|sdk", second)
    assert not re.search(rb"authorization|secret", first)


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://example.com:443/a", "example.com"),
        ("https://example.com:80/a", "example.com:80"),
        ("http://[::1]:8080/a", "[::1]:8080"),
        ("https://bücher.example/a", "xn--bcher-kva.example"),
    ],
)
@on_both_loops
async def test_the_host_header_names_the_origin(url, host):
    assert connections.address(url).origin.headers["host"] == host


@pytest.mark.parametrize(
    "request_",
    [
        {"url": "http://127.0.0.1:{port}/a\r\nb: c"},
        {"url": "http://127.0.0.1:{port}/a HTTP/1.0"},
        {"url": "http://127.0.0.1:{port}x/"},
        {"url": "http://[127.0.0.1:{port}/"},
        {"url": "http://..localhost:{port}/"},
        {"url": "ftp://127.0.0.1:{port}/"},
        {"url": "/a"},
        {"headers": {"a": "b\r\nc: d"}},
        {"headers": {"a\r\nb": "c"}},
        {"headers": {"a": "\udc80"}},
        {"method": "GET\r\n"},
    ],
    ids=ascii,
)
@on_both_loops
async def test_a_malformed_request_is_never_dispatched(request_):
    async with serving() as provider:
        url = request_.get("url", provider.url).format(port=provider.port)
        exchange = await provider.send(**request_ | {"url": url})

    assert exchange.failure
    assert not exchange.dispatched
    assert not provider.writers


@on_both_loops
async def test_a_refused_connection_is_never_dispatched():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        async with serving() as provider:
            exchange = await provider.send(url=f"http://127.0.0.1:{deaf.getsockname()[1]}")

    assert (exchange.dispatched, exchange.failure) == (False, "The provider could not be reached.")


@on_both_loops
async def test_a_connection_that_closes_as_it_opens_is_never_dispatched(monkeypatch):
    def opened(protocol, transport):
        protocol.transport = transport
        asyncio.get_running_loop().call_soon(transport.close)

    monkeypatch.setattr(connections._Protocol, "connection_made", opened)
    async with serving() as provider:
        exchange = await provider.send()

    assert (exchange.dispatched, exchange.failure) == (False, "The provider could not be reached.")


@pytest.mark.parametrize("certificate", [{"name": "other.example"}, {"trusted": False}])
@on_both_loops
async def test_nothing_is_sent_to_a_provider_with_the_wrong_certificate(certified, certificate):
    async with serving(tls=certified(**certificate)) as provider:
        exchange = await provider.send()

    assert exchange.failure == "No secure connection to the provider could be made."
    assert not exchange.dispatched
    assert not provider.heads


@on_both_loops
async def test_a_secure_connection_names_its_host_and_is_reused(certified):
    tls, names = certified(), []
    tls.sni_callback = lambda connection, name, context: names.append(name)
    async with serving(tls=tls) as provider:
        await provider.send()
        await provider.assert_next_call_is_clean(connections=1)

    assert names == ["localhost"]


@pytest.mark.parametrize(
    ("method", "answer", "status", "body"),
    [
        ("POST", b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + reply(b"a"), 200, b"a"),
        ("DELETE", b"HTTP/1.1 204 No Content\r\n\r\n", 204, b""),
        ("GET", b"HTTP/1.1 304 Not Modified\r\ncontent-length: 5\r\n\r\n", 304, b""),
        ("HEAD", b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\n", 200, b""),
        ("POST", CHUNKED + chunked(b"abc", 2), 200, b"abc"),
        ("POST", reply(gzip.compress(b"abc"), extra=b"content-encoding: gzip\r\n"), 200, b"abc"),
        ("POST", reply(b"no", 429), 429, b"no"),
    ],
    ids=["1xx", "204", "304", "head", "chunked", "gzip", "error"],
)
@on_both_loops
async def test_a_whole_reply_leaves_its_connection_fit_for_reuse(method, answer, status, body):
    async with serving(answer) as provider:
        exchange = await provider.send(b"", method=method)
        await provider.assert_next_call_is_clean(connections=1)

    assert (exchange.status, exchange.rest, exchange.failure) == (status, body, "")


@pytest.mark.parametrize(
    ("script", "failure"),
    [
        (then_close(), "The connection ended without a reply."),
        (then_stall(b"nonsense\r\n\r\n"), "The connection ended without a reply."),
        (then_close(reply(b"abc")[:-1]), "The reply broke off."),
        (then_close(CHUNKED + b"1\r\na\r\n"), "The reply broke off."),
        (reply(b"not gzip", extra=b"content-encoding: gzip\r\n"), "The reply broke off."),
        (then_close(b"HTTP/1.1 200 OK\r\n\r\nabc"), ""),
        (reply() + reply(b"one too many"), ""),
        (b"HTTP/1.1 101 Switching Protocols\r\n\r\n", ""),
        (reply(LARGE[: 2**22], 500), ""),
    ],
    ids=["closed", "not-http", "short", "unfinished", "corrupt", "until-close", "twice", "101", "long-error"],
)
@on_both_loops
async def test_any_other_reply_ends_its_connection_and_nothing_is_resent(script, failure):
    async with serving(reply(), script) as provider:
        await provider.send()
        exchange = await provider.send()
        await provider.assert_next_call_is_clean(connections=2)

    assert (exchange.dispatched, exchange.failure) == (True, failure)
    assert len(provider.heads) == 3


@on_both_loops
async def test_a_body_that_stops_being_http_breaks_off():
    exchange = Exchange()

    async def garble(reader, writer):
        writer.write(CHUNKED)
        await until(lambda: exchange.status)
        await then_stall(b"nonsense\r\n")(reader, writer)

    async with serving(garble) as provider:
        await provider.send(exchange=exchange)

    assert exchange.failure == "The reply broke off."


@pytest.mark.parametrize("unasked", [reply(b"another tenant's"), reply(status=408)[:20], b"nonsense"])
@on_both_loops
async def test_what_an_idle_connection_receives_is_nobodys_reply(unasked):
    async with serving() as provider:
        await provider.send()
        provider.writers[0].write(unasked)
        await asyncio.sleep(0.02)
        await provider.assert_next_call_is_clean(connections=2)


@on_both_loops
async def test_a_calls_timeout_does_not_outlive_it():
    async with serving() as provider:
        await provider.send()
        first = await provider.send(silence_seconds=BRIEF_SECONDS)
        await asyncio.sleep(BRIEF_SECONDS * 1.2)
        await provider.assert_next_call_is_clean(connections=2 if first.timed_out else 1)


@pytest.mark.parametrize(
    ("body", "said"),
    [(b"{}", b""), (b"{}", b"HTTP/1.1 103 Early Hints\r\n\r\n"), (b"{}", CHUNKED), (LARGE, b"")],
    ids=["before-the-reply", "after-1xx", "in-the-body", "in-the-upload"],
)
@on_both_loops
async def test_silence_times_out(body, said):
    async with serving(reply(), then_stall(said)) as provider:
        await provider.send()  # so that connecting is not what times out
        exchange = await provider.send(body, silence_seconds=BRIEF_SECONDS / 2)
        await until(lambda: len(provider.heads) == 2)
        await provider.assert_next_call_is_clean(connections=2)

    assert exchange.dispatched
    assert exchange.timed_out


@pytest.mark.parametrize("body", [b"{}", LARGE], ids=["waiting", "uploading"])
@on_both_loops
async def test_a_cancelled_call_is_dispatched_and_closes_its_connection(body):
    exchange = Exchange()
    async with serving(then_stall()) as provider:
        call = asyncio.create_task(provider.send(body, exchange=exchange))
        await until(lambda: provider.heads)
        (protocol,) = provider.client._pool._acquired
        ours = protocol.transport.get_extra_info("socket")
        call.cancel()
        await until(lambda: ours.fileno() == -1)
        await provider.assert_next_call_is_clean(connections=2)

    assert call.cancelled()
    assert exchange.dispatched


@on_both_loops
async def test_large_and_streamed_bodies_arrive_whole():
    body = bytes(range(251)) * 5000
    async with serving() as provider:
        await provider.send(body)
        await provider.send(pieces(body, b"", b"end"), headers={"content-length": str(len(body) + 3)})
        await provider.assert_next_call_is_clean(connections=1)

    assert provider.bodies[:2] == [body, body + b"end"]


@on_both_loops
async def test_a_refusal_is_read_while_the_upload_is_stuck():
    async with serving(then_stall(reply(b"too large", 413))) as provider:
        exchange = await provider.send(LARGE)
        await provider.assert_next_call_is_clean(connections=2)

    assert (exchange.status, exchange.rest, exchange.failure) == (413, b"too large", "")


@pytest.mark.parametrize("rest", [[OSError()], [ValueError()], [], [b"too long"]], ids=repr)
@pytest.mark.parametrize("answered", [False, True])
@on_both_loops
async def test_the_next_request_never_completes_a_broken_upload(rest, answered):
    exchange = Exchange()

    async def body():
        yield b"a"
        await until(lambda: exchange.status if answered else provider.heads)
        if answered:
            provider.writers[0].write(b"o")
        async for chunk in pieces(*rest):
            yield chunk

    async with serving(then_stall(reply(b"no", 400)[:-1] if answered else b"")) as provider:
        await provider.send(body(), headers={"content-length": "5"}, exchange=exchange)
        await provider.assert_next_call_is_clean(connections=2)

    assert exchange.dispatched
    assert exchange.rest == b"no" if answered else exchange.failure


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("framing", ["length", "chunked", "until-close"])
@on_both_loops
async def test_a_reply_that_closes_ahead_of_a_slow_client_arrives_whole(certified, secure, framing):
    body, relay = LARGE[: 2**20], SlowRelay()
    packed = gzip.compress(body)
    answer = (
        b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-encoding: gzip\r\n"
        + {
            "length": b"content-length: %d\r\n\r\n%b" % (len(packed), packed),
            "chunked": b"transfer-encoding: chunked\r\n\r\n" + chunked(packed, 500),
            "until-close": b"\r\n" + packed,
        }[framing]
    )
    async with serving(then_close(answer), tls=certified() if secure else None) as provider:
        exchange = await provider.send(relay=relay)

    assert exchange.failure == ""
    assert len(relay.data + exchange.rest) == len(body)
