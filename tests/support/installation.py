"""The `tollbook` command as real processes."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import dj_database_url
import httpx2
import pytest
from django.conf import settings
from django.db import connection
from django.test import override_settings

from billing import catalog
from providers.adapters import ADAPTERS
from tests.support.gateway import free_port, wait_for
from tollbook.local.postgres import Cluster
from tollbook.local.secrets import KeyFile
from tollbook.server import is_ready

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 90


def children_of(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split()]


def descendants_of(pid):
    with suppress(OSError):
        return [found for child in children_of(pid) for found in (child, *descendants_of(child))]
    return []


def command_of(pid):
    """Empty once the process has ended."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
    return ""


def chat(url, key, **body):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}], **body}
    return httpx2.post(
        f"{url}/p/openai/v1/chat/completions",
        json=body,
        headers={"authorization": f"Bearer {key}"},
        timeout=PATIENCE_SECONDS,
        trust_env=False,
        verify=False,
    )


class Installation:
    """A data folder and an environment. `close` kills whatever was started in it."""

    def __init__(self, folder, log, **variables):
        self.folder, self.log = folder, log
        left_out = {
            "DJANGO_ALLOW_ASYNC_UNSAFE",
            *(adapter.credential_variable for adapter in ADAPTERS.values()),
        }
        self.variables = {name: value for name, value in os.environ.items() if name not in left_out}
        self.variables |= {"TOLLBOOK_DATA_DIR": str(folder), "PYTHONPATH": str(ROOT), **variables}
        self.started = []

    def run(self, *arguments, **variables):
        return subprocess.run(
            [sys.executable, "-m", "tollbook", *map(str, arguments)],
            env=self.variables | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    def start(self, *arguments):
        with self.log.open("a") as log:
            command = [sys.executable, "-m", "tollbook", *arguments]
            process = subprocess.Popen(command, env=self.variables, stdout=log, stderr=log, process_group=0)
        self.started.append(process)
        return process

    def listen(self, *arguments):
        """Start `up` or `serve` and wait until it is ready. The process gets a `url`."""
        port = free_port()
        process = self.start(*arguments, "--port", str(port), "--workers", "1")
        process.url = f"http://127.0.0.1:{port}"
        wait_for(lambda: process.poll() is not None or is_ready(process.url), PATIENCE_SECONDS)
        assert process.poll() is None, self.log.read_text()
        return process

    @contextmanager
    def entered(self):
        """Point this process's ORM at the installation's private database and keys."""
        cluster, ours = Cluster(self.folder / "postgres"), connection.settings_dict["HOST"]

        def connect_to(host):
            connection.close()
            connection.settings_dict["HOST"] = host
            catalog._last = None

        connect_to(dj_database_url.parse(cluster.url)["HOST"])
        try:
            with override_settings(ENCRYPTION_KEYS=KeyFile(self.folder / "encryption.key")):
                yield cluster
        finally:
            connect_to(ours)

    def close(self):
        for process in self.started:
            if process.poll() is None:
                family = descendants_of(process.pid)
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                wait_for(lambda family=family: not any(map(command_of, family)), PATIENCE_SECONDS)


@pytest.fixture
def installation(tmp_path):
    """A new installation, with nothing in its folder yet."""
    installation = Installation(tmp_path / "data", tmp_path / "log")
    yield installation
    installation.close()


@pytest.fixture
def commands(database, tmp_path):
    """Real processes on the test's own database."""
    installation = Installation(settings.DATA_DIR, tmp_path / "log")
    yield installation
    installation.close()
