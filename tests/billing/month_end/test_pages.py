import pytest

from billing.models import Allowance, Lot
from tests.billing.month_end.history import at, floor, january
from tests.support.books import account_of, settle
from tests.support.pages import client_as


@pytest.fixture
def operator(database):
    return client_as("operator")


def send_twice(client, path, **fields):
    """As a double click does. Returns the page that the second leads to."""
    key = client.get(path).context["form"]["idempotency_key"].value()
    client.post(path, fields | {"idempotency_key": key})
    return client.post(path, fields | {"idempotency_key": key}, follow=True).text


def test_a_statement_shows_what_its_tenant_may_see_even_to_an_operator(acme, operator):
    *_, doubted = january(acme)
    with at("2025-02-02"):
        settle(doubted, "0.0123456")
    viewer, path = client_as("viewer", acme), "/t/acme/statements/2025-01"

    for client in (viewer, operator):
        page = client.get(path).text
        assert "=Invoice &lt;b&gt;7" in page and "960.00" in page and "$" not in page
        for file in ("?format=csv", "?format=json", "/rows", "/rows?format=jsonl"):
            content = client.get(path + file).getvalue()
            assert b"960" in content and b"usd" not in content
    february = viewer.get("/t/acme/statements/2025-02").text
    assert "Concerns 2025-01" in february and "+8.76544" in february
    assert path in viewer.get("/t/acme/statements").text
    assert viewer.get("/t/acme/statements/2999-01").status_code == 404


def test_the_close_opens_and_exports(acme, operator):
    january(acme)

    page = operator.get("/admin/close?month=2025-01").text

    assert "balance to the last digit" in page and "$7.68" in page and "1 unpriced request " in page
    assert b'"7.68"' in operator.get("/admin/close?month=2025-01&table=tenants").getvalue()
    assert "Nothing to close" in operator.get("/admin/close?month=2024-01").text
    assert operator.get("/admin/close?month=soon").status_code == 404


def test_an_allowance_is_made_once_changed_and_stopped(acme, operator):
    assert "required" in send_twice(operator, "/admin/allowances/new", credits="100", period="week")
    send_twice(
        operator, "/admin/allowances/new", tenant="acme", credits="100", period="week", rollover_cap="5"
    )
    path = f"/admin/allowances/{Allowance.objects.get().pk}"

    assert 'value="100"' in operator.get(f"{path}/change").text
    operator.post(f"{path}/change", {"credits": "50", "rollover_cap": ""})
    assert "Stopped" in operator.post(f"{path}/do/stop", follow=True).text

    assert list(Allowance.objects.values_list("credits", "rollover_cap")) == [(50, 0)]
    assert account_of(acme).balance == 100


def test_a_double_click_refunds_once_and_reverses_once(acme, operator):
    bought, charge, _ = january(acme)
    reverse = f"/admin/lots/reverse/acme/{bought.req_id}"

    for client, offered in ((operator, True), (client_as("owner", acme), False)):
        assert (reverse in client.get(f"/t/acme/records/{bought.req_id}").text) == offered
        assert ("/admin/refund/" in client.get(f"/t/acme/records/{charge.req_id}").text) == offered
    assert "Refunded 5 credits" in send_twice(
        operator, f"/admin/refund/acme/{charge.req_id}", credits="5", reason="Slow"
    )
    assert account_of(acme).balance == 965
    assert "965" in operator.get("/admin/lots/?left=some").text
    assert reverse in operator.get(f"/admin/lots/{Lot.objects.get().pk}/").text
    assert "required" in operator.post(reverse, {"reason": ""}).text
    for _ in range(2):
        operator.post(reverse, {"reason": "Chargeback"})

    assert account_of(acme).balance == -35
    assert operator.get(f"/admin/refund/acme/{bought.req_id}").status_code == 404


def test_an_outage_is_refunded_only_as_it_was_previewed(acme, operator):
    january(acme)
    path = "/admin/outages/new?since=2025-01-09T00:00&until=2025-01-12T00:00"
    assert "Refund 1 floor<" in operator.get(path).text
    with at("2025-01-11"):
        floor(acme)

    stale = send_twice(operator, path, reason="Outage", expected_credits="10")
    assert "nothing was refunded" in stale and 'name="expected_credits" value="20"' in stale
    assert "Floors refunded: 2," in send_twice(operator, path, reason="Outage", expected_credits="20")

    assert account_of(acme).balance == 970
    assert "No floors to refund" in operator.get(path).text
