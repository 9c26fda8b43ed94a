"""The whole ASGI application on a real socket, inside the test's process."""

import asyncio
import shutil
import socket
import threading
import time

import httpx2
import pytest
from granian.constants import Interfaces
from granian.server.embed.asyncio import Server as Granian

from providers.models import Upstream


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=20):
    """The first true value of `condition()`."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never held"
        time.sleep(0.02)
    return value


class Server:
    def __init__(self):
        from tollbook.asgi import Application

        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.application = Application()
        self.http = httpx2.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)

    def start(self):
        self._thread.start()
        wait_for(lambda: self.application.gateway and self._listening())

    def stop(self):
        self.http.close()
        if self._thread.is_alive():
            self.loop.call_soon_threadsafe(self._granian.stop)
            self._thread.join(60)
        self.application.web.executor.shutdown()

    def post(self, path, key, body, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http.post(path, json=body, headers={"authorization": f"Bearer {key}", **headers})

    def chat(self, key, headers=None, **body):
        """An OpenAI chat call to the upstream named openai."""
        body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}], **body}
        return self.post("/p/openai/v1/chat/completions", key, body, **(headers or {}))

    async def _serve(self):
        self.loop = asyncio.get_running_loop()
        self._granian = Granian(
            self.application, port=self.port, interface=Interfaces.ASGI, log_enabled=False
        )
        await self._granian.serve()

    def _listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def server(database, settings):
    shutil.rmtree(settings.DATA_DIR / "spool", ignore_errors=True)
    server = Server()
    settings.PUBLIC_URL = server.url
    server.start()
    yield server
    server.stop()


@pytest.fixture
def upstream(database, simulate):
    """`upstream("openai")` starts that simulator, adds an upstream of the same name, and returns the simulator."""

    def add(provider, name=None, **fields):
        simulator = simulate(provider)
        Upstream.objects.create(
            name=name or provider,
            provider=provider,
            base_url=simulator.url,
            credential=simulator.credential,
            **fields,
        )
        return simulator

    return add
