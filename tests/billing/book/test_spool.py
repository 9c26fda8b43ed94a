"""Whatever is wrong with one entry, or with the disk, the others are booked."""

from contextlib import closing

import pytest
from django.db import connection
from msgspec.structs import replace

from billing import book
from billing.book import parking, spool
from billing.ids import new_id
from billing.models import ParkedOperation
from tests.support.books import TenantFactory, account_of, costing, problems, reserve, rows_of, settling


@pytest.fixture
def waiting(database, tmp_path):
    with closing(spool.Spool(tmp_path)) as opened:
        yield opened


@pytest.fixture
def tenant(database):
    return TenantFactory(credits=1000)


@pytest.fixture
def failing(database):
    """`failing(table, condition)` makes inserts there fail, until the function that it returns is called."""
    run = connection.cursor().execute

    def add(table, condition, code="check_violation"):
        run(
            f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE {code}; END $$;"
            f"CREATE TRIGGER fail BEFORE INSERT ON {table} FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION fail()"
        )
        return mend

    def mend():
        run("DROP FUNCTION IF EXISTS fail CASCADE")

    yield add
    mend()


def test_text_that_is_not_unicode_does_not_keep_a_settlement_out(waiting, tenant):
    waiting.add([settling(reserve(tenant), replace(costing("0.25"), provider_request_id="a\udc80"))])

    assert (waiting.replay(), [row.credits for row in rows_of(tenant)]) == (1, [25])


def test_an_entry_that_cannot_be_read_is_parked_and_the_rest_are_booked(waiting, tenant):
    bad, good = reserve(tenant), reserve(tenant)
    waiting.add([settling(bad, replace(costing("0.25"), http_status="OK")), settling(good, "0.25")])

    assert (waiting.replay(), len(waiting)) == (2, 0)
    assert [row.req_id for row in rows_of(tenant)] == [good.req_id]
    assert ParkedOperation.objects.get().req_id == bad.req_id


def test_an_entry_that_is_too_large_for_the_database_is_not_taken_for_an_outage(waiting, tenant, failing):
    bad, good = reserve(tenant), reserve(tenant)
    failing(f"{tenant.schema_name}.ledger_entry", f"NEW.req_id = '{bad.req_id}'", "program_limit_exceeded")
    waiting.add([settling(bad, "0.25"), settling(good, "0.25")])

    assert (waiting.replay(), [row.req_id for row in rows_of(tenant)]) == (2, [good.req_id])
    assert ParkedOperation.objects.get().req_id == bad.req_id


def test_a_settlement_waits_behind_its_parked_reservation(waiting, tenant, failing):
    book.apply_one(settling(model := reserve(tenant), "0"))
    held = replace(model, req_id=new_id())
    mend = failing("billing_reservation", "true")
    waiting.add([book.Restore(tenant_id=tenant.pk, req_id=held.req_id, reservation=held)])
    waiting.replay()
    waiting.add([settling(held, "0.25")])
    waiting.replay()
    mend()

    parking.retry_parked()

    assert [row.credits for row in rows_of(tenant)] == [0, 25]
    assert (account_of(tenant).held, problems(tenant), ParkedOperation.objects.count()) == (0, [], 0)


def test_a_spool_that_cannot_be_written_is_still_booked_to_its_end(waiting, tenant, monkeypatch):
    monkeypatch.setattr(spool, "REPLAY_BATCH", 2)
    waiting.add([settling(reserve(tenant), "0.25") for _ in range(5)])
    waiting._db.execute("PRAGMA query_only = ON")

    assert (waiting.replay(), waiting.replay(), len(waiting), len(rows_of(tenant))) == (5, 0, 5, 5)

    waiting._db.execute("PRAGMA query_only = OFF")
    assert (waiting.replay(), len(waiting), problems(tenant)) == (0, 0, [])
