"""One `up` serves most of these, in a folder that is closed to others, oddly named and too long for a socket."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import httpx2
import pytest
from django.db import connection
from django.utils import timezone

from billing.models import Reservation
from providers.models import Upstream
from providers.simulators import SIMULATORS
from tests.support.books import TenantFactory, key_for, problems, reserve, rows_of
from tests.support.gateway import wait_for
from tests.support.installation import (
    PATIENCE_SECONDS,
    Installation,
    chat,
    children_of,
    command_of,
    descendants_of,
)
from tollbook import database
from tollbook.server import is_ready

PARTS = ("bin/postgres", "tollbook serve", "tollbook beat", "--queue ticks", "--queue work")


@pytest.fixture(scope="module")
def provider():
    simulator = SIMULATORS["openai"]().start()
    yield simulator
    simulator.stop()


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider, django_db_blocker):
    closed = tmp_path_factory.mktemp("closed")
    folder = closed / "Ana's books, 2027" / ("long" * 25)
    site = Installation(folder, closed / "log", OPENAI_API_KEY=provider.credential)
    try:
        site.listen("up")
        with django_db_blocker.unblock(), site.entered() as site.cluster:
            Upstream.objects.filter(name="openai").update(base_url=provider.url)
            yield site
    finally:
        site.close()


@pytest.fixture
def up(site):
    if site.started[-1].poll() is not None:
        site.listen("up")
    connection.close()
    wait_for(lambda: len(parts_of(site.started[-1])) == len(PARTS), PATIENCE_SECONDS)
    return site.started[-1]


def parts_of(up):
    return {part: pid for pid in children_of(up.pid) for part in PARTS if part in command_of(pid)}


def test_a_provider_key_in_the_environment_is_enough_for_a_metered_call(up):
    tenant = TenantFactory(credits=100)

    assert chat(up.url, key_for(tenant)).status_code == 200
    assert [row.credits for row in rows_of(tenant)] == [Decimal("0.045")]


def test_the_database_is_durable_and_out_of_other_users_reach(up, site):
    durable = {database.value(f"SHOW {name}") for name in ("fsync", "synchronous_commit", "full_page_writes")}

    assert durable == {"on"}
    assert database.value("SHOW listen_addresses") == ""
    for folder in (site.cluster.folder, site.folder, site.folder.parents[1]):
        assert folder.stat().st_mode & 0o777 == 0o700


def test_other_commands_find_the_running_server(up, site):
    key = site.run("operator-key").stdout
    link = site.run("operator-link").stdout

    assert key.startswith("tb_") and key.count("\n") == 1
    headers = {"authorization": f"Bearer {key.strip()}"}
    assert httpx2.get(f"{up.url}/metrics", headers=headers, trust_env=False).status_code == 200
    assert link.startswith(f"{up.url}/")


def test_a_second_up_on_the_same_folder_is_refused(up, site):
    second = site.run("up", "--port", "0")

    assert second.returncode == 1
    assert f"already running on {site.folder}, as process {up.pid}" in second.stderr
    assert (site.folder / "address").read_text() == up.url


def test_a_port_that_another_installation_holds_is_refused(up, installation):
    port = up.url.rpartition(":")[2]

    second = installation.run("up", "--port", port)

    assert second.returncode == 1
    assert f"Port {port} is in use" in second.stderr


def test_a_websocket_upgrade_reaches_the_gateway(up):
    with socket.create_connection(("127.0.0.1", int(up.url.rpartition(":")[2])), timeout=30) as client:
        client.sendall(
            b"GET /p/openai/v1/realtime HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
            b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        )
        assert client.recv(100).startswith(b"HTTP/1.1 426")


def test_a_key_can_be_rotated_under_a_running_server(up, site):
    key = key_for(TenantFactory(credits=100))
    before = Upstream.objects.get(name="openai").encrypted_credential

    assert site.run("rotate-key").returncode == 0

    assert Upstream.objects.get(name="openai").encrypted_credential != before
    assert chat(up.url, key).status_code == 200


def test_every_part_that_is_killed_comes_back(up):
    tenant = TenantFactory(credits=1000)
    key, stranded = key_for(tenant), reserve(tenant)
    killed, family = parts_of(up), descendants_of(up.pid)

    for pid in killed.values():
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not any(map(command_of, family)), PATIENCE_SECONDS)
    wait_for(lambda: is_ready(up.url), PATIENCE_SECONDS)

    connection.close()
    Reservation.objects.filter(pk=stranded.req_id).update(deadline=timezone.now() - timedelta(seconds=1))
    assert wait_for(lambda: rows_of(tenant), PATIENCE_SECONDS)[0].status == "unresolved"
    assert chat(up.url, key).status_code == 200
    assert parts_of(up).keys() == killed.keys()


def test_sigkill_leaves_no_process_and_loses_no_charge(up, site):
    tenant = TenantFactory(credits=100)
    chat(up.url, key_for(tenant))
    family = descendants_of(up.pid)

    os.killpg(up.pid, signal.SIGKILL)
    up.wait()
    site.listen("up")

    connection.close()
    assert not any(map(command_of, family))
    assert [row.credits for row in rows_of(tenant)] == [Decimal("0.045")]


def test_ctrl_c_lets_a_call_finish_and_leaves_no_process(up, site, provider, monkeypatch):
    tenant = TenantFactory(credits=100)
    monkeypatch.setattr(provider, "delay_seconds", 2)
    provider.received.clear()
    family = descendants_of(up.pid)

    with ThreadPoolExecutor() as pool:
        call = pool.submit(chat, up.url, key_for(tenant))
        wait_for(lambda: provider.received)
        os.killpg(up.pid, signal.SIGINT)

    assert call.result().status_code == 200
    assert up.wait(PATIENCE_SECONDS) == 0
    assert not any(map(command_of, family))
    connection.close()
    with site.cluster.borrowed():
        assert [row.basis for row in rows_of(tenant)] == ["actual"]
        assert problems(tenant) == []
