"""Real replies, booked through the gateway. They share one server, because starting it is the slow part."""

from decimal import Decimal

import pytest

from billing.models import OwnedId
from providers.adapters import ADAPTERS
from tests.support.books import TenantFactory, account_of, key_for, problems, rows_of
from tests.support.recordings import RECORDINGS
from tests.support.wire import SYNCHRONOUS, counts, recorded_request

pytestmark = pytest.mark.skipif(not RECORDINGS, reason="TOLLBOOK_RECORDINGS is not set")


def differences(recording, reply, rows):
    """What was booked, and what should have been."""
    expected = recording["expected"]
    if expected["outcome"] == "free":
        return (reply.status_code, reply.text, rows), (200, recording["body"], [])
    [row] = rows
    found, wanted = (
        {"reply": (reply.status_code, reply.text)},
        {"reply": (recording["status"], recording["body"])},
    )
    if expected["usage"]:
        found["usage"], wanted["usage"] = counts(row), expected["usage"]
    if expected["usd"] is not None:
        found["usd"], wanted["usd"] = (
            row.cost_usd,
            pytest.approx(Decimal(expected["usd"]), abs=Decimal("1e-12")),
        )
    if expected["outcome"] == "provider_error":
        found["status"], wanted["status"] = row.status, "provider_error"
        found["free"], wanted["free"] = row.basis == "zero", recording["status"] != 200
    if expected["outcome"] == "no_usage":
        found["basis"], wanted["basis"] = (row.status, row.basis), ("succeeded", "floor")
    if expected["outcome"] == "usage" and not expected["usage"]:
        found["noted"], wanted["noted"] = "disagreed" in row.detail and row.credits > 0, True
    return found, wanted


def test_every_recording_is_booked_at_its_expected_usage_and_dollars(server, upstream):
    tenant = TenantFactory(operator_exempt=True)  # some of the models are too old to have a price
    key, found, wanted = key_for(tenant), {}, {}
    simulators = {name: upstream(name) for name in {r["provider"] for r in SYNCHRONOUS.values()}}

    for name, recording in SYNCHRONOUS.items():
        provider, booked = recording["provider"], len(rows_of(tenant))
        simulators[provider].reply_next(recording["body"], recording["status"], recording["content_type"])
        body, kind = recorded_request(recording)
        headers = {"authorization": f"Bearer {key}", "content-type": kind}

        reply = server.http.post(f"/p/{provider}{recording['path']}", content=body, headers=headers)

        found[name], wanted[name] = differences(recording, reply, rows_of(tenant)[booked:])
    assert found == wanted
    assert (account_of(tenant).held, problems(tenant)) == (0, [])
    assert OwnedId.objects.filter(kind="response").exists()


def test_a_recorded_route_that_we_do_not_serve_is_refused(server, upstream, tenant, key):
    unserved = [
        recording
        for recording in RECORDINGS.values()
        if recording["provider"] in ("gemini", "xai")
        and not ADAPTERS[recording["provider"]].match(
            recording["method"], recording["path"].partition("?")[0]
        )
    ]
    simulators = [upstream("gemini"), upstream("xai")]

    statuses = {
        server.http.request(
            r["method"], f"/p/{r['provider']}{r['path']}", headers={"authorization": f"Bearer {key}"}
        ).status_code
        for r in unserved
    }

    assert statuses == {404}
    assert not any(simulator.received for simulator in simulators)
    assert rows_of(tenant) == []
