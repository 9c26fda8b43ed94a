"""Reports must give the same answers with no rollups, some, or all. The oracle folds the rows in Python."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random
from zoneinfo import ZoneInfo

import psycopg
import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from benchmarks.seed import seed
from billing import book, reports
from billing.book import clock
from billing.book.verify import CHECKS, verify
from billing.ledger import store
from billing.ledger.rows import REQUEST_KINDS
from billing.models import Rollup, RollupMark
from billing.reports import FilterForm, Filters, pages, rollups
from providers.outcomes import Status
from tenants.models import Tenant
from tests.billing.reports.history import call, five_requests, job, tokens
from tests.support.books import TenantFactory, account_of, settle, top_up

START = datetime(2026, 10, 23, tzinfo=UTC)  # summer time ends in Europe two days later
QUERIES = [
    {},
    {"since": "2026-10-24", "until": "2026-10-25"},
    {"since": "2026-10-24", "time_zone": "UTC"},
    {"until": "2026-10-24", "time_zone": "America/St_Johns"},
    {"since": "2026-10-23T13:07:00Z", "until": "2026-10-26T02:11:00Z"},
    {"since": "2026-10-25", "until": "2026-11-03"},
    {"since": "2026-10-26", "until": "2026-11-01", "time_zone": "UTC"},
    {"model": "large"},
    {"user": "ada", "since": "2026-10-24"},
    {"tag": "team=search"},
    {"tag": "team=search,env=prod", "user": "bob"},
    {"status": "unresolved"},
]


def live(tenant, random, steps, began):
    """Calls, floors, jobs, late corrections and refunds, a few hours apart."""
    for step in range(steps):
        with clock.set_to(began + timedelta(minutes=197 * step)):
            caller = {
                "user": random.choice(["", "ada", "bob"]),
                "tags": random.choice([{}, {"team": "search"}, {"team": "search", "env": "prod"}]),
            }
            used = tokens(random.randrange(9000), random.randrange(900), random.choice(["", "large"]))
            roll = random.random()
            if roll < 0.4:
                tenant.charged.append(call(tenant, tokens(7, 9) if roll < 0.1 else used, **caller))
            elif roll < 0.55:
                tenant.open.append(call(tenant, Status.UNRESOLVED, **caller))
            elif roll < 0.7:
                tenant.open.append(job(tenant, f"job_{random.random()}"))
            elif roll < 0.9 and tenant.open:
                settle(tenant.open.pop(0), used if roll < 0.85 else Status.FAILED)
            elif tenant.charged:
                req_id = tenant.charged.pop().req_id
                book.apply_one(
                    book.Refund(tenant_id=tenant.pk, req_id=req_id, op_id="1", reason="outage", actor="test")
                )


def matches(row, filters):
    tags = {f"{name}={value}" for name, value in row.tags.items()}
    return (
        (not filters.since or row.started_at >= filters.since)
        and (not filters.until or row.started_at < filters.until)
        and all(getattr(filters, name) in ("", getattr(row, name)) for name in ("model", "user", "status"))
        and tags >= set(filters.tags)
    )


def folded(rows, filters, by):
    gone = {row.supersedes for row in rows}
    groups = defaultdict(lambda: [0, 0, 0, 0, 0])
    for row in rows:
        if row.kind not in REQUEST_KINDS or row.seq in gone or not matches(row, filters):
            continue
        if by == "tag":
            keys = [f"{name}={value}" for name, value in row.tags.items()] or [""]
        else:
            keys = [
                str(row.started_at.astimezone(ZoneInfo(filters.time_zone)).date())
                if by == "day"
                else getattr(row, by)
            ]
        adds = [0, 0, 0, -row.amount, 0]
        if row.kind != "refund":
            adds = [1, row.input_tokens, row.cost_usd or 0, row.credits, bool(row.unpriced_reason)]
        for key in keys:
            groups[key] = [a + b for a, b in zip(groups[key], adds, strict=True)]
    return groups


def assert_exact(tenant):
    rows = store.rows(tenant.pk)
    for query in QUERIES:
        form = FilterForm(query, time_zone=tenant.time_zone)
        assert form.is_valid()
        filters = form.filters
        for by in ("day", "model", "user", "tag"):
            report = reports.usage(tenant, filters, by)
            assert {
                group.key[0]: [t.requests, t.input_tokens, t.cost_usd or 0, t.credits, t.unpriced_rows]
                for group in report.groups
                for t in [group.totals]
            } == folded(rows, filters, by), (query, by)
        bought = reports.purchases(tenant, filters)
        assert sum(line.cost_usd or 0 for line in bought) == (report.total.cost_usd or 0)
        assert sum(line.credits for line in bought) == report.total.credits

        seqs, before = [], None
        while before or not seqs:
            page = reports.ledger_page(tenant, filters, before, limit=15)
            seqs, before = [*seqs, *(row.seq for row in page.rows or [])] or [None], page.next_before
        expected = [row.seq for row in rows if matches(row, filters)]
        assert seqs == (expected[::-1] or [None]), query
        assert [row.seq for batch in pages.ledger_batches(tenant, filters, list) for row in batch] == expected
    total, balance = reports.usage(tenant, Filters(), ()).total, reports.balance(tenant)
    assert balance.unpriced_rows == total.unpriced_rows
    assert balance.pending_settlement_rows == total.pending_settlement_rows
    assert verify(tenant.pk, [*CHECKS, rollups.RollupsAgree]) == []


@pytest.mark.parametrize("time_zone", ["Asia/Kathmandu", "CET"])
def test_answers_are_exact_however_far_the_rollups_have_come(database, monkeypatch, time_zone):
    monkeypatch.setattr(rollups, "FEW_FACTS", 2)
    monkeypatch.setattr(pages, "NEARBY_ROWS", 5)
    random, tenant = Random(time_zone), TenantFactory(time_zone=time_zone)
    tenant.open, tenant.charged = [], []
    with clock.set_to(START):
        top_up(tenant, 1000)

    live(tenant, random, 60, START)
    rollups.catch_up(rows_at_once=17)
    live(tenant, random, 30, START + timedelta(minutes=197 * 60))
    assert_exact(tenant)

    rollups.catch_up()
    assert RollupMark.objects.get().seq == account_of(tenant).seq
    assert_exact(tenant)


def test_days_follow_a_change_of_time_zone_at_once_and_the_rollups_soon_after(database):
    tenant = TenantFactory()
    with clock.set_to(START + timedelta(hours=20)):
        top_up(tenant, 100)
        call(tenant, "0.001")
    rollups.catch_up()
    Tenant.objects.update(time_zone="Asia/Tokyo")

    for _ in range(2):
        days = reports.usage(tenant, Filters(time_zone="Asia/Tokyo"), "day").groups
        assert [(day.key, day.totals.requests) for day in days] == [(("2026-10-24",), 1)]
        rollups.catch_up()
    assert RollupMark.objects.get().time_zone == "Asia/Tokyo"


def test_tenants_that_are_rolled_up_together_stay_apart(database):
    first, second = TenantFactory(credits=100), TenantFactory(credits=100)
    five_requests(first)
    call(second, "0.5", user="ada")

    rollups.tick()

    assert [reports.usage(t, Filters()).total.requests for t in (first, second, None)] == [5, 1, 6]
    assert reports.usage(first, Filters(user="ada")).groups == []
    assert [reports.balance(t).pending_settlement_rows for t in (first, second)] == [1, 0]
    assert RollupMark.objects.count() == 2


def test_reports_stay_exact_while_calls_are_booked_and_two_workers_roll_up(database):
    tenant, done = TenantFactory(credits=1000), threading.Event()

    def roll():
        with closing(connection):
            while not done.is_set():
                rollups.catch_up(rows_at_once=2)

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(roll) for _ in range(2)]
        try:
            for jobs in range(1, 31):
                hold = job(tenant, f"job_{jobs}")
                assert reports.balance(tenant).pending_settlement_rows == 1
                settle(hold, "0.01")
                total = reports.usage(tenant, Filters()).total
                assert (total.requests, total.credits, total.unpriced_rows) == (jobs, jobs, 0)
        finally:
            done.set()
    assert [worker.result() for worker in workers] == [None, None]
    assert verify(tenant.pk, [rollups.RollupsAgree]) == []


def test_a_tick_does_not_wait_for_a_locked_account(database):
    tenant = TenantFactory(credits=100)
    call(tenant, "0.001")
    with psycopg.connect(database.url) as other:
        other.execute("SELECT FROM billing_account FOR UPDATE")
        rollups.catch_up()
    assert RollupMark.objects.get().seq == 2


def test_an_idle_tick_reads_no_table(database):
    TenantFactory(credits=100)
    rollups.catch_up()
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_stat_force_next_flush()")
    rollups.tick()

    with CaptureQueriesContext(connection) as queries:
        rollups.tick()

    assert [query["sql"] for query in queries if "FROM" in query["sql"]] == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda: Rollup.objects.filter(grain="user_details", requests__gt=0).update(
            credits=F("credits") + Decimal("1e-9")
        ),
        lambda: Rollup.objects.filter(grain="unit").delete(),
        lambda: Rollup.objects.filter(grain="tag_details").update(seqs="1"),
        lambda: RollupMark.objects.update(pending_settlement_rows=0),
    ],
)
def test_verify_finds_a_damaged_rollup_and_can_rebuild_it(database, capsys, damage):
    five_requests(TenantFactory(credits=100))
    rollups.catch_up()
    damage()

    with pytest.raises(CommandError, match="do not hold"):
        call_command("verify")
    assert "--rebuild-rollups" in capsys.readouterr().out
    call_command("verify", "--rebuild-rollups")


def test_seeded_books_hold(database):
    tenant = TenantFactory()
    seed(tenant, 1049)

    assert verify(tenant.pk, [*CHECKS, rollups.RollupsAgree]) == []
    assert reports.usage(tenant, Filters()).total.requests == 1049 - 20
