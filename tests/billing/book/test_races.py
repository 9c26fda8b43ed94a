import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from decimal import Decimal
from importlib.resources import files

import django
import pytest
from django.db import connection

from billing import book
from billing.book import Refused, Reservation, sql
from billing.models import Budget
from tenants.models import ApiKey
from tests.support.books import TenantFactory, account_of, problems, reserve, reserving, rows_of, settling

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture(scope="module")
def two_processes(cluster):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), django.setup) as pool:
        yield lambda operations: list(pool.map(book.apply, [[op] for op in operations]))


def race(monkeypatch, *operations):
    """Apply each on its own connection. None writes until all have read, or one has been kept waiting."""
    all_have_read, write = threading.Barrier(len(operations), timeout=1), sql.write

    def write_late(*arguments, **options):
        try:
            all_have_read.wait()
        except threading.BrokenBarrierError:
            all_have_read.abort()
        write(*arguments, **options)

    def apply(operation):
        try:
            return book.apply([operation])[0]
        finally:
            connection.close()

    with monkeypatch.context() as patch, ThreadPoolExecutor(len(operations)) as threads:
        patch.setattr(sql, "write", write_late)
        return list(threads.map(apply, operations))


def test_two_requests_cannot_hold_the_same_credits(monkeypatch):
    tenant = TenantFactory(credits=100)

    results = race(monkeypatch, reserving(tenant, "0.7"), reserving(tenant, "0.7"))

    assert {type(result) for result in results} == {Reservation, Refused}
    assert problems(tenant) == []


def test_without_the_lock_that_race_is_lost(monkeypatch):
    tenant = TenantFactory(credits=100)
    functions = files("billing.book").joinpath("functions.sql").read_text()
    with connection.cursor() as cursor:
        cursor.execute(functions.replace("FOR NO KEY UPDATE\n", "\n"))
        try:
            results = race(monkeypatch, reserving(tenant, "0.7"), reserving(tenant, "0.7"))
        finally:
            cursor.execute(functions)

    assert [type(result) for result in results] == [Reservation, Reservation]
    assert problems(tenant)


def test_racing_settlements_charge_once(monkeypatch):
    tenant = TenantFactory(credits=100)
    settlement = settling(reserve(tenant), "0.25")

    assert [row.seq for row in race(monkeypatch, settlement, settlement)] == [2, 2]
    assert len(rows_of(tenant)) == 1


@pytest.mark.parametrize("limit", ["credits", "budget", "requests_per_minute", "max_concurrent"])
def test_limits_are_exact_across_processes(two_processes, limit):
    tenant = TenantFactory(credits=300 if limit == "credits" else 9000)
    key, _ = ApiKey.issue(
        tenant=tenant, name="test", **({} if limit in ("credits", "budget") else {limit: 10})
    )
    if limit == "budget":
        Budget.objects.create(tenant=tenant, key=key, period="month", credits=300)

    results = two_processes([reserving(tenant, "0.3", caller=book.Caller(key_id=key.pk)) for _ in range(60)])

    assert sum(isinstance(result, Reservation) for (result,) in results) == 10
    assert (account_of(tenant).held, problems(tenant)) == (300, [])


def test_a_payment_delivered_many_times_credits_once(two_processes):
    tenant = TenantFactory()

    results = two_processes([book.TopUp(tenant_id=tenant.pk, req_id="top_1", credits=Decimal(2500))] * 10)

    assert {row.seq for (row,) in results} == {1}
    assert account_of(tenant).balance == 2500
