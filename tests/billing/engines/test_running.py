"""A queued call from its claim to its last ledger row."""

import asyncio
import json
from decimal import Decimal

import pytest
from aiohttp import web

from billing import book, leases
from billing.engines import attempts, sweeps
from billing.models import Alert, Task
from providers.models import Upstream
from tenants.models import ApiKey
from tests.billing.engines.conftest import HELLO, MODEL, ONE_CALL, Customer, Gate, claim, sent
from tests.support.api import ok, refused
from tests.support.books import top_up
from tests.support.gateway import free_port, wait_for

OVERLOADED = json.dumps({"error": {"code": "overloaded", "message": "Busy, says simulated-credential."}})


async def silence(request):
    while request.transport:
        await asyncio.sleep(0.02)
    return web.Response()


def waits_for(customer, id, code):
    wait_for(lambda: (customer.read(id)["waiting_for"] or {}).get("code") == code)


def charges(customer):
    return [(row.status, row.basis) for row in customer.rows]


def test_a_call_runs_and_is_booked_like_a_direct_one(engine, provider, acme, work):
    engine()
    id = acme.enqueue(HELLO | {"temperature": 0.7}, user="ann", tags={"job": "7"})
    assert (acme.read(id)["state"], acme.held) == ("queued", 0)

    work()

    task, (row,) = acme.ended(id), acme.rows
    assert task["output"]["choices"][0]["message"]["content"] == provider.text
    assert (task["state"], task["credits"], task["error"]) == ("succeeded", str(ONE_CALL), None)
    assert [(one["req_id"], one["status"]) for one in task["history"]] == [(row.req_id, "succeeded")]
    assert (row.credits, row.venue, row.reference, row.user, row.tags) == (
        ONE_CALL,
        "cloud",
        id,
        "ann",
        {"job": "7"},
    )
    assert json.loads(provider.received[0].body) == HELLO | {
        "model": MODEL,
        "temperature": 0.7,
        "max_completion_tokens": 1000,
    }
    assert [listed["credits"] for listed in acme.api.all(acme.path)] == [str(ONE_CALL)]


@pytest.mark.parametrize(
    ("name", "model", "input"),
    [
        ("anthropic", "claude-haiku-4-5", HELLO),
        ("gemini", "gemini-2.5-flash", {"contents": [{"parts": [{"text": "Hello"}]}]}),
        ("openai", "text-embedding-3-small", {"input": "Hello"}),
        ("openai", MODEL, {"input": "Hello"}),
    ],
)
def test_each_wire_format_is_charged_what_the_provider_bills(
    engine, upstream, acme, work, name, model, input
):
    provider = upstream(name, "other")
    engine(upstream="other", model=model)
    work()

    assert acme.ended(acme.enqueue(input))["state"] == "succeeded"
    assert [row.cost_usd for row in acme.rows] == [provider.bill[0].usd]


def test_a_waiting_call_holds_nothing_and_runs_after_a_top_up_at_the_rate_of_its_claim(
    api, engine, provider, work
):
    engine()
    poor = Customer(api, credits="0.01")
    id = poor.enqueue()
    work()
    waits_for(poor, id, "insufficient_credits")
    assert (poor.rows, poor.read(id)["attempts"], list(provider.received)) == ([], 0, [])

    ok(api.post("/rates", {"credits_per_usd": 300}))
    top_up(poor.tenant, 10)

    assert poor.ended(id)["attempts"] == 1
    assert [row.credits for row in poor.rows] == [3 * ONE_CALL]


def test_retries_that_never_dispatch_are_not_charged(api, engine, acme, work):
    engine()
    Upstream.objects.update(base_url=f"http://127.0.0.1:{free_port()}")
    work()

    task = acme.ended(acme.enqueue())

    assert (task["state"], task["error"]["code"], task["credits"]) == ("failed", "provider_unreachable", "0")
    assert charges(acme) == [("never_dispatched", "zero")] * 3


def test_an_error_is_retried_under_a_new_reservation(engine, provider, acme, work):
    engine()
    provider.reply_next(OVERLOADED, 503)
    work()

    task = acme.ended(acme.enqueue())

    assert (task["state"], task["credits"], task["error_body"]) == ("succeeded", str(ONE_CALL), None)
    assert charges(acme) == [("provider_error", "zero"), ("succeeded", "actual")]
    assert [one["req_id"] for one in task["history"]] == [row.req_id for row in acme.rows]


@pytest.mark.parametrize(("status", "headers"), [(429, {"retry-after": "590"}), (400, {})])
def test_an_error_that_the_deadline_or_its_kind_will_not_retry_is_the_outcome_and_free(
    engine, provider, acme, work, status, headers
):
    async def answer(request):
        return web.Response(text=OVERLOADED, status=status, headers=headers)

    engine()
    provider.script.append(answer)
    work()

    task = acme.ended(acme.enqueue())

    assert (task["state"], task["error"]["code"], task["error"]["http_status"]) == (
        "failed",
        "provider_error",
        status,
    )
    assert task["error_body"]["error"] == {"code": "overloaded", "message": "Busy, says [redacted]."}
    assert (task["output"], charges(acme), len(provider.received)) == (None, [("provider_error", "zero")], 1)


def test_an_answer_outlasts_a_retry_that_cannot_leave(api, engine, provider, acme):
    engine(attempts=2)
    provider.reply_next(OVERLOADED, 503)
    id = acme.enqueue()
    book.apply_one(sent(*claim()))
    Upstream.objects.update(base_url=f"http://127.0.0.1:{free_port()}")

    book.apply_one(sent(*claim()))

    assert (acme.read(id)["error"]["http_status"], charges(acme)[1]) == (503, ("never_dispatched", "zero"))


@pytest.mark.parametrize("notice", [claim, sweeps.move_on])
def test_a_retry_that_is_claimed_too_late_ends_with_the_last_error(engine, provider, acme, work, notice):
    engine(backoff_seconds=60)
    provider.reply_next(OVERLOADED, 500)
    id, worker = acme.enqueue(), work()
    waits_for(acme, id, "retry")
    worker.join()
    Task.objects.update(due_at=leases.now(), give_up_at=leases.now())

    notice()

    task = acme.read(id)
    assert (task["state"], task["error"]["code"], task["error"]["http_status"]) == (
        "failed",
        "provider_error",
        500,
    )
    assert (task["attempts"], charges(acme)) == (1, [("provider_error", "zero")])


def test_each_timeout_pays_the_floor_once_and_all_stay_inside_the_deadline(api, engine, provider, acme, work):
    engine(timeout_seconds=0.4, attempts=2, deadline_seconds=30)
    provider.script.extend([silence] * 2)
    work()

    task = acme.ended(acme.enqueue())

    assert (task["error"]["code"], len(provider.received)) == ("provider_timeout", 2)
    assert charges(acme) == [("unresolved", "floor")] * 2
    assert all(row.credits == row.estimate > 0 for row in acme.rows)
    assert task["ended_at"] < task["deadline_at"]
    health = ok(api.get("/engines/mini"))["health"]
    assert (health["timeouts"], health["timeout_credits"]) == (2, task["credits"])
    assert health["percentiles_ms"]["50"] >= 390


def test_the_deadline_cuts_an_attempt_that_would_outlast_it(engine, provider, acme, work):
    engine(timeout_seconds=3000, attempts=2, deadline_seconds=6000)
    provider.script.append(silence)
    id = acme.enqueue()
    Task.objects.update(deadline_at=(soon := leases.after(leases.now(), 1)), give_up_at=soon)
    work()

    task = acme.ended(id)

    assert task["state"] == "failed"  # long before its timeout
    assert sum(row.basis == "floor" for row in acme.rows) == len(provider.received) <= 1


def test_an_engine_that_keeps_timing_out_pauses_itself_and_tells_the_operator(
    api, engine, provider, acme, work
):
    engine(timeout_seconds=0.3, attempts=1, pause_after=2)
    provider.script.extend([silence] * 2)
    work()
    acme.ended(acme.enqueue())
    assert not ok(api.get("/engines/mini"))["paused"]

    acme.ended(acme.enqueue())

    (paused,) = wait_for(lambda: ok(api.get("/status"))["paused_engines"])
    assert (
        paused["reason"]
        == Alert.objects.get(type="engine.paused").data["reason"]
        == "Its last 2 attempts timed out."
    )
    id = acme.enqueue()
    waits_for(acme, id, "engine_paused")
    ok(api.patch("/engines/mini", {"timeout_seconds": 60}))
    assert len(provider.received) == 2

    ok(api.post("/engines/mini/resume"))

    assert acme.ended(id)["state"] == "succeeded"
    assert not Alert.objects.get(type="engine.paused").standing


def test_a_rejected_credential_is_free_and_its_words_stay_with_the_operator(engine, provider, acme, work):
    engine(attempts=1)
    provider.credential = "another"
    work()

    task = acme.ended(acme.enqueue())

    assert (task["error"]["code"], task["error_body"], task["credits"]) == ("upstream_unavailable", None, "0")


def test_a_reply_too_large_to_keep_is_charged_and_not_retried(engine, acme, work, monkeypatch):
    monkeypatch.setattr(attempts, "MAX_OUTPUT_BYTES", 10)
    engine()
    work()

    assert acme.ended(acme.enqueue())["error"]["code"] == "output_too_large"
    assert charges(acme) == [("succeeded", "actual")]


@pytest.mark.parametrize(
    "body", [b'{"a": "\\u0000 \\ud83d", "b": 1e999}', b"\x00\xff <html>", b'{"a": NaN}', b""]
)
def test_any_reply_can_be_kept(engine, provider, acme, work, body):
    engine()
    provider.reply_next(body, 400)
    work()

    kept = acme.ended(acme.enqueue())["error_body"]

    assert kept == (json.loads(body) if b"1e999" in body else body.decode(errors="replace"))


def test_canceling_stops_a_waiting_call_and_lets_one_in_flight_finish(engine, provider, acme, work):
    engine()
    gate, running, waiting = Gate(provider), acme.enqueue(), acme.enqueue()
    assert [ok(acme.cancel(waiting))["state"] for _ in range(2)] == ["canceled"] * 2
    work()
    gate.reached()

    assert ok(acme.cancel(running))["state"] == "running"
    gate.open()

    assert acme.ended(running)["output"]
    assert "succeeded" in refused(acme.cancel(running), 409)
    assert charges(acme) == [("succeeded", "actual")]


def test_limits_bind_a_queued_call_at_its_claim(api, engine, acme):
    def outcome(change, **terms):
        customer = Customer(api, **terms)
        id = customer.enqueue(user="ann")
        change(f"/tenants/{customer.tenant.slug}", ApiKey.objects.get(tenant=customer.tenant).pk)
        assert claim() == []
        task = ok(api.get(f"{customer.path}/{id}"))
        assert (task["attempts"], customer.rows) == (0, [])
        return task["state"], (task["waiting_for"] or task["error"])["code"]

    engine()
    budget = {"credits": "0.001", "period": "day", "user": "ann"}
    assert outcome(lambda at, key: api.post(f"{at}/budgets", budget)) == ("queued", "budget_exceeded")
    assert outcome(lambda at, key: api.patch(at, {"state": "suspended"})) == ("queued", "tenant_inactive")
    assert outcome(lambda at, key: api.patch(at, {"requests_per_minute": 0})) == ("queued", "rate_limited")
    assert outcome(lambda at, key: api.delete(f"{at}/keys/{key}")) == ("failed", "invalid_key")
    assert outcome(lambda at, key: api.patch(at, {"models": ["o3"]})) == ("failed", "model_not_allowed")
    assert outcome(lambda at, key: api.patch(at, {"scopes": ["call"]})) == ("failed", "scope_not_allowed")
    waiting = ok(api.get("/status"))["tasks"]
    assert (waiting["queued"], waiting["waiting_for"]["budget_exceeded"]) == (3, 1)


def test_a_backlog_drains_through_a_limit_of_one_call_at_a_time(api, engine, work):
    engine()
    slow = Customer(api, {"max_concurrent": 1})
    ids = [slow.enqueue() for _ in range(4)]
    work()

    assert [slow.ended(id)["attempts"] for id in ids] == [1] * 4
    assert all(first.ts <= second.started_at for first, second in zip(slow.rows, slow.rows[1:], strict=False))


def test_the_exempt_tenant_is_never_kept_waiting_by_its_balance(api, engine, work):
    engine()
    own = Customer(api, credits=0, operator_exempt=True)
    work()

    assert own.ended(own.enqueue())["state"] == "succeeded"
    assert own.rows[0].balance_after == -ONE_CALL


def test_one_tenants_long_calls_leave_room_for_another(api, engine, provider, acme, work, settings):
    settings.TASK_SLOTS = 4
    engine()
    gate, other = Gate(provider, 2), Customer(api)
    backlog = [acme.enqueue() for _ in range(6)]
    work()
    gate.reached(2)

    assert other.ended(other.enqueue())["state"] == "succeeded"
    assert ok(api.get("/status"))["tasks"]["queued"] == 4
    gate.open()
    assert sum(Decimal(acme.ended(id)["credits"]) for id in backlog) == 6 * ONE_CALL


def test_two_workers_send_each_call_once(engine, provider, acme, work):
    engine()
    ids = [acme.enqueue() for _ in range(20)]

    work(), work()

    assert {acme.ended(id)["attempts"] for id in ids} == {1}
    assert len(provider.received) == len(acme.rows) == 20


def test_a_waiting_call_meets_its_engine_as_it_is_at_the_claim(api, engine, acme):
    engine()
    named, unnamed = acme.enqueue(HELLO | {"model": MODEL}), acme.enqueue()
    ok(api.patch("/engines/mini", {"model": "gpt-4o", "timeout_seconds": 9, "max_output_tokens": 7}))

    (attempt,) = claim()

    assert "pinned to gpt-4o" in acme.read(named)["error"]["message"]
    assert (attempt.task.pk, attempt.call.quote.output_limit) == (unnamed, 7)


def test_retiring_an_engine_fails_its_waiting_calls_at_no_charge(api, engine, acme, work):
    engine(runner_wait_seconds=3600)
    id = acme.enqueue()
    ok(api.post("/engines/mini/pause"))
    work()

    assert api.delete("/engines/mini").status_code == 204

    assert (acme.ended(id)["error"]["code"], acme.rows) == ("engine_retired", [])
