"""OpenAI's SDK making images on providers that have a format of their own."""

import base64
import json
from decimal import Decimal

import openai
import pytest

from billing.jobs import control, poller
from providers.simulators.jobs import PNG
from tests.support.books import account_of, problems, rows_of
from tests.support.media import FAST_POLLS

MODELS = {
    "replicate": "black-forest-labs/flux-schnell",
    "fal_ai": "fal-ai/flux/dev",
    "black_forest_labs": "flux-pro-1.1",
    "stability": "sd3.5-medium",
    "runwayml": "gen4_image",
}


@pytest.fixture
def images(server, key):
    return lambda provider: openai.OpenAI(api_key=key, base_url=f"{server.url}/p/{provider}/v1").images


def test_each_provider_answers_as_openai_does_and_writes_a_jobs_two_rows(images, upstream, tenant):
    for provider, model in MODELS.items():
        simulator = upstream(provider)
        simulator.polls_until_end = 0

        reply = images(provider).with_raw_response.generate(
            model=model, prompt="a bridge", response_format="b64_json"
        )

        assert [base64.b64decode(image.b64_json) for image in reply.parse().data] == [PNG]
        submit, settlement = rows_of(tenant)[-2:]
        [billed] = simulator.bill
        assert (submit.kind, submit.job_id, submit.req_id) == (
            "submit",
            billed.id,
            reply.headers["x-tollbook-request-id"],
        )
        assert (settlement.kind, settlement.req_id, settlement.cost_usd) == (
            "settlement",
            submit.req_id,
            billed.usd,
        )
        assert Decimal(reply.headers["x-tollbook-credits"]) == settlement.credits
        assert not any(
            "authorization" in r.headers for r in simulator.received if r.path.startswith("/media/")
        )
    assert (account_of(tenant).held, problems(tenant)) == (0, [])


def test_the_count_the_size_and_extra_fields_reach_the_provider(images, upstream, tenant):
    simulator = upstream("replicate")
    simulator.garbled_polls, simulator.polls_until_end = 1, 0

    made = images("replicate").generate(
        model=MODELS["replicate"],
        prompt="a bridge",
        n=3,
        size="1792x1024",
        quality="hd",
        extra_body={"seed": 7},
    )

    assert [image.url.startswith(simulator.url) for image in made.data] == [True] * 3
    sent = {"prompt": "a bridge", "num_outputs": 3, "aspect_ratio": "16:9", "seed": 7}
    assert json.loads(simulator.received[0].body) == {"input": sent}
    assert rows_of(tenant)[-1].cost_usd == Decimal("0.009")


def test_when_the_wait_runs_out_the_job_is_named_not_repeated_and_still_settles(images, upstream, tenant):
    simulator = upstream("fal_ai", timeout_seconds=1.5, poll=FAST_POLLS)
    simulator.polls_until_end = 1000

    with pytest.raises(openai.APIStatusError) as caught:
        images("fal_ai").generate(model=MODELS["fal_ai"], prompt="a bridge")

    [job] = simulator.jobs.values()
    assert (caught.value.status_code, caught.value.code) == (504, "job_pending")
    assert job.id in caught.value.message
    job.polls_left = 0
    poller.tick(control.Run())
    assert [(row.kind, row.credits) for row in rows_of(tenant)] == [
        ("submit", 0),
        ("settlement", Decimal("2.5")),
    ]


def test_a_failed_job_is_an_error_that_is_free_and_not_repeated(images, upstream, tenant):
    simulator = upstream("runwayml")
    simulator.ending, simulator.polls_until_end = "failed", 0

    with pytest.raises(openai.APIStatusError, match="INTERNAL"):
        images("runwayml").generate(model=MODELS["runwayml"], prompt="a bridge")

    assert [(row.kind, row.credits) for row in rows_of(tenant)] == [("submit", 0), ("settlement", 0)]


def test_an_image_elsewhere_than_with_the_provider_is_not_fetched(images, upstream, simulate):
    simulator, elsewhere = upstream("replicate"), simulate("replicate")
    url = f"{elsewhere.url}/media/a.png"
    simulator.reply_next(json.dumps({"id": "p1", "status": "succeeded", "output": url}))

    made = images("replicate").generate(
        model=MODELS["replicate"], prompt="a bridge", response_format="b64_json"
    )

    assert (made.data[0].url, len(elsewhere.received)) == (url, 0)


def test_refusals_come_in_openais_format(images, upstream, tenant):
    simulator = upstream("stability")
    for asked, words in [
        ({"n": 2}, "Set `n` to 1"),
        ({"size": "large"}, "such as 1024x1024"),
        ({"model": "../../v1/user/balance"}, "not the name of a model"),
        ({"model": "sd3-unheard-of"}, "sd3-unheard-of"),
    ]:
        with pytest.raises(openai.BadRequestError) as caught:
            images("stability").generate(**{"model": "core", "prompt": "a bridge"} | asked)
        assert words in caught.value.body["message"]
    assert not simulator.received

    simulator.ending = "failed"
    with pytest.raises(openai.PermissionDeniedError, match="content_moderation"):
        images("stability").generate(model="core", prompt="a bridge")
    assert [(row.kind, row.status, row.credits) for row in rows_of(tenant)] == [("call", "provider_error", 0)]
