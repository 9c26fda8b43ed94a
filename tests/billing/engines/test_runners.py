"""Runners: their keys, their protocol and the `tollbook runner` command."""

import asyncio
import json
import shlex
import sys
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.db.models import F

from billing.engines import claims, sweeps
from billing.models import OwnedId, Task, TaskAttempt
from billing.reports import rollups
from tests.billing.engines.conftest import HELLO, MODEL, ONE_CALL, Customer, claim, lapse
from tests.support.api import Api, ok, refused
from tollbook.runner import Runner

REPLY = {
    "model": "llama",
    "choices": [],
    "usage": {"prompt_tokens": 1000, "completion_tokens": 500},
    "p": 0.25,
}
ECHO = """
import json, os, sys
seen = {name: value for name, value in os.environ.items() if name.startswith(("TOLLBOOK_TASK", "TOLLBOOK_RUNNER"))}
print(json.dumps({"request": json.load(sys.stdin), "seen": seen}))
"""


class Desktop(Api):
    def __init__(self, api, tenants=("*",), engines=("mini",)):
        made = ok(api.post("/runners", {"name": "desktop", "tenants": tenants, "engines": engines}), 201)
        self.id, self.secret = made["id"], made["secret"]

    def claim(self):
        return ok(self.post("/runner/claim"))["task"]

    def say(self, what, work, **body):
        return self.post(f"/runner/tasks/{work['id']}/{what}", {"lease_token": work["lease_token"], **body})

    def run(self, server, *command):
        asyncio.run(Runner(server.url, self.secret, command, once=True).run(2))


@pytest.fixture
def desktop(api, engine):
    engine(runner_wait_seconds=3600, attempts=1)
    return Desktop(api)


def test_a_runners_work_is_booked_at_zero_with_its_usage_and_what_it_saved(api, desktop, provider, acme):
    id = acme.enqueue()
    assert (claim(), acme.read(id)["waiting_for"]["code"]) == ([], "runner")

    work = desktop.claim()
    assert (work["input"], acme.held) == (HELLO | {"model": MODEL, "max_completion_tokens": 1000}, 0)
    leased_until = Task.objects.get().due_at
    desktop.say("heartbeat", work)
    assert Task.objects.get().due_at > leased_until
    assert desktop.say("complete", work, output=REPLY).status_code == 204

    task, (row,) = acme.read(id), acme.rows
    assert (task["state"], task["output"], task["venue"]) == ("succeeded", REPLY, "runner")
    assert (row.cost_usd, row.credits, row.venue, row.model, row.output_tokens) == (
        0,
        0,
        "runner",
        "llama",
        500,
    )
    for _ in ("from the ledger", "from the rollups"):
        (group,) = ok(api.get("/usage?by=venue"))["results"]
        assert (group["venue"], group["cost_usd"], group["runner_saved_usd"]) == ("runner", "0", "0.00045")
        rollups.catch_up(acme.tenant.pk)
    for path in ("usage?by=venue", "ledger"):
        assert b"saved_usd" not in acme.api.get(acme.path.replace("tasks", path)).content
    assert not provider.received and ok(api.get(f"/runners/{desktop.id}"))["seen_at"]


def test_a_runner_sees_only_the_tenants_and_engines_on_its_key(api, engine, desktop, acme):
    engine(name="secret", runner_wait_seconds=3600)
    other = Customer(api)
    hidden, _, mine = other.enqueue(), acme.enqueue(engine="secret"), acme.enqueue()
    narrow = Desktop(api, [acme.tenant.slug])

    assert (narrow.claim()["id"], narrow.claim()) == (mine, None)

    work = desktop.claim()
    assert work["id"] == hidden
    refused(narrow.say("complete", work, output=REPLY), 409)
    refused(narrow.get(f"{acme.path}/{mine}"), 404)
    refused(narrow.get("/runners"), 403)
    for key in (api, acme.api, api.as_key(None, scopes=["runner"])):
        refused(key.post("/runner/claim"), 403)
    assert ok(api.patch(f"/runners/{narrow.id}", {"engines": ["secret"]}))["tenants"] == [acme.tenant.slug]
    assert narrow.claim()["engine"] == "secret"
    api.delete(f"/runners/{narrow.id}")
    refused(narrow.post("/runner/claim"), 401)
    for tenants, words in [([], "at least one"), (["nobody"], "no tenant nobody")]:
        assert words in refused(
            api.post("/runners", {"name": "a", "tenants": tenants, "engines": ["mini"]}), 400
        )


def test_a_tenant_that_may_not_call_does_not_block_a_runner(api, desktop):
    broke, paying = Customer(api, credits=0), Customer(api, credits="0.001")
    waiting, id = [broke.enqueue() for _ in range(2)], paying.enqueue()

    assert desktop.claim()["id"] == id
    assert broke.read(waiting[0])["waiting_for"]["code"] == "insufficient_credits"


def test_a_stale_or_repeated_completion_changes_nothing(desktop, acme):
    acme.enqueue(), acme.enqueue()
    done, stale = desktop.claim(), desktop.claim()
    desktop.say("complete", done, output=REPLY)
    lapse()
    before = acme.rows, acme.read(done["id"]), acme.read(stale["id"])

    for work in (done, stale, stale | {"lease_token": "made-up"}):
        refused(desktop.say("complete", work, output=REPLY | {"model": "late"}), 409)
        refused(desktop.say("heartbeat", work), 409)
        refused(desktop.say("give-back", work), 409)

    assert (acme.rows, acme.read(done["id"]), acme.read(stale["id"])) == before


def test_a_runner_cannot_name_a_cost_or_make_an_id_the_tenants(desktop, acme):
    acme.enqueue({"input": "Hello"})
    output = {"id": "resp_of_another", "status": "completed", "usage": {"input_tokens": 5, "cost": 9}}

    assert desktop.say("complete", desktop.claim(), output=output).status_code == 204

    assert (acme.rows[0].credits, OwnedId.objects.count()) == (0, 0)


def test_the_cloud_takes_over_however_a_runner_fails(desktop, acme, work):
    ids = [acme.enqueue() for _ in range(5)]
    vanishes, gives_up, errs, dawdles = (desktop.claim() for _ in range(4))

    desktop.say("give-back", gives_up)
    refused(desktop.say("complete", errs, output={"error": {"code": "no_memory"}}), 400)
    TaskAttempt.objects.filter(task=dawdles["id"]).update(started_at=F("started_at") - timedelta(minutes=2))
    refused(desktop.say("heartbeat", dawdles), 409)
    lapse()
    Task.objects.update(created_at=F("created_at") - timedelta(hours=1))
    sweeps.move_on()
    assert desktop.claim() is None
    work()

    assert {(task["state"], task["venue"], task["credits"]) for task in map(acme.ended, ids)} == {
        ("succeeded", "cloud", str(ONE_CALL))
    }
    assert [one["error"] for one in acme.read(vanishes["id"])["history"]] == ["lease_lapsed", ""]
    assert [(row.cost_usd, row.credits) for row in acme.rows if row.venue == "runner"] == [(0, 0)] * 4


def test_a_canceled_call_is_taken_from_its_runner(desktop, acme):
    id = acme.enqueue()
    work = desktop.claim()
    ok(acme.cancel(id))

    refused(desktop.say("heartbeat", work), 409)

    assert acme.read(id)["state"] == "canceled"


def test_the_command_needs_only_a_url_and_a_key(desktop, acme, server, installation):
    id = acme.enqueue({"messages": [{"role": "user", "content": "$(touch x) é" * 20_000}]})
    command = shlex.join([sys.executable, "-c", ECHO])

    ran = installation.run(
        "runner", "--url", server.url, "--command", command, "--once", TOLLBOOK_RUNNER_KEY=desktop.secret
    )

    assert ran.returncode == 0, ran.stderr
    task = acme.read(id)
    assert task["output"]["request"]["messages"] == task["input"]["messages"]
    assert task["output"]["seen"]["TOLLBOOK_TASK_ID"] == id and desktop.secret not in json.dumps(task)
    assert not installation.folder.exists()


def test_the_runner_keeps_its_lease_alive_and_ends_a_command_whose_call_is_gone(
    desktop, acme, server, monkeypatch
):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.2)
    id = acme.enqueue()
    Task.objects.update(cancel_requested=True)

    desktop.run(server, "sleep", "600")

    assert acme.read(id)["state"] == "canceled"


def test_a_command_that_brings_no_reply_gives_its_call_back(api, desktop, acme, server):
    for command, words in [
        (["false"], "status 1"),
        (["echo", "Hello"], "no JSON object"),
        (["sleep", "600"], "0.5 s"),
    ]:
        ok(api.patch("/engines/mini", {"timeout_seconds": 0.5 if "sleep" in command else 60}))
        id = acme.enqueue()

        desktop.run(server, *command)

        assert words in acme.read(id)["waiting_for"]["message"]
    assert len(claim()) == 3


def test_a_runner_that_is_set_up_wrongly_says_how(desktop, acme, server):
    good = {"url": server.url, "key": desktop.secret, "command": "cat", "once": True}
    for wrong, words in [
        ({"key": "tb_nothing"}, "unknown or revoked"),
        ({"key": acme.api.secret}, "lacks the scope runner"),
        ({"key": ""}, "TOLLBOOK_RUNNER_KEY"),
        ({"url": "tollbook.example.com"}, "not an address"),
        ({"url": f"{server.url}/wrong"}, "not as Tollbook does"),
        ({"command": "no-such-program"}, "no program"),
    ]:
        with pytest.raises(CommandError, match=words):
            call_command("runner", **good | wrong)
