"""Providers of media through the gateway: who may reach what, and what each way out costs."""

from decimal import Decimal

import pytest

from billing.jobs import control, poller
from tests.support import wire
from tests.support.books import TenantFactory, account_of, key_for, problems, rows_of
from tests.support.media import FAST_POLLS, SAMPLES, ask, submit

pytestmark = pytest.mark.usefixtures("media_credits")

ACCOUNT_WIDE = {
    "replicate": [
        "GET /v1/account",
        "GET /v1/webhooks/default/secret",
        "GET /v1/trainings",
        "GET /v1/deployments",
    ],
    "stability": ["GET /v1/user/balance", "GET /v1/user/account"],
    "fal_ai": ["GET /v1/account/billing", "GET /v1/models/billing-events"],
    "black_forest_labs": ["GET /v1/credits", "GET /v1/my_finetunes", "POST /v1/delete_finetune"],
    "runwayml": ["GET /v1/organization", "POST /v1/organization/usage", "GET /v1/avatars", "POST /v1/voices"],
    "soniox": ["POST /v1/auth/temporary-api-key", "GET /v1/usage-logs", "GET /v1/files/count"],
    "dataforseo": [
        "GET /v3/serp/google/organic/tasks_ready",
        "POST /v3/serp/id_list",
        "GET /v3/appendix/user_data",
    ],
}
LISTS = {"replicate": "/v1/predictions", "assemblyai": "/v2/transcript", "soniox": "/v1/transcriptions"}
LIVE = "/v3/serp/google/organic/live/advanced"


@pytest.fixture
def outsider(database):
    return key_for(TenantFactory(credits=1000))


def test_a_job_that_nobody_comes_back_for_is_settled_by_the_poller(server, upstream, tenant, key):
    for provider in SAMPLES:
        upstream(provider, poll=FAST_POLLS).garbled_polls = 1
        submit(server, key, provider)
    assert account_of(tenant).held > 0

    poller.tick(control.Run())

    settled = {
        row.provider: (row.credits, row.attempts) for row in rows_of(tenant) if row.kind == "settlement"
    }
    assert settled == {provider: (sample.credits, 3) for provider, sample in SAMPLES.items()}
    assert (account_of(tenant).held, problems(tenant)) == (0, [])


def test_a_failed_job_is_free(server, upstream, tenant, key):
    before = account_of(tenant).balance
    for provider in SAMPLES:
        upstream(provider, poll=FAST_POLLS).ending = "failed"
        submit(server, key, provider)

    poller.tick(control.Run())

    assert [row.status for row in rows_of(tenant) if row.kind == "settlement"] == ["failed"] * len(SAMPLES)
    assert (account_of(tenant).balance, account_of(tenant).held) == (before, 0)


def test_a_tenant_cannot_read_list_cancel_or_delete_anothers_job(server, upstream, key, outsider):
    for provider, sample in SAMPLES.items():
        simulator = upstream(provider)
        job_id, own_id = submit(server, key, provider), submit(server, outsider, provider)

        for method, path in (("GET", sample.poll_path), *sample.other_routes):
            assert ask(server, outsider, provider, method, path.format(id=job_id)).status_code == 404
        assert len(simulator.received) == 2
        if provider in LISTS:
            listed = ask(server, outsider, provider, "GET", LISTS[provider]).text
            assert (own_id in listed, job_id in listed, simulator.url in listed) == (True, False, False)
        assert ask(server, key, provider, "GET", sample.poll_path.format(id=job_id)).is_success


def test_a_tenant_cannot_use_anothers_upload(server, upstream, key, outsider):
    uploads = {
        "replicate": ("/v1/files", lambda made: {"input": {"image": made["urls"]["get"]}}),
        "runwayml": ("/v1/uploads", lambda made: {"promptImage": made["runwayUri"]}),
        "assemblyai": ("/v2/upload", lambda made: {"audio_url": made["upload_url"]}),
        "soniox": ("/v1/files", lambda made: {"file_id": made["id"]}),
    }
    for provider, (path, using) in uploads.items():
        simulator, sample = upstream(provider), SAMPLES[provider]
        made = ask(server, key, provider, "POST", path, content=b"{}").json()
        body = sample.body | using(made)

        assert ask(server, outsider, provider, "POST", sample.path, json=body).status_code == 404
        if path == "/v1/files":
            assert made["id"] not in ask(server, outsider, provider, "GET", path).text
            for method in ("GET", "DELETE"):
                assert ask(server, outsider, provider, method, f"{path}/{made['id']}").status_code == 404
        assert (len(simulator.files), simulator.jobs) == (1, {})
        submit(server, key, provider, body)


def test_a_recording_may_be_larger_than_any_other_request(server, upstream, key, settings):
    settings.MAX_REQUEST_BYTES, recording = 1000, b"sound" * 100_000
    simulator = upstream("assemblyai")

    assert ask(server, key, "assemblyai", "POST", "/v2/upload", content=recording).is_success
    assert simulator.received[0].body == recording


def test_routes_about_the_whole_account_are_refused(server, upstream, key):
    for provider, routes in ACCOUNT_WIDE.items():
        simulator = upstream(provider)
        for route in routes:
            assert ask(server, key, provider, *route.split(), json=[{}]).status_code == 404, route
        assert not simulator.received


def test_deleting_a_job_does_not_dodge_its_charge(server, upstream, tenant, key):
    for provider in ("assemblyai", "soniox"):
        simulator, sample = upstream(provider), SAMPLES[provider]
        path = sample.poll_path.format(id=submit(server, key, provider))

        assert ask(server, key, provider, "DELETE", path).status_code == 409
        assert ask(server, key, provider, "DELETE", path).is_success  # our second read finds it ended

        assert (simulator.jobs, rows_of(tenant)[-1].credits) == ({}, sample.credits)


def test_a_runway_task_that_is_deleted_while_it_runs_pays_its_estimate(server, upstream, tenant, key):
    simulator = upstream("runwayml", poll=FAST_POLLS)
    task_id = submit(server, key, "runwayml")

    assert ask(server, key, "runwayml", "DELETE", f"/v1/tasks/{task_id}").status_code == 204
    poller.tick(control.Run())

    row = rows_of(tenant)[-1]
    assert (row.status, row.basis, row.credits) == ("canceled", "floor", simulator.bill[0].usd * 100)


def test_a_canceled_prediction_pays_the_floor_unless_it_never_started(server, upstream, tenant, key):
    simulator = upstream("replicate", poll=FAST_POLLS)
    ask(server, key, "replicate", "POST", f"/v1/predictions/{submit(server, key, 'replicate')}/cancel")
    simulator.ending = "aborted"
    submit(server, key, "replicate")

    poller.tick(control.Run())

    settled = [(row.status, row.basis, row.credits) for row in rows_of(tenant) if row.kind == "settlement"]
    assert settled == [("canceled", "floor", 5), ("canceled", "zero", 0)]


def test_a_synchronous_image_is_one_call_and_a_moderated_one_is_free(server, upstream, tenant, key):
    simulator = upstream("stability")
    options = {"files": {"none": b""}, "data": {"prompt": "a bridge", "model": "sd3.5-medium"}}

    made = ask(server, key, "stability", "POST", "/v2beta/stable-image/generate/sd3", **options)
    simulator.ending = "failed"
    moderated = ask(server, key, "stability", "POST", "/v2beta/stable-image/generate/sd3", **options)

    assert (made.content[:4], made.headers["finish-reason"], made.headers["x-tollbook-credits"]) == (
        b"\x89PNG",
        "SUCCESS",
        "3.5",
    )
    assert (moderated.status_code, moderated.json()["name"]) == (403, "content_moderation")
    assert [(row.kind, row.status, row.credits) for row in rows_of(tenant)] == [
        ("call", "succeeded", simulator.bill[0].usd * 100),
        ("call", "provider_error", 0),
    ]


def test_dataforseos_errors_inside_a_200_cost_what_they_report(server, upstream, tenant, key):
    simulator = upstream("dataforseo")

    for tasks in ([{"keyword": "toll"}, {}], [{}], [{"keyword": "unlucky"}]):
        assert ask(server, key, "dataforseo", "POST", LIVE, json=tasks).status_code == 200
    simulator.reply_next('{"status_code": 200')
    ask(server, key, "dataforseo", "POST", LIVE, json=[{"keyword": "toll"}])

    rows = rows_of(tenant)
    assert [(row.status, row.credits) for row in rows] == [
        ("succeeded", Decimal("0.2")),
        ("provider_error", 0),
        ("provider_error", Decimal("0.2")),
        ("unresolved", Decimal("0.3")),
    ]
    assert "1 of 2 tasks failed" in rows[0].detail


def test_our_own_balance_at_dataforseo_is_not_shown_even_inside_a_200(server, upstream, tenant, key):
    broke = {"status_code": 40210, "status_message": "Insufficient funds. Balance: 0.07", "cost": 0}
    upstream("dataforseo").reply_next(wire.encode(broke))

    reply = ask(server, key, "dataforseo", "POST", LIVE, json=[{"keyword": "toll"}])

    assert (reply.status_code, "0.07" in reply.text, rows_of(tenant)[0].credits) == (503, False, 0)


def test_a_posted_task_is_read_only_by_its_owner(server, upstream, key, outsider):
    upstream("dataforseo")
    posted = ask(
        server, key, "dataforseo", "POST", "/v3/serp/google/organic/task_post", json=[{"keyword": "toll"}]
    )
    path = f"/v3/serp/google/organic/task_get/regular/{posted.json()['tasks'][0]['id']}"

    assert [ask(server, caller, "dataforseo", "GET", path).status_code for caller in (outsider, key)] == [
        404,
        200,
    ]
