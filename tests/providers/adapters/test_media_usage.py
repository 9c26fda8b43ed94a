"""What is particular to each provider of media: its units, its endings and its ids."""

import json
from decimal import Decimal

import pytest

from providers.adapters import ADAPTERS, jobs
from providers.adapters.base import BadRequest, Request
from providers.adapters.jobs import State
from providers.outcomes import Cost, Unpriced, total_usd
from providers.usage import Ref
from tests.providers.prices.helpers import price_list
from tests.support import wire
from tests.support.media import PUBLIC_URL, answered, plan_for, polled, request_for, submitted
from tests.support.recordings import RECORDINGS

PRICES = price_list(
    {
        "acme/video": {"output_cost_per_second": "0.10"},
        "stability-ai/stable-diffusion": {"compute_cost_per_second": "0.001"},
    }
)
FAL_VIDEO = {"video": {"url": "https://v3.fal.media/a.mp4"}}


def usd(provider, plan, seen):
    cost = PRICES.cost(provider, seen.reading, plan.demands[0])
    return total_usd(cost.items) if isinstance(cost, Cost) else cost


def hold(provider, plan, **settings):
    return PRICES.quote(wire.target(provider, **settings), "predictions", plan.demands).hold_usd


def predicted(model, inputs, **prediction):
    plan, handle = submitted("replicate", f"/v1/models/{model}/predictions", {"input": inputs})
    return plan, polled("replicate", handle, {"status": "succeeded", **prediction})


def fal_result(model, inputs, result, status=200, units=None, **completed):
    plan, handle = submitted("fal_ai", f"/{model}", inputs)
    then = polled("fal_ai", handle, {"status": "COMPLETED", **completed}).then
    return plan, polled("fal_ai", handle, result, status, units and {"X-Fal-Billable-Units": units}, then)


def refs(provider, path, body):
    return plan_for(provider, request_for(path, body)).refs


@pytest.mark.parametrize("inputs", [{}, {"duration": 5}])
def test_a_video_is_billed_at_the_length_delivered(inputs):
    on_replicate = predicted("acme/video", inputs, metrics={"video_output_duration_seconds": 12})
    stated = fal_result("acme/video", inputs, {"video": FAL_VIDEO["video"] | {"duration": 12}})
    in_units = fal_result("acme/video", inputs, FAL_VIDEO, units="12")

    assert (
        usd("replicate", *on_replicate)
        == usd("fal_ai", *stated)
        == usd("fal_ai", *in_units)
        == Decimal("1.20")
    )


def test_a_length_that_nobody_states_is_missing_and_never_assumed():
    plan, seen = predicted(
        "acme/video", {}, output="https://replicate.delivery/a.mp4", metrics={"predict_time": 9}
    )

    assert usd("replicate", plan, seen) is Unpriced.UNIT_MISSING
    assert usd("fal_ai", *fal_result("acme/video", {}, FAL_VIDEO)) is Unpriced.UNIT_MISSING
    assert usd("fal_ai", *fal_result("acme/video", {"duration": "6s"}, FAL_VIDEO)) == Decimal("0.60")


def test_a_video_is_held_at_its_length_or_else_at_the_operators_ceiling():
    ceiling = {"hold_ceilings_usd": {"predictions": Decimal(7)}}

    assert hold("replicate", predicted("acme/video", {"duration": 4})[0], **ceiling) == Decimal("0.40")
    for open_ended in ({}, {"duration": "auto"}, {"duration": -1}, {"duration": 0}):
        assert hold("replicate", predicted("acme/video", open_ended)[0], **ceiling) == 7


def test_a_dearer_resolution_on_fal_is_not_counted_twice():
    inputs = {"duration": 5, "resolution": "1080p"}
    model = "alibaba/happy-horse/reference-to-video"

    assert usd("fal_ai", *fal_result(model, inputs, FAL_VIDEO, units="10")) == 5 * Decimal("0.28")
    ignored_length = inputs | {"duration": 0.1}
    assert usd("fal_ai", *fal_result(model, ignored_length, FAL_VIDEO, units="10")) == 10 * Decimal("0.28")


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        ({"token_input_count": 1000, "token_output_count": 200}, Decimal("0.0002")),
        ({"input_token_count": 1000, "output_token_count": 200}, Decimal("0.0002")),
        ({"predict_time": 3}, Unpriced.UNIT_MISSING),
    ],
)
def test_a_language_model_on_replicate_is_billed_by_its_tokens(metrics, expected):
    plan, seen = predicted(
        "meta/llama-2-13b", {"prompt": "Hi", "max_tokens": 400}, output=["Hello"], metrics=metrics
    )

    assert usd("replicate", plan, seen) == expected
    assert Decimal("0.0002") <= hold("replicate", plan) < Decimal("0.00021")


def test_replicate_bills_the_model_that_ran_and_counts_its_files_where_metrics_do_not():
    body = {"version": f"black-forest-labs/flux-schnell:{'a' * 64}", "input": {}}
    plan, handle = submitted("replicate", "/v1/predictions", body)
    output = ["https://replicate.delivery/0.webp", "https://replicate.delivery/1.webp"]

    seen = polled(
        "replicate", handle, {"status": "succeeded", "model": "black-forest-labs/flux-dev", "output": output}
    )

    assert usd("replicate", plan, seen) == Decimal("0.05")


def test_replicate_bills_megapixels_in_and_out_within_the_hold():
    metrics = {"image_input_megapixel_count": 2, "image_output_megapixel_count": 1.5}
    inputs = {"input_images": ["https://example.test/a.png"]}

    plan, seen = predicted("black-forest-labs/flux-2-flex", inputs, metrics=metrics)

    assert usd("replicate", plan, seen) == Decimal("0.21") < hold("replicate", plan)


def test_fal_prices_an_image_by_its_quality_and_the_size_delivered():
    def cost(width, height):
        result = {"images": [{"url": "https://v3.fal.media/a.png", "width": width, "height": height}]}
        return usd("fal_ai", *fal_result("openai/gpt-image-2", {"quality": "high"}, result))

    assert (cost(1024, 1024), cost(1024, 768)) == (Decimal("0.211"), Decimal("0.145"))


def test_on_replicate_canceled_time_is_billed_and_only_an_aborted_prediction_never_ran():
    def ended(status):
        return predicted("stability-ai/stable-diffusion", {}, status=status, metrics={"predict_time": 4})

    assert usd("replicate", *ended("canceled")) == Decimal("0.004")
    assert ended("failed")[1].reading.usage == []
    assert [ended(status)[1].never_ran for status in ("aborted", "canceled")] == [True, False]


def test_a_failure_keeps_the_providers_code_and_not_its_words():
    _, seen = predicted("acme/video", {}, status="failed", error="Flagged: 'my private prompt' (E005)")

    assert seen.error == "E005"


@pytest.mark.skipif(not RECORDINGS, reason="TOLLBOOK_RECORDINGS is not set")
def test_replicates_recorded_replies_are_read():
    starting, succeeded = (RECORDINGS[f"replicate-prediction-{state}"] for state in ("starting", "succeeded"))
    plan = plan_for("replicate", request_for(starting["path"], starting["request"]))

    seen, reply = answered(plan.reader(starting["status"], {}), starting["body"])

    assert (seen.state, seen.reading.model, seen.reading.usage) == (
        State.RUNNING,
        "meta/llama-2-70b-chat",
        [],
    )
    url = f"{PUBLIC_URL}/v1/predictions/{seen.handle.id}"
    urls = {"get": url, "cancel": f"{url}/cancel", "stream": f"{url}/stream"}
    assert json.loads(reply) == json.loads(starting["body"]) | {"urls": urls}
    stream = Request("GET", urls["stream"].removeprefix(PUBLIC_URL))
    address, _ = jobs.address(ADAPTERS["replicate"], stream, seen.handle, wire.target("replicate"))
    assert address == json.loads(starting["body"])["urls"]["stream"]

    plan, handle = submitted(
        "replicate", "/v1/predictions", {"version": "a" * 64, "input": {"prompt": "robots"}}
    )
    seen = polled("replicate", handle, succeeded["body"])
    assert usd("replicate", plan, seen) == Decimal("0.002811363")


@pytest.mark.parametrize(
    ("status", "result", "completed", "state"),
    [
        (422, {"detail": [{"msg": "Too large"}]}, {}, State.FAILED),
        (500, {"detail": "Crashed"}, {}, State.FAILED),
        (200, {}, {"error": "Crashed"}, State.FAILED),
        (499, {"detail": "Cancelled"}, {}, State.CANCELED),
        (404, {"detail": "Gone"}, {}, State.EXPIRED),
        (503, {"detail": "Busy"}, {}, State.GARBLED),
        (403, {"detail": "Against the content policy"}, {}, State.FAILED),
        (429, {"detail": "Slow down"}, {}, State.RUNNING),
        (200, '{"images": [{"ur', {}, State.GARBLED),
    ],
)
def test_fals_result_decides_how_a_completed_request_ended(status, result, completed, state):
    assert fal_result("fal-ai/flux/dev", {}, result, status, **completed)[1].state is state


def test_units_that_fal_bills_for_a_failure_are_its_cost_unless_the_fault_was_its_own():
    assert usd("fal_ai", *fal_result("fal-ai/rife/exr", {}, {"detail": "No"}, 422, "4")) == Decimal("0.001")
    assert fal_result("fal-ai/rife/exr", {}, {"detail": "No"}, 500, "4")[1].reading.usage == []


@pytest.mark.parametrize(
    ("model", "path"),
    [("fal-ai/flux/dev/redux", "/fal-ai/flux"), ("workflows/acme/poster/v2", "/workflows/acme/poster")],
)
def test_fal_is_polled_at_the_app_without_its_subpath(model, path):
    _, handle = submitted("fal_ai", f"/{model}", {})

    assert jobs.poll(ADAPTERS["fal_ai"], handle).request.path == f"{path}/requests/job-1/status"


@pytest.mark.parametrize(
    ("base_url", "named", "followed"),
    [
        ("", "https://api.eu2.bfl.ai/v1/get_result?id=job-1&region=2", True),
        ("https://api.eu.bfl.ai", "https://api.eu2.bfl.ai/v1/get_result?id=job-1", True),
        ("https://proxy.test/bfl", "https://proxy.test/bfl/cluster-2/get_result?id=job-1", True),
        ("https://proxy.test/bfl", "https://api.eu2.bfl.ai/v1/get_result?id=job-1", False),
        ("https://proxy.test", "https://proxy.test.elsewhere.test/", False),
        ("", "http://api.eu2.bfl.ai/v1/get_result", False),
        ("", "https://notbfl.ai/v1/get_result", False),
        ("", "https://api.bfl.ai.elsewhere.test/", False),
        ("", "https://api.bfl.ai@elsewhere.test/", False),
        ("", "https://elsewhere.test#.bfl.ai/", False),
    ],
)
def test_a_polling_url_is_followed_only_to_the_providers_own_hosts(base_url, named, followed):
    adapter = ADAPTERS["black_forest_labs"]
    _, handle = submitted(adapter.name, reply={"id": "job-1", "polling_url": named})

    url, _ = jobs.address(
        adapter, jobs.poll(adapter, handle).request, handle, wire.target(adapter.name, base_url=base_url)
    )

    assert url == (named if followed else f"{base_url or adapter.base_url}/v1/get_result?id=job-1")


@pytest.mark.parametrize(
    ("at_submit", "at_end", "expected"), [(4, 6.5, "0.065"), (4.5, None, "0.045"), (None, None, "0.025")]
)
def test_black_forest_labs_costs_what_it_last_reported_or_else_the_listed_price(at_submit, at_end, expected):
    provider = "black_forest_labs"
    plan, handle = submitted(provider, "/v1/flux-dev", reply={"id": "job-1", "cost": at_submit})

    seen = polled(
        provider, handle, {"status": "Ready", "cost": at_end, "result": {"sample": "https://x.bfl.ai/a"}}
    )

    assert usd(provider, plan, seen) == Decimal(expected)


def test_a_runway_task_that_is_not_refunded_costs_what_runway_reports():
    plan, handle = submitted("runwayml")

    seen = polled(
        "runwayml", handle, {"status": "FAILED", "failureCode": "SAFETY.INPUT.TEXT", "cost": {"credits": 60}}
    )

    assert (seen.state, seen.error, usd("runwayml", plan, seen)) == (
        State.FAILED,
        "SAFETY.INPUT.TEXT",
        Decimal("0.60"),
    )


def test_assemblyai_bills_each_channel_and_each_addon():
    options = {"multichannel": True, "entity_detection": True, "sentiment_analysis": False}
    options["speech_understanding"] = {"request": {"translation": {"target_languages": ["de"]}}}
    plan, handle = submitted("assemblyai", body={"audio_url": "https://example.test/a.mp3", **options})
    done = {
        "status": "completed",
        "speech_model_used": "universal-2",
        "audio_duration": 3600,
        "audio_channels": 2,
    }

    assert round(usd("assemblyai", plan, polled("assemblyai", handle, done)), 2) == Decimal("0.44")
    unmeasured = polled("assemblyai", handle, done | {"audio_duration": None})
    assert usd("assemblyai", plan, unmeasured) is Unpriced.UNIT_MISSING


@pytest.mark.parametrize(
    ("path", "fields", "expected"),
    [
        ("stable-image/generate/ultra", (), "0.08"),
        ("stable-image/generate/sd3", (), "0.065"),
        ("stable-image/generate/sd3", (("model", "sd3.5-medium"),), "0.035"),
        ("stable-image/edit/inpaint", (), "0.05"),
        ("stable-image/upscale/conservative", (), "0.40"),
    ],
)
def test_stabilitys_synchronous_routes_have_flat_prices(path, fields, expected):
    plan = plan_for("stability", request_for(f"/v2beta/{path}", wire.form(*fields)))

    seen, reply = answered(plan.reader(200, {"content-type": "image/png"}), b"\x89PNG")

    assert (plan.job, reply) == (None, b"\x89PNG")
    assert usd("stability", plan, seen) == hold("stability", plan) == Decimal(expected)


def test_an_id_is_found_wherever_a_body_can_hold_one():
    upload = "https://API.replicate.com:443/v1/%66iles/f1/download"
    runway = {"model": "gen4.5", "references": [{"uri": "runway://upload/1"}], "draftTaskId": "t1"}
    audio = "https://CDN.assemblyai.com./upload/1?again"

    assert refs("replicate", "/v1/models/a/b/predictions", {"input": {"a": [{"b": upload}]}}) == [
        Ref("file", "f1")
    ]
    assert refs("runwayml", "/v1/text_to_video", runway) == [
        Ref("upload", "runway://upload/1"),
        Ref("task", "t1"),
    ]
    assert refs("assemblyai", "/v2/transcript", {"audio_url": audio}) == [Ref("upload", audio)]
    assert refs("assemblyai", "/v2/transcript", {"audio_url": "https://example.test/upload/1"}) == []
    assert refs("black_forest_labs", "/v1/flux-pro-finetuned", {"finetune_id": "f1"}) == [
        Ref("finetune", "f1")
    ]
    assert refs("dataforseo", "/v3/serp/screenshot", [{"task_id": "t1"}]) == [Ref("task", "t1")]


@pytest.mark.parametrize(
    ("provider", "method", "path", "body"),
    [
        ("soniox", "POST", "/v1/transcriptions", '{"model": "m", "file_id": "theirs", "file_id": null}'),
        ("soniox", "POST", "/v1/transcriptions", '{"model": "m", "FILE_ID": "theirs"}'),
        ("replicate", "POST", "/v1/predictions", '{"version": "a/b", "input": {"a": 1, "a": 2}}'),
        ("replicate", "POST", "/v1/predictions", '{"input": {}}'),
        ("fal_ai", "POST", "/fal-ai/flux/dev", "[" * 5000),
        ("fal_ai", "POST", "/fal-ai/flux/requests/theirs/cancel", "{}"),
        ("black_forest_labs", "GET", "/v1/get_result?id=mine&id=theirs", ""),
        ("stability", "POST", "/v2beta/stable-image/generate/sd3", wire.form(("model", "fast"))),
        ("dataforseo", "GET", "/v3/serp/google/organic/tasks_ready/locations", ""),
        ("dataforseo", "GET", "/v3/serp/google/organic/task_get/0a1-theirs/mine", ""),
        ("dataforseo", "POST", "/v3/serp/google/organic/task_post", "[]"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "form",
)
def test_a_request_that_could_mean_two_things_is_refused(provider, method, path, body):
    with pytest.raises(BadRequest):
        plan_for(provider, request_for(path, body, method))
