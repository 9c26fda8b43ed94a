"""Jobs on the command line and over REST."""

import io
import json
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command

from billing.models import AuditEvent
from tests.billing.jobs.conftest import polls_of
from tests.support.api import ok, refused


def jobs(*arguments):
    call_command("jobs", *arguments, stdout=(out := io.StringIO()))
    return out.getvalue()


def test_the_command_lists_jobs_and_shows_one_with_its_polls(provider, acme, outsider, clock):
    assert "No jobs" in jobs()
    response = acme.background()
    provider.reply_next("\x1b[2J", 500)
    clock.drain()
    outsider.background()

    _, newest, oldest = jobs().splitlines()
    assert newest.split()[:5] == [
        outsider.job.req_id,
        outsider.tenant.slug,
        "openai",
        "gpt-4o-mini",
        "pending",
    ]
    assert oldest.split()[4:] == ["succeeded", "3", oldest.split()[6], "0.045", "-"]
    assert "There are more" in jobs("--limit", "1")
    (listed,) = json.loads(jobs("--json", "--tenant", acme.tenant.slug))["results"]
    assert (listed["job_id"], listed["credits"]) == (response.id, "0.045")
    assert "HTTP 500: \\x1b[2J" in jobs("show", response.id)
    polls = json.loads(jobs("show", acme.job.req_id, "--json"))["polls"]
    assert [poll["state"] for poll in polls] == ["garbled", "running", "succeeded"]


def test_poll_now_makes_a_paused_job_due_and_is_audited(provider, acme, clock):
    acme.background()
    provider.reply_next("Slow down", 429)
    clock.next_poll()

    jobs("poll", acme.job.req_id)
    clock.tick()

    assert (len(polls_of(provider)), AuditEvent.objects.get(action="job.poll_now").subject) == (
        2,
        acme.job.req_id,
    )
    clock.drain()
    for arguments, why in [
        (("poll", acme.job.req_id), "has ended"),
        (("show", "x"), "no job"),
        (("show",), "ID"),
    ]:
        with pytest.raises(CommandError, match=why):
            jobs(*arguments)


def test_a_tenant_reads_only_its_own_jobs_and_only_the_operator_polls(provider, api, acme, outsider, clock):
    acme.background(), outsider.background()
    mine, theirs, home = acme.job.req_id, outsider.job.req_id, f"/tenants/{acme.tenant.slug}/jobs"
    tenant = api.as_key(acme.tenant)

    assert [job["req_id"] for job in api.all("/jobs?limit=1&state=pending")] == [theirs, mine]
    assert [job["req_id"] for job in tenant.all(home)] == [mine]
    assert api.all(f"/jobs?tenant={acme.tenant.slug}") == tenant.all(home)
    refused(tenant.get(f"{home}/{theirs}"), 404)
    refused(tenant.get("/jobs"), 403)
    refused(tenant.post(f"/jobs/{mine}/poll"), 403)

    ok(api.post(f"/jobs/{mine}/poll"), 202)
    clock.tick()
    shown = ok(tenant.get(f"{home}/{mine}"))
    assert shown == ok(api.get(f"/jobs/{mine}")) == json.loads(jobs("show", mine, "--json"))
    assert [(poll["attempt"], poll["provider_state"]) for poll in shown["polls"]] == [(1, "queued")]


def test_the_status_counts_jobs_and_their_lag_unless_jobs_are_off(
    provider, api, acme, outsider, clock, settings
):
    acme.background()
    clock.drain()
    outsider.background()
    clock.now = outsider.job.due_at + timedelta(seconds=7)

    block = ok(api.get("/status"))["jobs"]
    assert (block["pending"], block["due"], block["poll_lag_seconds"]) == (1, 1, 7)
    assert block["ended_last_day"] == {
        "succeeded": 1,
        "failed": 0,
        "canceled": 0,
        "expired": 0,
        "abandoned": 0,
    }
    host = provider.url.removeprefix("http://")
    assert ok(api.get("/capabilities"))["jobs"] == {"enabled": True, "poller": True, "dials_out": [host]}

    settings.JOBS_ENABLED = False
    assert "jobs" not in ok(api.get("/status"))
    assert ok(api.get("/capabilities"))["jobs"] == {"enabled": False, "poller": False, "dials_out": []}
    assert "turned off" in refused(api.post(f"/jobs/{outsider.job.req_id}/poll"), 403)
