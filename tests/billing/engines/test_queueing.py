"""Engines, and what may be queued on them."""

import json
from datetime import timedelta

import pytest
from django.db.models import F

from billing import leases
from billing.book import rules
from billing.engines import claims, inputs, queue, sweeps
from billing.models import AuditEvent, OwnedId, Task, TaskAttempt
from providers.models import Upstream
from tests.billing.engines.conftest import FIT, HELLO, MODEL, Customer, claim
from tests.support.api import ok, refused


def test_an_engine_whose_attempts_do_not_fit_is_refused_with_the_sum(api, engine):
    terms = {"name": "mini", **FIT, "timeout_seconds": 120, "backoff_seconds": 1.5, "deadline_seconds": 364}

    assert "3 attempts × 120 s + 4.5 s of back-off = 364.5 s" in refused(api.post("/engines", terms), 400)

    engine(**terms | {"deadline_seconds": 364.5})
    assert "4 attempts" in refused(api.patch("/engines/mini", {"attempts": 4}), 400)
    assert "taken" in refused(api.post("/engines", {"name": "mini", **FIT}), 409)


def test_a_new_model_asks_for_its_timeout_and_output_limit_again(api, engine):
    engine()

    reply = api.patch("/engines/mini", {"model": "gpt-4o", "timeout_seconds": 60})

    assert refused(reply, 400) == f"max_output_tokens: This was fitted to {MODEL}. Give it again for gpt-4o."
    assert ok(api.patch("/engines/mini", {"model": MODEL, "attempts": 2}))["attempts"] == 2
    ok(api.patch("/engines/mini", {"model": "gpt-4o", "timeout_seconds": 60, "max_output_tokens": 1000}))
    assert AuditEvent.objects.first().changes == {"model": {"from": MODEL, "to": "gpt-4o"}}


def test_an_engine_needs_an_upstream_that_can_serve_it(api, provider):
    Upstream.objects.create(name="video", provider="runwayml", credential="key")
    for terms, words in [
        ({"upstream": "nobody"}, "no such upstream"),
        ({"upstream": "video"}, "cannot be queued"),
        ({"endpoint": "messages"}, "Use one of: chat, responses"),
        ({"timeout_seconds": "nan"}, "timeout_seconds"),
        ({"attempts": 0}, "attempts"),
    ]:
        assert words in refused(api.post("/engines", {"name": "mini", **FIT, **terms}), 400)


def test_bad_input_is_refused_at_enqueue(engine, acme, settings):
    engine()
    settings.MAX_TASK_BYTES = 2000
    deep = b'{"engine": "mini", "input": {"messages": [], "a": %b}}' % (b"[" * 5000 + b"]" * 5000)

    assert "There is no engine maxi. Use one of: mini." in refused(acme.post(engine="maxi"), 400)
    assert "2,000 bytes" in refused(acme.post({"input": "a" * 2000}), 413)
    assert "nested" in refused(acme.api.post(acme.path, deep), 400)
    assert "no response resp_1" in refused(acme.post({"input": "", "previous_response_id": "resp_1"}), 404)
    for input, words in [
        (HELLO | {"model": "gpt-4o"}, "asks for the model gpt-4o"),
        (HELLO | {"models": ["gpt-4o"]}, "asks for the model gpt-4o"),
        ({"input": "", "tools": [{"type": "image_generation"}]}, "asks for the model gpt-image-1"),
        (HELLO | {"Model": "gpt-4o"}, "ambiguous"),
        (HELLO | {"stream": True}, "cannot stream"),
        ({"input": "Hello", "background": True}, "start a job"),
        (HELLO | {"max_tokens": "many"}, "whole number"),
        ({"text": "Hello"}, "with `messages` or `input`"),
        ("Hello", "JSON object"),
    ]:
        assert words in refused(acme.post(input), 400)
    assert not Task.objects.exists()


def test_the_request_goes_to_each_hosts_own_path_with_the_output_capped(api, engine, acme):
    def sent(provider, input, base_url="http://127.0.0.1:9", model=MODEL):
        name = f"host-{Upstream.objects.count()}"
        Upstream.objects.create(name=name, provider=provider, base_url=base_url, credential="key")
        engine(name=name, upstream=name, model=model)
        acme.enqueue(input, name)
        (attempt,) = claim(name)
        assert attempt.call.quote.demands[0].output_limit <= 1000
        body = json.loads(attempt.call.body)
        return attempt.call.request.path, {
            name: body[name] for name in body if "max" in name or "onfig" in name
        }

    assert sent("openai", HELLO | {"max_tokens": 99_999}) == ("/v1/chat/completions", {"max_tokens": 1000})
    assert sent("openai", {"input": "", "max_output_tokens": 50}) == (
        "/v1/responses",
        {"max_output_tokens": 50},
    )
    assert sent("azure", HELLO) == ("/openai/v1/chat/completions", {"max_completion_tokens": 1000})
    assert sent("mistral", HELLO | {"max_completion_tokens": 20})[1] == {"max_tokens": 20}
    assert sent("openai_compatible", HELLO)[0] == "/v1/chat/completions"
    assert sent("openai_compatible", HELLO, "http://127.0.0.1:9/v1")[0] == "/chat/completions"
    snake = {"contents": [], "generation_config": {"max_output_tokens": 5000}}
    assert sent("gemini", snake, model="gemini-2.5-flash") == (
        "/v1beta/models/gemini-2.5-flash:generateContent",
        {"generation_config": {"maxOutputTokens": 1000}},
    )


def test_enqueueing_is_idempotent_for_each_tenant(api, engine, acme):
    engine()
    first = acme.enqueue(HELLO | {"n": 1}, key="a")
    api.delete("/engines/mini")

    assert acme.enqueue({"n": 1} | HELLO, key="a") == first
    assert "another body" in refused(acme.post(HELLO, key="a"), 409)
    engine()
    assert len({first, acme.enqueue(), acme.enqueue(), Customer(api).enqueue(key="a")}) == 4


def test_only_a_key_that_may_queue_sees_its_own_tenants_calls(api, engine, acme):
    engine()
    engine(name="large", model="gpt-4o")
    id, other = acme.enqueue(), Customer(api, {"models": ["gpt-4o"]})

    refused(other.api.get(f"{acme.path}/{id}"), 404)
    refused(other.api.get(f"{other.path}/{id}"), 404)
    refused(other.cancel(id), 404)
    assert other.api.all(other.path) == []
    assert "may not use the model" in refused(other.post(), 403)
    assert [one["name"] for one in other.api.all(other.path.replace("tasks", "engines"))] == ["large"]
    for scopes in (["read"], ["call"]):
        refused(api.as_key(acme.tenant, scopes=scopes).get(f"{acme.path}/{id}"), 403)
    ok(api.as_key(acme.tenant, scopes=["meter"]).get(f"{acme.path}/{id}"))
    refused(acme.api.get("/engines"), 403)
    assert [
        len(api.all(f"{acme.path}?{query}")) for query in ("state=queued", "state=failed", "engine=large")
    ] == [1, 0, 0]
    ok(api.patch(f"/tenants/{acme.tenant.slug}", {"state": "suspended"}))
    assert "suspended" in refused(acme.post(), 403)


def test_input_passed_by_id_is_held_for_and_kept_from_runners(engine, acme):
    engine(runner_wait_seconds=3600)
    owner = {"tenant": acme.tenant, "upstream": "openai", "req_id": "req_1", "input_tokens": 50_000}
    OwnedId.objects.create(kind="response", provider_id="resp_1", **owner)
    acme.enqueue({"input": "", "previous_response_id": "resp_1"})

    (attempt,) = claim()

    assert attempt.call.quote.demands[0].input_tokens > 50_000


def test_a_tenant_cannot_fill_the_disk_with_calls_that_wait(api, engine, acme, monkeypatch):
    monkeypatch.setattr(queue, "MAX_WAITING_BYTES", 2 * queue.LEAST_BYTES)
    engine()
    first, _ = acme.enqueue(), acme.enqueue()

    assert "cancel some" in refused(acme.post(), 429)
    monkeypatch.setattr(queue, "RECOUNT_SECONDS", 0)
    refused(acme.post(), 429)
    Customer(api).enqueue()
    assert ok(acme.cancel(first))["input"] is None
    acme.enqueue()


def test_claims_take_turns_between_tenants_and_read_a_bounded_amount(api, engine, acme, monkeypatch):
    engine()
    late = Customer(api)
    for customer in [acme] * 5 + [late]:
        customer.enqueue()

    assert {attempt.task.tenant_id for attempt in claim(limit=2)} == {acme.tenant.pk, late.tenant.pk}
    monkeypatch.setattr(claims, "MAX_BYTES", 1)
    assert [len(claim()) for _ in range(5)] == [1, 1, 1, 1, 0]


@pytest.mark.parametrize(("module", "step"), [(inputs, "call_for"), (rules, "_rate")])
def test_a_call_that_breaks_its_claim_holds_up_no_other(api, engine, acme, monkeypatch, module, step):
    engine()
    broken = Customer(api)
    broken.enqueue()
    id = acme.enqueue()
    real = getattr(module, step)

    def fail(subject, *arguments, **options):
        return 1 / 0 if subject.tenant_id == broken.tenant.pk else real(subject, *arguments, **options)

    monkeypatch.setattr(module, step, fail)

    assert [attempt.task.pk for attempt in claim()] == [id]
    assert broken.rows == []


def test_contents_and_then_calls_are_deleted_after_their_time(engine, acme, work):
    def age(days):
        Task.objects.update(ended_at=F("ended_at") - timedelta(days=days))
        sweeps.prune()

    engine()
    engine(name="slow", runner_wait_seconds=3600)
    id, waiting = acme.enqueue(), acme.enqueue(engine="slow")
    work()
    acme.ended(id)

    age(6)
    assert acme.read(id)["output"]
    age(2)
    task = acme.read(id)
    assert (task["input"], task["output"], task["state"], bool(task["erased_at"])) == (
        None,
        None,
        "succeeded",
        True,
    )
    age(30)
    refused(acme.api.get(f"{acme.path}/{id}"), 404)
    assert (TaskAttempt.objects.count(), len(acme.rows), acme.read(waiting)["input"]) == (0, 1, HELLO)

    Task.objects.update(give_up_at=leases.now())
    assert acme.ended(waiting)["error"]["code"] == "expired"
