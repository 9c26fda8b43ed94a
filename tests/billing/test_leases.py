import threading
from collections import Counter
from datetime import timedelta

import pytest
from django.db import connection, transaction

from billing import leases
from billing.models import Job

MINUTE = timedelta(minutes=1)


@pytest.fixture
def now(database):
    return leases.now()


def wait(tenant_id, count, due_at, upstream_id=1):
    about = {"upstream_id": upstream_id, "hold": 0, "submitted_at": due_at}
    first = Job.objects.count()
    Job.objects.bulk_create(
        Job(
            req_id=f"{tenant_id}-{first + n}",
            tenant_id=tenant_id,
            due_at=due_at + timedelta(0, 0, n),
            **about,
        )
        for n in range(count)
    )


def claim(claimer, limit, at):
    return claimer.claim(Job.objects.filter(upstream_id=1), limit, at + MINUTE, at)[1]


def tenants_of(keys):
    return Counter(int(key.partition("-")[0]) for key in keys)


def test_a_tenant_with_a_backlog_gets_only_what_the_others_leave(now):
    wait(1, 100, now - 60 * MINUTE)
    wait(2, 2, now - MINUTE)
    wait(3, 100, now - MINUTE)
    wait(4, 5, now + MINUTE)
    wait(5, 5, now - MINUTE, upstream_id=2)

    claimed = claim(leases.Claimer(), 12, now)

    assert tenants_of(claimed) == {1: 5, 2: 2, 3: 5}
    assert {f"1-{n}" for n in range(5)} <= set(claimed)


def test_single_claims_take_turns_between_tenants(now):
    for tenant_id in (1, 2, 3):
        wait(tenant_id, 3, now - MINUTE)
    claimer = leases.Claimer()

    turns = [tenant_id for _ in range(10) for tenant_id in tenants_of(claim(claimer, 1, now))]

    assert turns == [1, 2, 3] * 3


def test_a_claim_is_exclusive_until_its_lease_runs_out(now):
    wait(1, 1, now)
    token, _ = leases.Claimer().claim(Job.objects.all(), 5, now + MINUTE, now)

    assert claim(leases.Claimer(), 5, now + MINUTE / 2) == []
    assert leases.renew(Job.objects.all(), [token], now + 2 * MINUTE) == 1
    assert claim(leases.Claimer(), 5, now + MINUTE) == []
    assert claim(leases.Claimer(), 5, now + 2 * MINUTE) == ["1-0"]
    assert leases.renew(Job.objects.all(), [token], now + 9 * MINUTE) == 0


def test_a_claim_goes_round_rows_that_another_is_claiming(now):
    wait(1, 4, now - MINUTE)
    theirs = []

    def rival():
        theirs.extend(claim(leases.Claimer(), 9, now))
        connection.close()

    with transaction.atomic():
        ours = claim(leases.Claimer(), 1, now)
        (thread := threading.Thread(target=rival)).start()
        thread.join(20)

    assert (ours, sorted(theirs)) == (["1-0"], ["1-1", "1-2", "1-3"])


@pytest.mark.parametrize("analyzed", [False, True])
def test_a_claim_reads_no_more_rows_when_thousands_wait(now, analyzed):
    connection.cursor().execute("TRUNCATE billing_job")  # or the dead rows of other tests would count
    wait(1, 3000, now - 2 * MINUTE)
    wait(2, 3, now - MINUTE)
    with transaction.atomic(), connection.cursor() as cursor:
        if analyzed:
            cursor.execute("ANALYZE billing_job")

        def rows_read():
            cursor.execute(
                "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
                "WHERE relname LIKE 'billing_job%%' OR relname LIKE 'job\\_%%'"
            )
            return cursor.fetchone()[0]

        before = rows_read()
        assert tenants_of(claim(leases.Claimer(), 10, now)) == {1: 7, 2: 3}
        assert rows_read() - before < 60
