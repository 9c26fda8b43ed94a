"""Workers that die, freeze or lose the database."""

import signal
import subprocess
import time

import pytest
from django.db import OperationalError

from billing import book, leases
from billing.book import parking, reaper, store
from billing.engines import claims, sweeps, worker
from billing.models import ParkedOperation, Reservation, Task, TaskAttempt
from tests.billing.engines.conftest import ONE_CALL, Gate, claim, lapse, sent
from tests.support.api import ok
from tests.support.gateway import wait_for


def said(task):
    return task["output"]["choices"][0]["message"]["content"]


@pytest.mark.parametrize("order", [("stale", "successor"), ("successor", "stale")])
def test_a_lapsed_lease_and_its_successor_cannot_both_complete(engine, provider, acme, order):
    engine()
    id, endings = acme.enqueue(), {}
    for provider.text in ("stale", "successor"):
        lapse()
        endings[provider.text] = sent(*claim())

    for name in (*order, *order):
        book.apply_one(endings[name])

    task = acme.read(id)
    assert (said(task), task["attempts"]) == ("successor", 2)
    # The provider billed both, so the floor of the first gives way to its true cost.
    assert sorted(row.kind for row in acme.rows) == ["call", "call", "correction"]
    assert task["credits"] == "0.09" and acme.rows[-1].balance_after == 100 - 2 * ONE_CALL


@pytest.mark.parametrize("first", ["holder", "sweep"])
def test_of_two_endings_in_one_commit_the_first_moves_the_call(engine, acme, first):
    engine()
    id = acme.enqueue()
    endings = [sent(*claim()), sweeps._lapsed(Task.objects.get())]

    book.apply(endings if first == "holder" else endings[::-1])

    task = acme.read(id)
    assert task["state"] == {"holder": "succeeded", "sweep": "queued"}[first]
    assert task["credits"] == str(ONE_CALL) == str((100 - acme.rows[-1].balance_after).normalize())


@pytest.mark.parametrize("swept_first", [True, False])
def test_a_call_shows_what_its_attempt_was_corrected_to(api, engine, acme, swept_first):
    engine(attempts=1)
    id = acme.enqueue()
    (attempt,) = claim()
    lapsed = sweeps._lapsed(Task.objects.get())
    Reservation.objects.update(deadline=leases.now())
    book.apply_one(lapsed) if swept_first else reaper.reap()

    path = f"/tenants/{acme.tenant.slug}/reservations/{attempt.call.req_id}/settle"
    ok(api.post(path, {"outcome": "succeeded", "usd": "0.0001"}))
    book.apply_one(lapsed)

    task, (listed,) = acme.read(id), acme.api.all(acme.path)
    assert task["credits"] == listed["credits"] == "0.01"
    assert (task["state"], task["history"][0]["status"]) == ("failed", "succeeded")


def test_an_ending_that_keeps_failing_is_parked_once_and_its_reply_is_not_kept(
    engine, provider, acme, monkeypatch
):
    def kept():
        sweeps.prune()
        return [
            provider.text.encode() in bytes(one.operation) for one in ParkedOperation.objects.order_by("id")
        ]

    engine(attempts=1)
    provider.text, id = "A private reply", acme.enqueue()
    ending = sent(*claim())
    with monkeypatch.context() as patch:
        patch.setitem(store.RULES, book.EndAttempt, lambda *_: 1 / 0)
        parking.apply_apart([ending])
        lapse(), lapse()
        assert kept() == [True, False]  # it may yet end the call
    lapse()
    assert kept() == [False, False]

    parking.retry_parked()
    assert (acme.read(id)["credits"], kept()) == (str(ONE_CALL), [])


def test_a_claim_that_is_cut_short_leaves_nothing_behind(engine, acme, monkeypatch):
    engine()
    id = acme.enqueue()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(claims.Claim, "_save", lambda *_: 1 / 0)
        claim()

    assert (acme.read(id)["attempts"], acme.rows) == (0, [])
    assert len(claim()) == 1


def test_the_output_and_the_settlement_commit_together(engine, acme, monkeypatch):
    engine()
    id = acme.enqueue()
    ending = sent(*claim())
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(store.sql, "write", lambda *_, **__: 1 / 0)
        book.apply_one(ending)
    assert (acme.read(id)["state"], Task.objects.get().output) == ("running", None)

    book.apply_one(parking.decode(parking.encode(ending)))  # as from the spool

    assert acme.read(id)["output"] and len(acme.rows) == 1


def test_a_call_that_kills_every_worker_pays_one_floor_an_attempt_and_ends(engine, acme):
    engine()
    id = acme.enqueue()

    while claim():
        Reservation.objects.update(deadline=leases.now())
        reaper.reap()
        lapse()

    task = acme.read(id)
    assert (task["state"], task["error"]["code"]) == ("failed", "lease_lapsed")
    assert [(row.basis, row.credits) for row in acme.rows] == [("floor", acme.rows[0].estimate)] * 3


def test_a_call_that_was_canceled_in_flight_is_not_tried_again(engine, acme):
    engine()
    id = acme.enqueue()
    claim()
    ok(acme.cancel(id))

    lapse()

    assert (acme.read(id)["state"], claim()) == ("canceled", [])


def test_a_claim_whose_commit_is_in_doubt_is_not_sent_and_is_free(engine, provider, acme, work, monkeypatch):
    def lose_the_answer(self, *arguments, **options):
        monkeypatch.setattr(claims.Claim, "take", take)
        take(self, *arguments, **options)
        raise OperationalError("the connection is lost")

    take = claims.Claim.take
    monkeypatch.setattr(claims.Claim, "take", lose_the_answer)
    engine(attempts=1)
    id = acme.enqueue()
    work()

    assert acme.ended(id)["credits"] == str(ONE_CALL)
    assert ([row.status for row in acme.rows], len(provider.received)) == (
        ["never_dispatched", "succeeded"],
        1,
    )


def test_a_long_call_keeps_its_lease(engine, provider, acme, work, monkeypatch):
    monkeypatch.setattr(worker, "RENEW_SECONDS", 0.05)
    engine()
    gate, id = Gate(provider), acme.enqueue()
    work()
    gate.reached()
    first = Task.objects.get().due_at

    wait_for(Task.objects.filter(due_at__gt=first).exists)

    gate.open()
    assert acme.ended(id)["attempts"] == 1


def test_a_reply_that_arrives_in_an_outage_is_kept_and_paid_for_once(engine, provider, acme, work, database):
    engine()
    gate, id = Gate(provider), acme.enqueue()
    running = work()
    gate.reached()
    Task.objects.update(due_at=leases.now())  # as after an outage that outlasts the lease

    database.stop()
    try:
        gate.open()
        wait_for(lambda: running._spooled)
    finally:
        database.start()

    assert said(wait_for(lambda: (task := acme.read(id))["output"] and task)) == provider.text
    assert [row.credits for row in acme.rows] == [ONE_CALL]


def test_real_workers_survive_a_kill_and_finish_their_calls_on_sigterm(engine, provider, acme, commands):
    engine()
    gate, id = Gate(provider, 2), acme.enqueue()
    killed = commands.start("worker", "--queue", "work")
    wait_for(lambda: gate.entered, 90)
    killed.kill()
    killed.wait()
    Task.objects.update(due_at=leases.now())

    stopped = commands.start("worker", "--queue", "work")
    wait_for(lambda: gate.entered == 2, 90)
    stopped.send_signal(signal.SIGTERM)
    with pytest.raises(subprocess.TimeoutExpired):
        stopped.wait(1)
    gate.open()

    assert (stopped.wait(60), acme.read(id)["state"]) == (0, "succeeded"), commands.log.read_text()
    assert [row.basis for row in acme.rows] == ["floor", "actual"]
    assert list(TaskAttempt.objects.values_list("error", flat=True)) == ["lease_lapsed", ""]


def test_a_lease_that_ran_out_while_the_database_stood_still_is_not_taken_back_at_once(work, monkeypatch):
    steps = []

    def move_on():
        stalls = "take back" in steps and "stall" not in steps
        time.sleep(0.3 * stalls)
        steps.append("stall" if stalls else "move on")

    monkeypatch.setattr(worker, "GRACE_SECONDS", 0.2)
    monkeypatch.setattr(sweeps, "move_on", move_on)
    monkeypatch.setattr(sweeps, "take_back", lambda *now: steps.append("take back"))

    work()

    wait_for(lambda: "stall" in steps and "take back" in steps[steps.index("stall") :])
    assert steps[steps.index("stall") + 1] == "move on"
