import pytest
from standardwebhooks import Webhook

from billing.models import AuditEvent, Delivery
from billing.services import alerts
from tests.billing.alerts.conftest import send, spend, subscribe, try_out
from tests.support.api import ok, refused
from tests.support.books import TenantFactory


@pytest.mark.parametrize("owner", ["/tenants/acme", ""], ids=["tenant", "operator"])
def test_a_webhook_from_first_to_last(api, acme, endpoint, owner):
    url = f"{endpoint.url}/hush"
    made = ok(api.post(f"{owner}/subscriptions", {"channel": "webhook", "address": url}), 201)
    path, secret = f"{owner}/subscriptions/{made['id']}", made.pop("secret")
    assert api.all(f"{owner}/subscriptions") == [ok(api.get(path))] == [made]

    endpoint.status = 500
    delivery = f"{path}/deliveries/{ok(api.post(f'{path}/test'), 201)['id']}"
    send()
    assert ok(api.get(path))["last_error"] == "The endpoint answered 500."
    assert ok(api.get("/status"))["alerts"]["failing_subscriptions"] == 1
    endpoint.status = 200
    assert ok(api.post(f"{path}/replay")) == {"deliveries": 1}
    send()
    assert ok(api.post(f"{delivery}/replay"))["state"] == "pending"
    send()

    [logged] = api.all(f"{path}/deliveries?state=delivered")
    assert [attempt["http_status"] for attempt in logged["attempts"]] == [500, 200, 200]
    headers, body = endpoint.received[-1]
    sent = {"id": headers["webhook-id"], **Webhook(secret).verify(body, headers)}
    assert [sent] == [logged["alert"]] == api.all(f"{owner}/alerts?type=test")
    assert ok(api.post(f"{path}/rotate-secret"))["secret"] != secret
    assert ok(api.get("/capabilities"))["alerts"]["dials_out"] == [f"127.0.0.1:{endpoint.server_port}"]

    assert ok(api.patch(path, {"enabled": False}))["state"] == "off"
    assert "Turn it on" in refused(api.post(f"{path}/test"), 409)
    assert api.delete(path).status_code == 204
    refused(api.get(delivery), 404)
    assert not Delivery.objects.exists()
    audited = str(list(AuditEvent.objects.values()))
    assert "subscription.delete" in audited and "hush" not in audited and "whsec" not in audited


def test_the_low_balance_is_set_and_fires(api, acme):
    assert ok(api.get("/tenants/acme/alert-settings")) == {"low_balance": "0"}
    assert ok(api.patch("/tenants/acme/alert-settings", {"low_balance": "99.5"})) == {"low_balance": "99.5"}
    assert "negative" in refused(api.patch("/tenants/acme/alert-settings", {"low_balance": -1}), 400)
    spend(acme, "0.01")
    assert [alert["type"] for alert in api.all("/tenants/acme/alerts")] == ["balance.low"]
    assert api.all("/alerts") == []


def test_only_the_operator_manages_alerts_and_each_owners_are_apart(api, acme):
    TenantFactory(slug="other")
    delivery = try_out(subscribe(acme, "ann@example.com"))
    path = f"/subscriptions/{delivery.subscription_id}"

    for rest in ("/alerts", "/alert-settings", "/subscriptions", path, f"{path}/deliveries"):
        refused(api.as_key(acme, scopes=["meter"]).get(f"/tenants/acme{rest}"), 403)
    for owner in ("/tenants/other", ""):
        refused(api.get(f"{owner}{path}"), 404)
        refused(api.post(f"{owner}{path}/deliveries/{delivery.pk}/replay"), 404)


def test_bad_subscriptions_are_refused_with_the_cause(api, acme):
    mail = {"channel": "email", "address": "ann@example.com"}
    urls = [
        "hooks.test/x",
        "ftp://hooks.test",
        "http://",
        "http://[",
        "http://hooks.test:99999",
        "http://a b.test",
    ]
    for body, cause in [
        *(({"channel": "webhook", "address": url}, "whole URL") for url in urls),
        ({"channel": "webhook", "address": "https://ann:pw@hooks.test"}, "password"),
        (mail | {"address": "a@example.com, b@example.com"}, "one email address"),
        (mail | {"channel": "sms"}, "channel"),
        *((mail | {"events": e}, "balance.low") for e in ([], ["low"], ["model.unpriced"], ["job.settled"])),
    ]:
        assert cause in refused(api.post("/tenants/acme/subscriptions", body), 400), body


def test_subscriptions_and_tests_have_limits(api, acme, monkeypatch):
    monkeypatch.setattr(alerts, "MAX_SUBSCRIPTIONS", 1)
    monkeypatch.setattr(alerts, "MAX_TESTS_AN_HOUR", 1)
    body = {"channel": "email", "address": "ann@example.com"}
    made = ok(api.post("/tenants/acme/subscriptions", body))
    ok(api.post(f"/tenants/acme/subscriptions/{made['id']}/test"))

    assert (made["state"], made["secret"]) == ("no_mail_server", None)
    assert "Delete one" in refused(api.post("/tenants/acme/subscriptions", body), 409)
    assert "later" in refused(api.post(f"/tenants/acme/subscriptions/{made['id']}/test"), 429)
