"""Pages and the API through the real server."""

import socket
from contextlib import ExitStack
from itertools import repeat

import pytest
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from tollbook import web

urlpatterns = [
    path("export", lambda request: StreamingHttpResponse(repeat(b"x" * 2**16))),
    path("size", csrf_exempt(lambda request: HttpResponse(len(request.read())))),
    path("small", lambda request: StreamingHttpResponse([b"ok"])),
]


def send_from_many(stack, server, request):
    clients = []
    for _ in range(web.THREADS + 1):
        clients.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=30)))
        clients[-1].sendall(request)
    return clients


def test_a_body_arrives_whole_with_or_without_a_stated_length(server, settings):
    settings.ROOT_URLCONF = __name__
    body = b" " * (3 * web.CHUNK_BYTES + 1)

    for content in (body, iter([body[:5], body[5:]])):
        assert server.http.post("/size", content=content).json() == len(body)


@pytest.mark.parametrize("leaves", [True, False])
def test_clients_that_leave_or_stop_reading_give_their_threads_back(server, settings, leaves):
    settings.ROOT_URLCONF, settings.REQUEST_READ_SECONDS = __name__, 600 if leaves else 0.5
    with ExitStack() as stack:
        clients = send_from_many(stack, server, b"GET /export HTTP/1.1\r\nHost: localhost\r\n\r\n")
        for client in clients:
            assert client.recv(12) == b"HTTP/1.1 200"
            if leaves:
                client.close()

        assert server.http.get("/small").text == "ok"
        server.application.web.executor.shutdown()  # waits for exports that have no end of their own
