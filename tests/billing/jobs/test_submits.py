"""A job as its tenant sees it, through OpenAI's SDK."""

import asyncio
import json
import threading
from decimal import Decimal

import openai
import pytest
from aiohttp import web
from django.db import connection

from billing import book, tasks
from billing.book import parking
from billing.models import Job, Reservation
from billing.reports import totals
from billing.reports.filters import Filters
from billing.reports.rows import figures_json
from providers.simulators.language import sse
from tests.billing.jobs.conftest import MODEL, ONE_CALL, Customer, polls_of
from tests.support.books import account_of, key_for, problems
from tests.support.gateway import wait_for
from tests.support.recordings import RECORDINGS


def test_a_tenants_poll_that_sees_the_end_settles_before_its_reply(provider, acme, clock):
    response = acme.background()
    assert acme.openai.responses.retrieve(response.id).status == "queued"
    assert acme.openai.responses.retrieve(response.id).output_text == provider.text

    assert (acme.settlement().cost_usd, acme.settlement().attempts) == (ONE_CALL, 0)
    assert [(poll.by, poll.state) for poll in acme.job.polls.all()] == [("tenant", "succeeded")]
    acme.openai.responses.retrieve(response.id)
    clock.tick(3600)
    assert (len(acme.rows), len(polls_of(provider))) == (2, 3)


def test_a_submit_that_finishes_at_once_writes_both_rows(provider, acme):
    usage = {"input_tokens": 1000, "output_tokens": 500}
    provider.reply_next(json.dumps({"id": "resp_1", "status": "completed", "model": MODEL, "usage": usage}))

    reply = acme.openai.responses.with_raw_response.create(model=MODEL, input="Hello", background=True)

    assert acme.settlement().credits == Decimal(reply.headers["x-tollbook-credits"]) == Decimal("0.045")


def test_a_streamed_job_is_on_record_before_its_first_event_and_settled_before_its_last(provider, acme):
    go_on = threading.Event()
    usage = {"input_tokens": 1000, "output_tokens": 500}

    async def stream(request):
        await (reply := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        await reply.write(
            sse({"type": "response.created", "response": {"id": "r1", "status": "queued"}}).encode()
        )
        await asyncio.to_thread(go_on.wait, 20)
        done = {"id": "r1", "status": "completed", "model": MODEL, "usage": usage}
        await reply.write(sse({"type": "response.completed", "response": done}).encode())
        return reply

    provider.script.append(stream)
    events = iter(acme.background(stream=True))

    assert next(events).response.id == acme.job.job_id == "r1"
    go_on.set()
    assert next(events).type == "response.completed"
    assert acme.settlement().cost_usd == ONE_CALL


def test_a_stream_that_breaks_off_leaves_a_job_that_a_later_stream_settles(provider, acme):
    job = provider.later({"id": "r1", "status": "queued"}, lambda ending: job.update(done))
    done = {"status": "completed", "model": MODEL, "usage": {"input_tokens": 1000, "output_tokens": 500}}
    provider.reply_next(sse({"type": "response.created", "response": job}), content_type="text/event-stream")
    assert len(list(acme.background(stream=True))) == 1
    assert acme.job.pending

    assert list(acme.openai.responses.retrieve("r1", stream=True))[-1].type == "response.completed"
    assert acme.settlement().cost_usd == ONE_CALL


@pytest.mark.parametrize("body", ['{"status": "queued"}', '{"id": "../files", "status": "queued"}', "OK"])
def test_an_acknowledgement_with_no_readable_id_is_unresolved(provider, server, acme, body):
    provider.reply_next(body)
    server.post("/p/openai/v1/responses", acme.key, {"model": MODEL, "input": "Hi", "background": True})

    (row,) = acme.rows
    assert (row.kind, row.status, row.basis, Job.objects.count(), acme.held) == (
        "call",
        "unresolved",
        "floor",
        0,
        0,
    )


def test_a_submit_that_the_provider_refuses_is_free(provider, acme):
    provider.reply_next('{"error": {"message": "No."}}', 400)
    with pytest.raises(openai.BadRequestError):
        acme.background()

    (row,) = acme.rows
    assert (row.status, row.credits, Job.objects.count(), acme.held) == ("provider_error", 0, 0, 0)


def test_a_nul_in_a_request_cannot_keep_its_job_off_the_record(provider, acme, clock):
    acme.background(service_tier="a\0", tools=[{"type": "web_search", "search_context_size": "\0"}])
    clock.drain()

    assert acme.settlement().cost_usd == ONE_CALL


def test_a_pending_job_takes_no_slot_and_its_hold_causes_a_402(provider, server):
    acme = Customer(server, {"max_concurrent": 1}, credits=Decimal("2.5"))
    acme.background(), acme.background()

    with pytest.raises(openai.APIStatusError) as refused:
        acme.background()
    assert refused.value.status_code == 402


def test_a_job_whose_submit_went_to_the_spool_is_recorded_and_settles(provider, acme, clock, monkeypatch):
    apply_apart, away = parking.apply_apart, threading.Event()

    def fail_while_away(operations, *wait):
        down = away.is_set() and isinstance(operations[0], book.Submit)
        return (
            [connection.Database.OperationalError()] * len(operations)
            if down
            else apply_apart(operations, *wait)
        )

    monkeypatch.setattr(parking, "apply_apart", fail_while_away)
    away.set()
    response = acme.background()
    assert not Job.objects.exists()
    away.clear()
    wait_for(Job.objects.exists)
    clock.drain()

    assert (acme.settlement().job_id, acme.settlement().cost_usd) == (response.id, ONE_CALL)


def test_a_job_acknowledged_after_the_reaper_came_corrects_the_floor(provider, acme, clock):
    def reap():
        held = Reservation.objects.get()
        book.apply_one(book.Reap(tenant_id=held.tenant_id, req_id=held.req_id, why="Too late."))
        connection.close()

    async def late(request):
        await asyncio.to_thread(reap)
        return await provider.respond(request, await request.json())

    provider.script.append(late)
    response = acme.background()
    clock.drain()

    floor, correction = acme.rows
    assert (floor.basis, correction.kind, correction.job_id) == ("floor", "correction", response.id)
    assert (acme.job.state, account_of(acme.tenant).balance) == ("succeeded", 1000 - Decimal("0.045"))
    assert problems(acme.tenant) == []


def test_the_truth_about_an_abandoned_job_corrects_its_floor_once(provider, acme, clock):
    provider.polls_until_end = 61
    response = acme.background()
    Job.objects.update(attempts=59)
    clock.drain()
    with pytest.raises(openai.ConflictError):
        acme.openai.responses.delete(response.id)

    provider.jobs[response.id].finish("completed")
    acme.openai.responses.retrieve(response.id), acme.openai.responses.retrieve(response.id)

    assert [(row.kind, row.status) for row in acme.rows[1:]] == [
        ("settlement", "abandoned"),
        ("correction", "succeeded"),
    ]
    assert (acme.job.state, acme.job.credits, problems(acme.tenant)) == ("succeeded", Decimal("0.045"), [])


@pytest.mark.parametrize(
    ("report", "state", "credits"),
    [({"outcome": "succeeded", "usd": "0.01"}, "succeeded", 1), ({"outcome": "provider_error"}, "failed", 0)],
)
def test_the_operators_correction_shows_on_the_job(server, provider, acme, clock, report, state, credits):
    provider.polls_until_end = 61
    acme.background()
    Job.objects.update(attempts=59)
    clock.drain()

    path = f"/api/v1/tenants/{acme.tenant.slug}/reservations/{acme.job.req_id}/settle"
    row = server.post(path, key_for(None, scopes=["operator"]), report).json()

    assert (row["kind"], row["status"]) == ("correction", state)
    assert (acme.job.state, acme.job.credits, problems(acme.tenant)) == (state, credits, [])


def test_a_tenant_cannot_read_cancel_delete_or_continue_anothers_job(provider, acme, outsider):
    id, theirs = acme.background().id, outsider.openai.responses

    for attempt in (
        theirs.retrieve,
        theirs.cancel,
        theirs.delete,
        lambda id: outsider.background(previous_response_id=id),
    ):
        with pytest.raises(openai.NotFoundError):
            attempt(id)
    assert (len(provider.received), acme.job.pending) == (1, True)


def test_an_id_that_the_provider_hands_out_again_belongs_to_the_new_job(provider, acme, outsider, clock):
    for customer in (acme, outsider):
        provider.reply_next('{"id": "resp_same", "status": "queued"}')
        customer.background()
    done = {"status": "completed", "model": MODEL, "usage": {"input_tokens": 1000, "output_tokens": 500}}
    provider.later({"id": "resp_same", **done}, lambda ending: None)

    with pytest.raises(openai.NotFoundError):
        acme.openai.responses.retrieve("resp_same")
    outsider.openai.responses.retrieve("resp_same")
    assert (outsider.settlement().cost_usd, acme.job.pending) == (ONE_CALL, True)
    clock.drain()
    assert acme.settlement().cost_usd == ONE_CALL


@pytest.mark.parametrize("store", [True, False])
def test_deleting_a_job_dodges_no_charge(provider, acme, store):
    response = acme.background(store=store)
    with pytest.raises(openai.ConflictError, match="has not ended"):
        acme.openai.responses.delete(response.id)
    provider.reply_next("Bad gateway", 502)
    with pytest.raises(openai.ConflictError, match="read first"):
        acme.openai.responses.delete(response.id)

    acme.openai.responses.delete(response.id)

    assert (acme.settlement().cost_usd, provider.jobs) == (ONE_CALL, {})


def test_a_job_that_vanishes_pays_its_floor(provider, acme, clock):
    acme.background(store=False)
    provider.jobs.clear()
    Job.objects.update(attempts=58)
    clock.drain()

    assert acme.settlement().credits == acme.settlement().estimate > 0


def test_canceling_pays_the_floor_and_canceling_too_late_pays_the_cost(provider, acme, outsider):
    assert acme.openai.responses.cancel(acme.background().id).status == "cancelled"
    provider.polls_until_end = 0
    outsider.openai.responses.cancel(outsider.background().id)

    assert (acme.settlement().status, acme.settlement().basis) == ("canceled", "floor")
    assert (outsider.settlement().status, outsider.settlement().cost_usd) == ("succeeded", ONE_CALL)


@pytest.mark.parametrize("resumed", [False, True])
def test_canceling_a_stream_just_before_its_end_pays_for_the_output_that_was_seen(provider, acme, resumed):
    job = provider.later({"id": "r1", "status": "in_progress"}, lambda ending: job.update(status=ending))
    created = sse({"type": "response.created", "response": job})
    deltas = [sse({"type": "response.output_text.delta", "delta": "word" * 1000})] * 12
    provider.event_seconds = 0.01
    if resumed:
        provider.reply_next(json.dumps(job))
        acme.background()
    provider.script.append(lambda request: provider.stream(request, [created, *deltas]))
    list(acme.openai.responses.retrieve("r1", stream=True) if resumed else acme.background(stream=True))

    acme.openai.responses.cancel("r1")

    row = acme.settlement()
    assert (row.status, row.basis, 7000 <= row.output_tokens <= 12_000) == ("canceled", "floor", True)
    assert row.credits > row.estimate * Decimal("1.5")


def test_an_error_that_a_tenants_poll_provokes_neither_ends_nor_pauses_anything(provider, acme, clock):
    response = acme.background()
    for status in (400, 429):
        provider.reply_next('{"status": "failed"}', status)
        with pytest.raises(openai.APIStatusError):
            acme.openai.responses.retrieve(response.id)
    clock.drain()

    assert (acme.settlement().cost_usd, acme.settlement().attempts) == (ONE_CALL, 2)


def test_with_jobs_off_nothing_is_submitted_polled_or_erased(provider, acme, clock, settings):
    response = acme.background()
    settings.JOBS_ENABLED = False
    clock.now = acme.job.due_at

    for attempt in (acme.background, acme.batch, lambda: acme.openai.responses.delete(response.id)):
        with pytest.raises(openai.PermissionDeniedError, match="TOLLBOOK_JOBS"):
            attempt()
    tasks.poll_jobs.run()

    assert (len(provider.received), len(acme.rows)) == (1, 1)
    assert acme.background(background=False).status == "completed"


def test_calls_a_settled_job_and_a_pending_one_fold_to_five_requests(provider, server, acme, clock):
    acme.background()
    clock.drain()
    acme.background()
    provider.input_tokens, provider.output_tokens = 1200, 300
    for _ in range(3):
        server.chat(acme.key)

    total = figures_json(totals.usage(acme.tenant, Filters()).total, sees_cost=True)

    assert (total["requests"], total["input_tokens"], total["output_tokens"]) == (5, 4600, 1400)
    assert (total["cost_usd"], total["unpriced_rows"], total["pending_settlement_rows"]) == ("0.00153", 1, 1)


@pytest.mark.skipif(not RECORDINGS, reason="needs TOLLBOOK_RECORDINGS")
def test_a_recorded_background_response_settles_at_its_known_cost(provider, server, acme, clock):
    queued, completed = RECORDINGS["openai-background-queued"], RECORDINGS["openai-background-completed"]
    provider.reply_next(queued["body"])
    provider.reply_next(completed["body"])

    assert server.post("/p/openai/v1/responses", acme.key, queued["request"]).text == queued["body"]
    clock.drain()

    assert acme.settlement().cost_usd == Decimal(completed["expected"]["usd"])
