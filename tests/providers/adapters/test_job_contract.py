"""What every adapter of media jobs promises, checked against its simulator."""

import json
from decimal import Decimal

import httpx2
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from providers.adapters import ADAPTERS, jobs
from providers.adapters.base import BadRequest, Fault
from providers.adapters.jobs import Action, Handle, State
from providers.outcomes import total_usd
from providers.simulators import SIMULATORS
from providers.simulators.jobs import JobSimulator
from tests.providers.prices.helpers import price_list
from tests.support import wire
from tests.support.media import PUBLIC_URL, SAMPLES, answered, plan_for, polled, request_for, submitted

every_provider = pytest.mark.parametrize("provider", SAMPLES)
PRICES = price_list()


class Followed:
    """A job that was submitted to a simulator, as the gateway and the poller would follow it."""

    def __init__(self, simulator):
        self.adapter, sample = ADAPTERS[simulator.provider], SAMPLES[simulator.provider]
        upstream = {"base_url": simulator.url, "credential": simulator.credential}
        self.target = wire.target(simulator.provider, **upstream)
        request = request_for(sample.path, sample.body)
        self.plan = plan_for(simulator.provider, request, **upstream)
        self.acknowledgement, self.reply = self._send(request, self.plan.job.handle, self.plan.job.observe)
        self.handle = msgspec.json.decode(msgspec.json.encode(self.acknowledgement.handle), type=Handle)

    def poll(self):
        fetch = jobs.poll(self.adapter, self.handle)
        while fetch:
            seen, _ = self._send(fetch.request, self.handle, fetch.observe)
            fetch = seen.then
        return seen

    def _send(self, request, handle, observe):
        url, headers = jobs.address(self.adapter, request, handle, self.target)
        reply = httpx2.request(
            request.method, url, headers=headers, content=request.body, trust_env=False, verify=False
        )
        return answered(observe(handle, reply.status_code, reply.headers), reply.content)


def test_every_simulated_media_provider_is_in_this_suite():
    assert {name for name, simulator in SIMULATORS.items() if issubclass(simulator, JobSimulator)} == set(
        SAMPLES
    )


@every_provider
def test_a_job_costs_what_the_provider_bills_and_no_more_than_its_hold(simulate, provider):
    simulator = simulate(provider)
    job = Followed(simulator)

    assert job.plan.job.action is Action.SUBMIT
    assert job.acknowledgement.reading.created == [job.handle.ref]
    assert job.poll().state is State.RUNNING
    seen = job.poll()

    assert seen.state is State.SUCCEEDED
    usd = total_usd(PRICES.cost(provider, seen.reading, job.plan.demands[0]).items)
    assert [(job.handle.id, usd)] == [(billed.id, billed.usd) for billed in simulator.bill]
    assert usd == Decimal(SAMPLES[provider].usd)
    quote = PRICES.quote(job.target, "", job.plan.demands)
    assert quote.unpriced_model is None
    assert 0 < quote.estimate_usd <= quote.hold_usd >= usd


@pytest.mark.parametrize(
    ("provider", "ending"),
    [
        (name, ending)
        for name in SAMPLES
        for ending in ("failed", "canceled", "expired")
        if ending in SIMULATORS[name].states
    ],
)
def test_each_ending_that_a_provider_has_is_recognised(simulate, provider, ending):
    simulator = simulate(provider)
    simulator.polls_until_end, simulator.ending = 0, ending

    seen = Followed(simulator).poll()

    assert seen.state == ending
    assert not seen.never_ran
    assert not seen.reading.reported_usd


@every_provider
def test_a_garbled_poll_or_a_new_state_ends_nothing(simulate, provider):
    simulator = simulate(provider)
    simulator.polls_until_end, simulator.garbled_polls, simulator.ending = 0, 1, "hibernating"
    job = Followed(simulator)

    assert job.poll().state is State.GARBLED
    seen = job.poll()
    assert (seen.state, seen.raw_state) == (State.UNKNOWN, "hibernating")


@every_provider
def test_the_handle_keeps_no_secret_and_the_reply_points_only_at_us(simulate, provider):
    simulator = simulate(provider)
    job = Followed(simulator)

    stored = msgspec.json.encode(job.handle).decode()
    assert "secret" not in stored
    assert simulator.credential not in stored
    assert simulator.url not in job.reply.decode()
    assert (PUBLIC_URL in job.reply.decode()) == (provider in ("replicate", "fal_ai", "black_forest_labs"))


@every_provider
@pytest.mark.parametrize("job_id", [None, "", "..", "a/../../account", "a?b", 7, "x" * 300, "a\x00"])
def test_an_acknowledgement_without_a_usable_id_is_unresolved(provider, job_id):
    sample = SAMPLES[provider]
    plan = plan_for(provider, request_for(sample.path, sample.body))

    seen, _ = answered(plan.reader(200, {}), {sample.id_key: job_id, "status": "queued"})

    assert seen.handle is None
    assert not seen.reading.complete


@every_provider
def test_an_error_of_the_providers_front_ends_nothing(provider):
    _, handle = submitted(provider)

    for status in (404, 500, 502, 503):
        assert polled(provider, handle, "<html>Try later</html>", status).state is State.GARBLED
    throttled = polled(provider, handle, {"detail": "Slow down"}, 429, {"Retry-After": "7"})
    assert (throttled.state, throttled.fault, throttled.retry_after_seconds) == (
        State.GARBLED,
        Fault.THROTTLED,
        7,
    )
    assert polled(provider, handle, {"detail": "Who?"}, 401).fault is Fault.CREDENTIAL


@every_provider
def test_every_route_about_a_job_needs_its_id_and_no_error_on_one_ends_it(provider):
    sample, (_, handle) = SAMPLES[provider], submitted(provider)
    error = {"status": "Error", "name": "bad_request", "errors": ["Bad Accept"], "detail": "In progress"}

    for method, path in (("GET", sample.poll_path), *sample.other_routes):
        plan = plan_for(provider, request_for(path.format(id=handle.id), method=method))
        assert plan.refs == [handle.ref]
        assert not plan.demands
        for status in (400, 404) if plan.job else ():
            assert not answered(plan.job.observe(handle, status, {}), error)[0].state.ended


@every_provider
def test_a_refusal_of_ours_is_json_that_holds_the_message(provider):
    assert "Add credits." in str(
        json.loads(ADAPTERS[provider].error_body(402, "insufficient_credits", "Add credits."))
    )


_NAMES = st.sampled_from(
    [
        "id",
        "request_id",
        "status",
        "metrics",
        "output",
        "urls",
        "error",
        "cost",
        "credits",
        "result",
        "sample",
        "images",
        "video",
        "duration",
        "width",
        "height",
        "url",
        "audio_duration",
        "audio_duration_ms",
        "predict_time",
        "input",
        "model",
        "version",
        "audio_url",
        "num_outputs",
        "ratio",
        "image_size",
        "resolution",
        "speech_models",
        "speech_understanding",
        "request",
        "max_tokens",
    ]
)
_WORDS = st.sampled_from(
    ["succeeded", "SUCCEEDED", "Ready", "completed", "COMPLETED", "NaN", "1e999999999", "https://x/a.mp4"]
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | _WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_NAMES, inner, max_size=4),
    max_leaves=6,
)


@settings(max_examples=80)
@given(_WORDS, st.dictionaries(_NAMES, _VALUES, max_size=6))
def test_no_json_trips_an_adapter(status, fields):
    for provider, sample in SAMPLES.items():
        plan, handle = submitted(provider)
        reply = {"status": status, sample.id_key: "job-1"} | fields
        answered(plan.reader(200, {}), reply)
        seen = polled(provider, handle, reply)
        if seen.then:
            seen = polled(provider, handle, fields, fetch=seen.then)
        assert all(quantity >= 0 for usage in seen.reading.usage for quantity in usage.units.values())
        if isinstance(sample.body, dict):
            body = {"input": fields} if provider == "replicate" else sample.body | fields
            try:
                demands = plan_for(provider, request_for(sample.path, body)).demands
            except BadRequest:
                continue
            quote = PRICES.quote(wire.target(provider), "", demands)
            assert quote.unpriced_model is not None or quote.hold_usd > 0
