"""Separate processes that share only PostgreSQL and a broker, and the proxies that go around them."""

import asyncio
import os
import shutil
import signal
import socket
import ssl
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from decimal import Decimal

import httpx2
import pytest
from django.conf import settings
from django.db import connection
from django.utils import timezone

from billing.models import Reservation
from tests.support.books import TenantFactory, account_of, key_for, problems, reserve, rows_of
from tests.support.gateway import free_port, wait_for
from tests.support.installation import PATIENCE_SECONDS, ROOT, Installation, chat
from tollbook.local.postgres import ROOTS_STAND_IN


@contextmanager
def running(command, **options):
    program = shutil.which(command[0], path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, f"{command[0]} is missing. scripts/test installs it."
    with subprocess.Popen([program, *command[1:]], stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield
        finally:
            process.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def host(database, tmp_path):
    """Makes hosts, each with a data folder of its own."""
    with ExitStack() as stack:

        def make(name, **variables):
            shared = {
                "DATABASE_URL": database.url,
                "TOLLBOOK_SECRET_KEY": settings.SECRET_KEY,
                "TOLLBOOK_ENCRYPTION_KEYS": ",".join(settings.ENCRYPTION_KEYS),
            }
            installation = Installation(tmp_path / name, tmp_path / f"{name}.log", **shared | variables)
            stack.callback(installation.close)
            return installation

        yield make


@pytest.fixture
def redis(tmp_path):
    port = free_port()
    with running(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], cwd=tmp_path):
        wait_for(lambda: listening(port))
        yield f"redis://127.0.0.1:{port}"


@pytest.fixture
def pgbouncer(database):
    """Two server connections in transaction mode. It lives in the cluster's folder, as the cluster's user."""
    folder = os.open(database.folder, os.O_RDONLY)
    inside = f"/proc/self/fd/{folder}"
    (database.folder / "users.txt").write_text('"tollbook" ""')
    (database.folder / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host={inside} port=5432\n[pgbouncer]\nlisten_port = 6432\n"
        f"unix_socket_dir = {inside}\nauth_type = trust\nauth_file = {inside}/users.txt\n"
        "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )
    for name in ("users.txt", "pgbouncer.ini"):
        (database.folder / name).chmod(0o644)
    (database.folder / ".s.PGSQL.6432").unlink(missing_ok=True)
    user = ROOTS_STAND_IN if os.geteuid() == 0 else None
    with running(["pgbouncer", f"{inside}/pgbouncer.ini"], pass_fds=[folder], user=user, cwd="/"):
        os.close(folder)
        wait_for((database.folder / ".s.PGSQL.6432").exists)
        yield database.url.replace(":5432/", ":6432/")


def make_overdue():
    Reservation.objects.update(deadline=timezone.now() - timedelta(seconds=1))


@contextmanager
def held_open(provider):
    """The provider takes calls and answers none until the block ends."""
    answer, opened = provider.guarded(provider.chat), []

    async def wait(request):
        while not opened:
            await asyncio.sleep(0.02)
        return await answer(request)

    provider.script.extend([wait] * 100)
    try:
        yield
    finally:
        opened.append(True)
        provider.script.clear()


@pytest.mark.timeout(300)
def test_limits_stay_exact_and_books_whole_when_a_gateway_and_a_worker_die(redis, host, upstream):
    provider, tenant = upstream("openai"), TenantFactory(credits=1000)
    key = key_for(tenant, max_concurrent=6)
    hosts = [host(name, CELERY_BROKER_URL=redis) for name in "ab"]
    workers = [machine.start("worker", "--queue", "ticks") for machine in hosts]
    for machine in hosts:
        machine.start("beat")
    doomed, survivor = (machine.listen("serve", "--role", "gateway") for machine in hosts)
    wait_for(lambda: all("poller started" in machine.log.read_text() for machine in hosts), PATIENCE_SECONDS)

    with ThreadPoolExecutor(20) as pool, held_open(provider):
        lost = [pool.submit(chat, doomed.url, key) for _ in range(2)]
        wait_for(lambda: len(provider.received) == 2)
        racing = [pool.submit(chat, survivor.url, key) for _ in range(10)]
        wait_for(lambda: sum(call.done() for call in racing) == 6 and len(provider.received) == 6)
        assert chat(doomed.url, key).status_code == 429
        for process in (doomed, workers[0]):
            os.killpg(process.pid, signal.SIGKILL)

    assert all(call.exception() for call in lost)
    assert Counter(call.result().status_code for call in racing) == {200: 4, 429: 6}
    make_overdue()
    wait_for(lambda: not Reservation.objects.exists(), PATIENCE_SECONDS)
    assert chat(survivor.url, key).status_code == 200
    assert Counter(row.basis for row in rows_of(tenant)) == {"actual": 5, "floor": 2}
    assert len(provider.received) == 7
    assert account_of(tenant).held == 0
    assert problems(tenant) == []
    assert httpx2.get(f"{survivor.url}/metrics", trust_env=False).status_code == 404  # no pages in this role


def test_everything_works_behind_pgbouncer_in_transaction_mode(pgbouncer, host, upstream):
    upstream("openai")
    tenants = [TenantFactory(credits=1000) for _ in range(2)]
    keys = [key_for(tenant) for tenant in tenants]
    reserve(tenants[0])
    make_overdue()
    machine = host("a", DATABASE_URL=pgbouncer)
    connection.cursor().execute("COMMENT ON FUNCTION ledger_create IS 'an older release'")
    assert "Migrated public" in machine.run("migrate").stdout
    up = machine.listen("up")

    with ThreadPoolExecutor(8) as pool:
        assert {reply.status_code for reply in pool.map(lambda key: chat(up.url, key), keys * 20)} == {200}
    headers = {"authorization": f"Bearer {key_for(None, scopes=['operator'])}"}
    with httpx2.Client(base_url=up.url, headers=headers, trust_env=False) as api:
        assert api.post("/api/v1/tenants", json={"slug": "pooled", "name": "Pooled"}).status_code == 201
        assert {api.get("/metrics").status_code for _ in range(8)} == {200}
    wait_for(lambda: not Reservation.objects.exists(), PATIENCE_SECONDS)

    assert [len(rows_of(tenant)) for tenant in tenants] == [21, 20]
    assert account_of(tenants[1]).balance == 1000 - 20 * Decimal("0.045")
    assert machine.run("verify").returncode == 0
    assert "leads to a pooler" in machine.run("backup", machine.folder / "backup").stderr
    assert '"level": "error"' not in machine.log.read_text()


def test_the_tls_recipe_serves_pages_and_streams_while_loopback_stays_plain(host, upstream, tmp_path):
    provider, key = upstream("openai"), key_for(TenantFactory(credits=100))
    port = free_port()
    public = f"tollbook.example.com:{port}"
    machine = host("a", TOLLBOOK_PUBLIC_URL=f"https://{public}")
    server = machine.listen("serve")
    subprocess.run(
        [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-subj",
            "/CN=tollbook",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-keyout",
            "privkey.pem",
            "-out",
            "fullchain.pem",
        ],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    recipe = (ROOT / "deploy/nginx.conf").read_text().replace("/etc/ssl/tollbook", str(tmp_path))
    recipe = recipe.replace("127.0.0.1:8000", server.url[7:]).replace(
        "listen 443", f"listen 127.0.0.1:{port}"
    )
    temporary = "".join(
        f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {temporary}\n{recipe} }}"
    )
    trust = ssl.create_default_context(cafile=tmp_path / "fullchain.pem")
    browser = httpx2.Client(
        base_url=f"https://127.0.0.1:{port}", headers={"host": public}, verify=trust, trust_env=False
    )
    provider.event_seconds = 0.2

    with running(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]), browser:
        wait_for(lambda: listening(port))
        page = browser.get("/sign-in")
        body = {"model": "gpt-4o-mini", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
        headers = {"authorization": f"Bearer {key}"}
        with browser.stream("POST", "/p/openai/v1/chat/completions", json=body, headers=headers) as reply:
            chunks = list(reply.iter_raw())

    assert page.status_code == 200
    assert "Secure" in page.headers["set-cookie"] and "max-age" in page.headers["strict-transport-security"]
    assert b"[DONE]" not in chunks[0] and b"[DONE]" in b"".join(chunks)
    with httpx2.Client(base_url=server.url, trust_env=False) as plain:
        assert "Secure" not in plain.get("/sign-in").raise_for_status().headers["set-cookie"]
        assert plain.get("/sign-in", headers={"host": public}).headers["location"].startswith("https://")
        assert plain.get("/sign-in", headers={"host": "other.example.com"}).status_code == 400
