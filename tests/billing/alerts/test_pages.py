import re

import pytest
from standardwebhooks import Webhook

from billing import book
from billing.models import Budget, Subscription
from tests.billing.alerts.conftest import fired, send, spend, subscribe, try_out
from tests.support.books import TenantFactory
from tests.support.pages import client_as


@pytest.mark.parametrize(("role", "root"), [("owner", "/t/acme/alerts"), ("operator", "/admin/alerts")])
def test_a_webhook_is_added_tested_replayed_and_deleted(acme, endpoint, role, root):
    def press(url, **data):
        return client.post(url, data, follow=True).text

    client = client_as(role, acme)
    assert "Nobody is told yet" in client.get(root).text
    assert "whole URL" in press(f"{root}/new", address="hooks", events="balance.low")
    secret = re.search(r"whsec_[^<]+", press(f"{root}/new", address=endpoint.url, events="balance.low"))[0]
    hook = Subscription.objects.get(tenant=acme if role == "owner" else None)
    page = f"{root}/{hook.pk}"

    endpoint.status = 404
    press(page, do="test")
    send()
    assert "The endpoint answered 404." in client.get(page).text
    endpoint.status = 200
    delivery = f"{page}/deliveries/{hook.deliveries.get().pk}"
    press(delivery)
    send()

    headers, body = endpoint.received[1]
    assert Webhook(secret).verify(body, headers)["type"] == "test"
    assert "The endpoint answered 200." in client.get(delivery).text
    assert not [url for url in (root, page, delivery) if "whsec_" in client.get(url).text]
    assert "is changed" in press(page, address=endpoint.url, events="budget.near")
    assert "whsec_" in press(page, do="rotate")
    press(page, do="off")
    assert "Turn it on first" in press(page, do="test")
    assert "Nobody is told yet" in press(page, do="delete")


def test_an_owner_sets_the_low_balance_and_reads_what_fired(acme):
    owner = client_as("owner", acme)
    Budget.objects.create(tenant=acme, period="day", credits=1, user="<script>")
    spend(acme, "0.01", caller=book.Caller(user="<script>"))

    assert "negative" in owner.post("/t/acme/alerts", {"low_balance": "-1"}).text
    page = owner.post("/t/acme/alerts", {"low_balance": "150"}, follow=True).text

    assert fired(acme) == ["budget.reached", "balance.low"]
    assert "alert level of 150" in page and "user &lt;script&gt; is reached" in page
    assert "No mail server" in owner.get("/t/acme/alerts/new?channel=email").text


def test_only_its_owners_see_a_subscription(acme):
    other = TenantFactory(slug="other")
    theirs, operators = (try_out(subscribe(owner, "ann@example.com")) for owner in (other, None))
    viewer, owner = client_as("viewer", other), client_as("owner", acme)

    for delivery in (theirs, operators):
        for rest in (f"/{delivery.subscription_id}", f"/{delivery.subscription_id}/deliveries/{delivery.pk}"):
            assert viewer.get(f"/t/other/alerts{rest}").status_code == 403
            assert owner.post(f"/t/acme/alerts{rest}", {"do": "delete"}).status_code == 404
            assert owner.get(f"/admin/alerts{rest}").status_code == 404
    assert viewer.get("/t/other/alerts").status_code == 403
    assert "ann@example.com" not in owner.get("/t/acme/alerts").text
