import csv
import io
import json

import pytest

from billing.book import Caller
from providers.outcomes import Status
from tests.support.api import ok, refused
from tests.support.books import TenantFactory, reserve, settle

LEDGER = "/tenants/acme/ledger"


@pytest.fixture(autouse=True)
def history(acme):
    for model, user, outcome in [
        ("a", "ann", "0.01"),
        ("b", "bob", "0.02"),
        ("a", "=1+1", Status.UNRESOLVED),
    ]:
        settle(reserve(acme, "0.05", model=model, caller=Caller(user=user)), outcome)


def test_pages_run_newest_first_and_keep_their_filters(api):
    assert [row["seq"] for row in api.all(f"{LEDGER}?limit=3")] == [4, 3, 2, 1]
    assert [row["seq"] for row in api.all(f"{LEDGER}?limit=1&model=a&user=")] == [4, 2]


def test_a_wrong_filter_is_named(api):
    for query in ("since=yesterday", "kind=gift", "modle=a", "format=xml", "limit=0", "user=%00"):
        assert refused(api.get(f"{LEDGER}?{query}"), 400).startswith(query.partition("=")[0])
    assert "model" in refused(api.get("/usage?by=colour"), 400)


def test_an_export_has_every_match_and_hides_cost_from_the_tenant(api, acme):
    def export(caller, format):
        return b"".join(caller.get(f"{LEDGER}?kind=call&format={format}").streaming_content).decode(
            "utf-8-sig"
        )

    lines = [json.loads(line) for line in export(api, "jsonl").splitlines()]
    table = export(api.as_key(acme), "csv")

    assert lines[::-1] == api.all(f"{LEDGER}?kind=call")
    assert [row["user"] for row in csv.DictReader(io.StringIO(table))] == ["ann", "bob", "'=1+1"]
    assert "usd" not in table


def test_usage_adds_up_for_one_tenant_and_for_all(api, acme):
    settle(reserve(TenantFactory(slug="other", credits=100), "0.5"), "0.5")

    mine, everyones = ok(api.get("/tenants/acme/usage?by=model")), ok(api.get("/usage?by=tenant"))

    assert [(group["model"], group["credits"]) for group in mine["results"]] == [("a", "6"), ("b", "2")]
    assert [mine["total"][name] for name in ("requests", "cost_usd", "unpriced_rows")] == [3, "0.03", 1]
    assert [group["tenant"] for group in everyones["results"]] == ["other", "acme"]
    assert ok(api.get("/usage?tenant=acme")) == mine
    assert "usd" not in api.as_key(acme).get("/tenants/acme/usage?percentiles=true").text


def test_the_status_counts_open_holds(api, acme):
    reserve(acme, "0.05")

    holds = ok(api.get("/status"))["reservations"]

    assert (holds["open"], holds["held"]) == (1, "5")
