from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from billing import book
from billing.book import reaper
from billing.models import Heartbeat, Reservation
from providers.outcomes import Outcome, Status
from tests.support.books import (
    TenantFactory,
    account_of,
    problems,
    reserve,
    reserving,
    rows_of,
    settling,
)

pytestmark = pytest.mark.usefixtures("database")


def pass_minutes(minutes, *, beating):
    ago = timedelta(minutes=minutes)
    Reservation.objects.update(started_at=F("started_at") - ago, deadline=F("deadline") - ago)
    Heartbeat.objects.update(awake_since=F("awake_since") - ago)
    Heartbeat.objects.exclude(process_id__in=beating).update(seen_at=F("seen_at") - ago)


def test_it_finds_a_stranded_reservation_behind_thousands_of_settled_ones():
    tenant = TenantFactory(credits=100)
    for _ in range(6):
        reserves = [reserving(tenant, "0.0001", deadline_seconds=0) for _ in range(500)]
        book.apply([op for held in reserves for op in (held, settling(held, "0"))])
    stranded = reserve(tenant, "0.5", "0.2", deadline_seconds=0)
    reserve(tenant, "0.1")

    assert reaper.reap() == 1

    row = rows_of(tenant)[-1]
    assert (row.req_id, row.status, row.basis, row.credits) == (stranded.req_id, "unresolved", "floor", 20)
    assert (account_of(tenant).held, problems(tenant)) == (10, [])


def test_a_pending_job_belongs_to_the_poller():
    tenant = TenantFactory(credits=100)
    about = {"tenant_id": tenant.pk, "req_id": reserve(tenant, deadline_seconds=0).req_id}
    book.apply_one(book.Submit(job_id="j", outcome=Outcome(status=Status.SUCCEEDED), **about))

    assert reaper.reap() == 0
    assert book.apply_one(book.Reap(why="It was picked just before the submit.", **about)) is None


def test_a_silent_process_loses_its_holds_after_two_minutes_and_a_living_one_does_not():
    tenant = TenantFactory(credits=1000)
    holds = {name: reserve(tenant, process_id=name).req_id for name in ("dead", "never beat", "alive", "")}
    for name in ("dead", "alive", "reaper"):
        reaper.beat(name)

    pass_minutes(1.9, beating=["alive", "reaper"])
    assert reaper.reap() == 0
    pass_minutes(0.2, beating=["alive", "reaper"])
    assert reaper.reap() == 2
    assert {row.req_id for row in rows_of(tenant)} == {holds["dead"], holds["never beat"]}


def test_an_outage_does_not_reap_live_calls():
    tenant = TenantFactory(credits=1000)
    reserve(tenant, process_id="alive")
    reaper.beat("alive")
    reaper.beat("reaper")
    pass_minutes(10, beating=[])

    assert reaper.reap() == 0
    assert Heartbeat.objects.get(pk="reaper").awake_since > timezone.now() - timedelta(minutes=1)
