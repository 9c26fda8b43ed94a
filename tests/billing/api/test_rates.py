from tests.support.api import ok, refused
from tests.support.books import reserve, settle


def test_rates_keep_their_history_and_only_one_still_to_come_can_be_canceled(api, acme):
    old, new = (ok(api.post("/rates", {"credits_per_usd": n, "tenant": "acme"}), 201) for n in (120, "130.5"))
    later = ok(api.post("/rates", {"credits_per_usd": 9, "tenant": "acme", "effective_at": "2999-01-01"}))

    assert [rate["state"] for rate in api.all("/rates?limit=1")] == ["scheduled", "in_force", "superseded"]
    assert reserve(acme, "0.1").credits_per_usd == 130.5
    assert "still to come" in refused(api.delete(f"/rates/{new['id']}"), 409)
    refused(api.patch(f"/rates/{old['id']}", {"credits_per_usd": 1}), 405)
    assert api.delete(f"/rates/{later['id']}").status_code == 204
    assert [event["action"] for event in api.all("/audit-log?action=rate&tenant=acme")] == [
        "rate.cancel",
        *["rate.create"] * 3,
    ]


def test_a_bad_rate_is_refused(api):
    for fault, cause in [
        ({"credits_per_usd": 0}, "other than 0"),
        ({"tenant": "nobody"}, "no such tenant"),
        ({"provider": "opneai"}, "no such provider"),
        ({"effective_at": "2020-01-01T00:00:00Z"}, "backdated"),
    ]:
        assert cause in refused(api.post("/rates", {"credits_per_usd": 5, **fault}), 400)
    assert api.all("/rates") == []


def test_a_rehearsal_replays_the_charges_and_saves_nothing(api, acme):
    settle(reserve(acme, "0.1"), "0.1")

    (replay,) = ok(api.post("/rates/rehearsal", {"credits_per_usd": 150}))["tenants"]

    assert (replay["tenant"], replay["old_credits"], replay["new_credits"]) == ("acme", "10", "15")
    assert api.all("/rates") == api.all("/audit-log") == []
