import asyncio
import json
import logging
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest
from aiohttp import web
from django.db import connection
from django.utils import timezone

from billing.book import jobs as book_jobs
from billing.jobs import control, poller, shifts, store
from billing.jobs.schedule import SLOW, schedule_for, spread
from billing.models import Job, JobPoll, OwnedId, Rate, Tally, UpstreamPolling
from providers.models import Upstream
from providers.prices import set_override
from tests.billing.jobs.conftest import MODEL, ONE_CALL, polls_of
from tests.support.books import account_of
from tests.support.gateway import wait_for

QUICK = {"initial_seconds": 0.01, "max_seconds": 0.01}


def change_upstream(**fields):
    upstream = Upstream.objects.get(retired_at=None)
    for name, value in fields.items():
        setattr(upstream, name, value)
    upstream.save()


def tick():
    try:
        poller.tick(control.Run())
    finally:
        connection.close()


def test_a_job_that_nobody_comes_back_for_settles_by_itself(provider, acme, clock):
    provider.polls_until_end = 2
    response = acme.background()

    (submit,) = acme.rows
    assert (submit.job_id, submit.amount, submit.cost_usd) == (response.id, 0, None)
    assert (submit.unpriced_reason, submit.pricing_key, submit.usage_source) == (
        "settlement_pending",
        "",
        "absent",
    )
    assert acme.held == acme.job.hold > 0
    clock.drain()

    row = acme.settlement()
    assert (row.status, row.attempts, row.job_id, row.cost_usd) == ("succeeded", 3, response.id, ONE_CALL)
    assert (row.input_tokens, row.output_tokens, row.credits) == (1000, 500, Decimal("0.045"))
    assert [(p.attempt, p.state) for p in acme.job.polls.all()] == [
        (1, "running"),
        (2, "running"),
        (3, "succeeded"),
    ]
    assert provider.credential not in str(list(Job.objects.values()))


def test_sixty_attempts_take_2_s_and_f_times_3360_s_and_then_the_job_is_abandoned(provider, acme, clock):
    provider.ending = "pondering"
    acme.background()
    (submit,) = acme.rows
    provider.reply_next(f"upstream connect error for {provider.credential}", 503)
    clock.drain()

    row = acme.settlement()
    elapsed = (clock.now - submit.ts).total_seconds()
    assert elapsed == pytest.approx(2 + spread(row.req_id) * 3360, abs=0.001)
    assert (row.status, row.attempts, len(polls_of(provider))) == ("abandoned", 60, 60)
    assert (row.unpriced_reason, row.basis, row.credits) == ("settlement_terminal", "floor", row.estimate)
    assert row.detail == (
        "poll attempt cap (60) exhausted; unknown state: pondering; "
        "last error: HTTP 503: upstream connect error for [redacted]"
    )
    assert acme.job.unknown_states == 58


def test_the_spread_stays_in_its_bounds_and_a_batchs_schedule_outlasts_its_day():
    factors = [spread(f"req_{n}") for n in range(1000)]
    assert 0.8 <= min(factors) < 0.81 and 1.19 < max(factors) <= 1.2
    slowest = min(range(1000), key=factors.__getitem__)
    assert sum(SLOW.wait_seconds(f"req_{slowest}", n) for n in range(SLOW.max_attempts)) > 30 * 3600
    assert schedule_for({"max_seconds": 0.5}, slow=True).wait_seconds("req", 0) == 0.5


def test_nothing_is_polled_before_it_is_due(provider, acme, clock):
    acme.background()
    clock.now = acme.job.due_at - timedelta(milliseconds=1)
    clock.tick()
    assert polls_of(provider) == []
    clock.tick(0.001)
    assert len(polls_of(provider)) == 1


@pytest.mark.parametrize(
    ("ending", "status", "basis"), [("failed", "failed", "zero"), ("cancelled", "canceled", "floor")]
)
def test_a_job_that_does_not_succeed_ends_by_the_table(provider, acme, clock, ending, status, basis):
    provider.ending = ending
    acme.background()
    clock.drain()

    row = acme.settlement()
    assert (row.status, row.basis, row.unpriced_reason) == (status, basis, "settlement_terminal")
    assert row.credits == (row.estimate if basis == "floor" else 0)
    assert account_of(acme.tenant).available == 1000 - row.credits


def test_a_garbled_poll_uses_an_attempt_and_loses_nothing(provider, acme, clock):
    provider.polls_until_end = 0
    acme.background()
    for body in ('{"status": "comp', "[]", b"\x00\xff"):
        provider.reply_next(body)
    clock.drain()

    assert (acme.settlement().attempts, acme.settlement().cost_usd) == (4, ONE_CALL)


def test_a_usage_field_that_we_do_not_know_is_counted_for_the_operator(provider, acme, clock):
    acme.background()
    usage = {"input_tokens": 1000, "output_tokens": 500, "dream_tokens": 7}
    provider.reply_next(json.dumps({"status": "completed", "model": MODEL, "usage": usage}))
    clock.drain()

    assert "dream_tokens" in wait_for(Tally.objects.filter(kind="unknown_usage").first).name


def test_a_job_settles_at_the_rate_and_prices_of_its_submit(provider, acme, clock):
    acme.background()
    Rate.objects.create(credits_per_usd=500, effective_at=timezone.now())
    set_override("openai", MODEL, {"input_cost_per_token": "0.005"})
    clock.drain()

    assert (acme.settlement().cost_usd, acme.settlement().credits) == (ONE_CALL, Decimal("0.045"))


@pytest.mark.parametrize("ending", ["completed", "failed"])
def test_two_pollers_and_the_tenants_own_polls_racing_charge_once(provider, acme, ending):
    change_upstream(poll=QUICK)
    provider.polls_until_end, provider.ending = 0, ending
    response = acme.background()
    provider.delay_seconds = 0.2  # so that all of them are in flight when it ends

    with ThreadPoolExecutor(6) as pool:
        racers = [pool.submit(tick) for _ in range(2)]
        racers += [pool.submit(acme.openai.responses.retrieve, response.id) for _ in range(4)]
        assert {racer.result().status for racer in racers[2:]} == {ending}

    assert acme.settlement().credits == (Decimal("0.045") if ending == "completed" else 0)
    assert account_of(acme.tenant).available == 1000 - acme.settlement().credits


def test_an_ending_and_its_settlement_commit_together_or_not_at_all(provider, acme, clock, monkeypatch):
    provider.polls_until_end = 0
    acme.background()
    write = book_jobs.write_endings

    def write_and_die(endings):
        write(endings)
        connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")

    with monkeypatch.context() as patch:
        patch.setattr(book_jobs, "write_endings", write_and_die)
        clock.next_poll()
    assert (acme.job.state, len(acme.rows), acme.held > 0) == ("pending", 1, True)

    clock.drain()
    assert acme.settlement().cost_usd == ONE_CALL


def test_a_worker_killed_in_mid_poll_loses_nothing(provider, acme, clock):
    change_upstream(poll=QUICK)
    provider.polls_until_end = 0
    acme.background()

    async def hang(request):
        await asyncio.sleep(60)

    provider.script.append(hang)
    code = "import django; django.setup(); from billing.tasks import poll_jobs; poll_jobs.run()"
    with subprocess.Popen([sys.executable, "-c", code]) as worker:
        try:
            wait_for(lambda: polls_of(provider), 60)
        finally:
            worker.kill()

    clock.now = timezone.now()
    clock.tick()
    assert len(polls_of(provider)) == 1  # its lease still holds
    clock.tick(shifts.LEASE_SECONDS)
    assert (acme.settlement().cost_usd, acme.settlement().attempts) == (ONE_CALL, 1)


def test_a_poller_that_lost_its_lease_can_neither_count_an_attempt_nor_abandon(provider, acme, clock):
    change_upstream(poll={"max_attempts": 1})
    acme.background()

    async def outlast_the_lease(request):
        await asyncio.to_thread(lambda: (Job.objects.update(lease_token="theirs"), connection.close()))
        return web.json_response({"status": "in_progress"})

    provider.script.append(outlast_the_lease)
    clock.next_poll()

    assert (acme.job.state, acme.job.attempts, acme.job.lease_token) == ("pending", 0, "theirs")


def test_an_upstream_has_at_most_four_polls_at_once_across_pollers(provider, acme):
    change_upstream(poll=QUICK)
    for _ in range(12):
        acme.background()
    at_once, most = 0, 0

    async def slowly(request):
        nonlocal at_once, most
        at_once += 1
        most = max(most, at_once)
        await asyncio.sleep(0.15)
        at_once -= 1
        return web.json_response({"status": "failed"})

    provider.script.extend([slowly] * 12)
    with ThreadPoolExecutor(3) as pool:
        for running in [pool.submit(tick) for _ in range(3)]:
            running.result()

    assert (most, len(polls_of(provider)), acme.held) == (4, 12, 0)


def test_one_tenants_backlog_does_not_keep_another_waiting(provider, acme, outsider, clock):
    change_upstream(poll={"max_concurrent": 1})
    for _ in range(12):
        acme.background()
    last = outsider.background()
    clock.tick(60)

    assert last.id in polls_of(provider)[1].path


@pytest.mark.parametrize("status", [429, 401])
def test_a_refusal_pauses_the_upstream_and_uses_no_attempt(provider, acme, outsider, clock, status):
    change_upstream(poll={"max_concurrent": 1})
    provider.polls_until_end = 0
    acme.background(), outsider.background()

    async def refuse(request):
        return web.Response(status=status, text="key sim***ial", headers={"retry-after": "90"})

    provider.script.append(refuse)
    clock.tick(60)
    clock.tick(89)
    assert (len(polls_of(provider)), acme.job.attempts) == (1, 0)
    (paused,) = control.status()["paused_upstreams"]
    assert (paused["upstream"], paused["fault"]) == ("openai", "throttled" if status == 429 else "credential")
    assert ("sim***ial" in acme.job.last_error) == (status == 429)

    clock.tick(1)
    assert acme.settlement().attempts == outsider.settlement().attempts == 1
    assert UpstreamPolling.objects.get().refused_since is None


def test_a_pause_lasts_a_day_at_most(provider, acme, clock):
    change_upstream(poll={"max_attempts": 2})
    acme.background()
    change_upstream(credential="revoked")
    clock.next_poll()
    clock.tick(24 * 3600 - 1)
    assert acme.job.attempts == 0

    clock.drain()
    assert (acme.settlement().status, len(polls_of(provider))) == ("abandoned", 4)


def test_a_job_follows_its_upstreams_new_credential_and_outlives_its_deletion(
    provider, acme, clock, upstream
):
    acme.background()
    provider.credential = "rotated"
    change_upstream(credential="rotated", retired_at=timezone.now())
    namesake = upstream("openai")
    assert len(store.dialled_hosts()) == 2
    clock.drain()

    assert acme.settlement().cost_usd == ONE_CALL
    assert (len(namesake.received), store.dialled_hosts()) == (0, [namesake.url.removeprefix("http://")])


def test_a_poll_follows_no_redirect(provider, acme, clock, simulate):
    elsewhere = simulate("openai")
    acme.background()

    async def redirect(request):
        return web.Response(status=307, headers={"location": elsewhere.url + request.path})

    provider.script.append(redirect)
    clock.drain()

    assert (acme.settlement().attempts, len(elsewhere.received)) == (3, 0)


def test_a_stop_hands_back_the_polls_under_way_and_says_what_is_left(provider, acme, caplog, monkeypatch):
    monkeypatch.setattr(poller, "STOP_SECONDS", 0.05)
    change_upstream(poll={**QUICK, "max_concurrent": 1})
    acme.background(), acme.background()
    caplog.set_level(logging.INFO, "billing")
    run, hanging = control.Run(), threading.Event()

    async def hang(request):
        hanging.set()
        run.stop()
        await asyncio.sleep(60)

    provider.reply_next(json.dumps({"status": "failed"}))
    provider.script.append(hang)
    time.sleep(0.02)
    run.announce()
    poller.tick(run)
    run.sign_off()

    assert hanging.is_set()
    assert [record.message for record in caplog.records if record.name.startswith("billing.jobs")] == [
        "Job poller started: 2 jobs adopted.",
        "Job poller stopped: 1 jobs carried forward, 1 polled, 1 settled, 0 abandoned.",
    ]
    left = Job.objects.get(state="pending")
    assert (left.lease_token, left.attempts, UpstreamPolling.objects.get().leased_until) == ("", 0, None)


def test_retention_prunes_ended_jobs_and_keeps_rows_and_ownership(provider, acme, outsider, clock, settings):
    response = acme.background()
    clock.drain()
    outsider.background()
    clock.now = acme.job.ended_at + timedelta(hours=719)
    assert control.prune() == 0
    clock.now += timedelta(hours=2)
    settings.JOB_RETENTION_HOURS = 0
    assert control.prune() == 0

    settings.JOB_RETENTION_HOURS = 720
    assert control.prune() == 1
    assert (Job.objects.get(), JobPoll.objects.count(), len(acme.rows)) == (outsider.job, 0, 2)
    assert OwnedId.objects.get(provider_id=response.id).input_tokens == 1500
    assert acme.openai.responses.retrieve(response.id).status == "completed"
