"""What the benchmarks share: child processes, a throwaway installation, and one way to print a figure."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import django
import psutil

CALM_PERCENT = 15
PLENTY = Decimal(10**9)  # more credits than a run can spend


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url: str) -> bool:
    try:
        urllib.request.urlopen(url, timeout=2).close()
    except OSError:
        return False
    return True


def wait_until(ready: Callable[[], object], what: str, seconds: float = 180) -> None:
    give_up_at = time.monotonic() + seconds
    while not ready():
        if time.monotonic() > give_up_at:
            raise SystemExit(f"Gave up waiting for {what}.")
        time.sleep(0.05)


def wait_for_calm() -> None:
    """Until the workers and autovacuum have caught up with what was seeded."""
    wait_until(lambda: psutil.cpu_percent(3) < CALM_PERCENT, "the machine to calm down", 3600)


@contextmanager
def running(command: list[Any], log: Path, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("ab") as output:
        child = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output, **options)
    try:
        yield child
    finally:
        child.terminate()
        try:
            child.wait(60)
        except subprocess.TimeoutExpired:
            child.kill()


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tollbook-benchmark-") as name:
        os.chmod(name, 0o755)  # as root, nginx and PostgreSQL run as other users
        yield Path(name)


@dataclass
class Installation:
    url: str
    folder: Path
    process: subprocess.Popen[bytes]
    ready_seconds: float

    def worker_mib(self) -> float:
        """The resident memory of the largest process that listens on the server's port."""
        port = int(self.url.rpartition(":")[2])
        children = psutil.Process(self.process.pid).children(recursive=True)
        python = [child for child in children if child.name() != "postgres"]
        listening = [c for c in python if any(s.laddr.port == port for s in c.net_connections("tcp"))]
        return max(child.memory_info().rss for child in listening) / 2**20

    def verify(self) -> None:
        subprocess.run([sys.executable, "-m", "tollbook", "verify"], check=True)


@contextmanager
def up(folder: Path, workers: int = 2) -> Iterator[Installation]:
    """`tollbook up` with default settings. This process can use its database through Django."""
    os.environ.update(TOLLBOOK_DATA_DIR=str(folder / "data"), DJANGO_SETTINGS_MODULE="tollbook.settings")
    port, began = free_port(), time.monotonic()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "tollbook", "up", "--port", port, "--workers", workers]
    with running(command, folder / "tollbook.log") as process:
        wait_until(lambda: answers(f"{url}/healthz"), "tollbook up")
        ready_seconds = time.monotonic() - began
        django.setup()
        yield Installation(url, folder, process, ready_seconds)


def funded_keys(prefix: str, count: int, **limits: Any) -> list[str]:
    """Open tenants with plenty of credits, and return a key for each."""
    from billing import book
    from billing.tenancy import open_tenant
    from tenants.models import ApiKey, Tenant

    secrets = []
    for number in range(count):
        tenant = open_tenant(Tenant(slug=f"{prefix}-{number}", name=f"{prefix} {number}"))
        book.apply_one(book.TopUp(tenant_id=tenant.pk, req_id="top_1", credits=PLENTY))
        secrets.append(ApiKey.issue(tenant=tenant, name=prefix, **limits)[1])
    return secrets


def report(work: str, figure: str, target: str, met: bool) -> None:
    print(f"{work:<48} {figure:<52} target {target}: {'met' if met else 'MISSED'}", flush=True)
