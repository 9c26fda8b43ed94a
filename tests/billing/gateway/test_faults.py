"""The database, the disk or a provider fails while calls are in flight."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from unittest.mock import Mock

import pytest
from django.db import OperationalError, connection, transaction

from billing.book import parking, reaper, sql, writer
from billing.book.offline import OfflineBooks
from billing.book.refusals import meter_unavailable
from billing.book.spool import Spool
from billing.ledger import store
from billing.models import Account, Heartbeat, ParkedOperation
from billing.threads import in_thread
from tests.billing.gateway.scripts import Gate, completing, content, streaming
from tests.support.books import TenantFactory, account_of, key_for, problems, rows_of
from tests.support.gateway import wait_for

CHARGE = Decimal("0.045")


@pytest.fixture
def outage(cluster):
    @contextmanager
    def stopped():
        connection.close()
        cluster.stop()
        try:
            yield
        finally:
            cluster.start()

    return stopped


@pytest.fixture
def in_flight(server, provider):
    """A call that the provider answers when the block ends. Gives a future of its reply."""
    with ThreadPoolExecutor() as threads:

        def start(key):
            provider.script.append(completing(gate := Gate()))
            call = threads.submit(server.chat, key)
            assert gate.reached.wait(20)
            return gate, call

        yield start


def charges(tenant, count):
    wait_for(lambda: len(rows_of(tenant)) >= count)
    assert (account_of(tenant).held, problems(tenant)) == (0, [])
    return [row.credits for row in rows_of(tenant)]


def cut_once(monkeypatch, when, *, committed):
    """Lose the connection at the commit of the first transaction whose changes match."""
    write, done = sql.write, []

    def cutting(changes, *, commit):
        if done or not when(changes):
            return write(changes, commit=commit)
        done.append(True)
        write(changes, commit=committed)
        connection.connection.close()
        raise OperationalError("The connection was lost.")

    monkeypatch.setattr(sql, "write", cutting)
    return done


def test_in_an_outage_outsiders_are_refused_the_exempt_tenant_is_served_and_nothing_is_lost(
    server, provider, tenant, key, outage, in_flight
):
    exempt = TenantFactory(operator_exempt=True)
    limited, narrow = key_for(exempt, requests_per_minute=2), key_for(exempt, models=["o3"])
    gate, call = in_flight(key)

    with outage():
        gate.open()
        assert call.result().status_code == 200
        assert server.chat(key).status_code == 503
        assert [server.chat(limited).status_code for _ in range(3)] == [200, 200, 429]
        assert server.chat(narrow).status_code == 403

    assert len(provider.received) == 3
    assert (charges(tenant, 1), charges(exempt, 2)) == ([CHARGE], [CHARGE, CHARGE])
    assert server.chat(key).status_code == 200


def test_the_first_call_after_a_restart_of_the_database_is_served(server, provider, key, outage):
    server.chat(key)
    with outage():
        pass

    assert server.chat(key).status_code == 200


def test_a_spool_outlives_its_process_and_replaying_it_twice_books_once(
    server, tenant, key, outage, in_flight, settings
):
    gate, call = in_flight(key)
    with outage():
        gate.open()
        call.result()
        server.stop()
    spool = Spool(settings.DATA_DIR / "spool")
    spool.add([parking.decode(entry[-1]) for entry in spool._page(0)])

    assert (spool.replay(), len(spool), charges(tenant, 1)) == (2, 0, [CHARGE])


def test_a_reserve_whose_commit_is_in_doubt_is_not_dispatched_and_is_refunded(
    server, provider, tenant, key, monkeypatch
):
    cut_once(monkeypatch, lambda changes: changes.opened, committed=True)

    assert server.chat(key).status_code == 503
    assert (charges(tenant, 1), rows_of(tenant)[0].status, list(provider.received)) == (
        [0],
        "never_dispatched",
        [],
    )


def test_a_reserve_in_doubt_is_refunded_though_the_database_stays_away(
    server, provider, tenant, key, cluster, monkeypatch
):
    write = sql.write

    def crashing(changes, *, commit):
        write(changes, commit=commit)
        if changes.opened:
            cluster.stop()
            connection.connection.close()
            raise OperationalError("The connection was lost.")

    monkeypatch.setattr(sql, "write", crashing)
    connection.close()
    status = server.chat(key).status_code
    cluster.start()

    assert (status, charges(tenant, 1), list(provider.received)) == (503, [0], [])


@pytest.mark.parametrize("committed", [True, False])
def test_the_exempt_tenant_is_served_and_booked_once_through_a_reserve_in_doubt(
    server, provider, monkeypatch, committed
):
    exempt = TenantFactory(operator_exempt=True)
    cut_once(monkeypatch, lambda changes: changes.opened, committed=committed)

    assert server.chat(key_for(exempt)).status_code == 200
    assert charges(exempt, 1) == [CHARGE]


@pytest.mark.parametrize("committed", [True, False])
def test_a_settlement_whose_commit_is_in_doubt_is_booked_once(
    server, provider, tenant, key, monkeypatch, committed
):
    cut = cut_once(monkeypatch, lambda changes: changes.closed, committed=committed)

    assert server.chat(key).status_code == 200
    server.stop()
    assert (cut, charges(tenant, 1)) == ([True], [CHARGE])


def test_one_locked_account_does_not_stall_the_others(server, provider, tenant, key, in_flight, monkeypatch):
    monkeypatch.setattr(writer, "PATIENCE_SECONDS", 2)
    other = key_for(TenantFactory(credits=100))
    gate, call = in_flight(key)

    with transaction.atomic():
        Account.objects.select_for_update().get(tenant=tenant)
        gate.open()
        assert [server.chat(other).status_code for _ in range(3)] == [200] * 3
        assert call.result().status_code == 200

    assert charges(tenant, 1) == [CHARGE]


def test_a_reservation_confirmed_too_late_is_refunded(server, provider, tenant, key, monkeypatch):
    monkeypatch.setattr(writer, "PATIENCE_SECONDS", 0.2)
    write, answered = sql.write, []

    def hanging(changes, *, commit):
        wait_for(lambda: answered)
        write(changes, commit=commit)

    monkeypatch.setattr(sql, "write", hanging)
    answered.append(server.chat(key).status_code)

    assert (answered, charges(tenant, 1), list(provider.received)) == ([503], [0], [])


def test_a_try_that_hangs_cannot_hold_credits_for_a_call_that_was_served_meanwhile(
    server, provider, monkeypatch
):
    monkeypatch.setattr(writer, "PATIENCE_SECONDS", 0.2)
    exempt, read, hung = TenantFactory(operator_exempt=True), sql.read, []

    def hanging(*arguments):
        if not hung:
            hung.append(True)
            wait_for(lambda: rows_of(exempt))
        return read(*arguments)

    monkeypatch.setattr(sql, "read", hanging)
    assert server.chat(key_for(exempt)).status_code == 200
    server.stop()

    assert charges(exempt, 1) == [CHARGE]


def test_an_exempt_call_that_is_confirmed_too_late_and_refused_offline_is_refunded(
    server, provider, monkeypatch
):
    monkeypatch.setattr(writer, "PATIENCE_SECONDS", 0.2)
    exempt, write, answered = TenantFactory(operator_exempt=True), sql.write, []

    def hanging(changes, *, commit):
        wait_for(lambda: answered)
        write(changes, commit=commit)

    monkeypatch.setattr(sql, "write", hanging)
    monkeypatch.setattr(OfflineBooks, "run", Mock(side_effect=meter_unavailable()))
    answered.append(server.chat(key_for(exempt)).status_code)

    assert (answered, charges(exempt, 1)) == ([503], [0])


def test_a_process_goes_on_beating_while_its_spool_replays(database, monkeypatch):
    replaying, finish = threading.Event(), threading.Event()
    monkeypatch.setattr(reaper, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(Spool, "__len__", lambda spool: 1)
    monkeypatch.setattr(Spool, "replay", lambda spool: replaying.set() or not finish.wait(30))

    def beats_again():
        assert replaying.wait(20)
        Heartbeat.objects.all().delete()
        return wait_for(Heartbeat.objects.first)

    async def live():
        async with writer.Writer() as process:
            try:
                assert (await in_thread(beats_again)).process_id == process.process_id
            finally:
                finish.set()

    asyncio.run(live())


def test_an_operation_that_keeps_failing_is_parked_alone_and_booked_once_it_can_be(
    server, provider, tenant, key
):
    other = TenantFactory(credits=100)
    keys = [key, *[key_for(other)] * 7]
    with connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE {store.table(tenant.pk)} ADD CONSTRAINT fault CHECK (seq < 2)")
        with ThreadPoolExecutor(8) as threads:
            assert {answer.status_code for answer in threads.map(server.chat, keys)} == {200}
        assert (charges(other, 7), ParkedOperation.objects.get().tenant) == ([CHARGE] * 7, tenant)
        parking.retry_parked()
        assert "fault" in ParkedOperation.objects.get().error
        cursor.execute(f"ALTER TABLE {store.table(tenant.pk)} DROP CONSTRAINT fault")

    parking.retry_parked()

    assert (charges(tenant, 1), ParkedOperation.objects.count()) == ([CHARGE], 0)


def test_with_the_disk_full_too_a_reply_waits_until_its_charge_is_safe(
    server, provider, tenant, key, outage, in_flight, monkeypatch
):
    exempt_key, attempts = key_for(TenantFactory(operator_exempt=True)), []

    def full(spool, facts):
        attempts.append(facts)
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(Spool, "add", full)
    gate, call = in_flight(key)
    with outage():
        gate.open()
        wait_for(lambda: attempts)
        assert server.chat(exempt_key).status_code == 503
        assert not call.done()

    assert (call.result().status_code, charges(tenant, 1), len(provider.received)) == (200, [CHARGE], 1)


def test_with_the_disk_full_a_settlement_does_not_overtake_its_spooled_reservation(
    server, provider, outage, in_flight, monkeypatch
):
    exempt = TenantFactory(operator_exempt=True)
    key = key_for(exempt)
    server.chat(key)
    with monkeypatch.context() as slow:
        slow.setattr(Spool, "replay", lambda spool: 0)
        with outage():
            gate, call = in_flight(key)
            slow.setattr(Spool, "add", Mock(side_effect=sqlite3.OperationalError("database or disk is full")))
            gate.open()
        assert call.result().status_code == 200

    assert charges(exempt, 2) == [CHARGE, CHARGE]


def test_a_stream_that_stops_being_http_ends_at_once_and_pays_the_floor(server, provider, tenant, key):
    gate = Gate()

    async def derailing(request):
        reply = await streaming(content(), gate)(request)
        request.transport.write(b"\xff is no chunk's length\r\n")
        await Gate().wait()
        return reply

    provider.script.append(derailing)
    body, headers = (
        {"model": "gpt-4o-mini", "messages": [], "stream": True},
        {"authorization": f"Bearer {key}"},
    )
    with server.http.stream("POST", "/p/openai/v1/chat/completions", json=body, headers=headers):
        gate.open()
        (row,) = wait_for(lambda: rows_of(tenant), 10)

    assert (row.status, row.basis) == ("unresolved", "floor")


def test_stopping_lets_calls_finish_and_settle(server, tenant, key, in_flight, monkeypatch):
    monkeypatch.setattr(server.http, "close", lambda: None)
    gate, call = in_flight(key)

    with ThreadPoolExecutor() as threads:
        stopped = threads.submit(server.stop)
        wait_for(lambda: not server._listening())
        assert not stopped.done()
        gate.open()

    assert (call.result().status_code, [row.credits for row in rows_of(tenant)]) == (200, [CHARGE])
