import csv
import io
import json
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

from billing.reports import exports, pages
from providers.outcomes import Status
from tests.billing.reports.history import call, five_requests
from tests.support.books import TenantFactory


@pytest.fixture
def tenant(database):
    return TenantFactory(slug="acme", credits=100)


@pytest.fixture
def run(capsys):
    def run(*words):
        call_command(*map(str, words))
        return capsys.readouterr().out

    return run


def line_of(output, start):
    return next(line.split() for line in output.splitlines() if line.startswith(start))


def test_top_shows_cost_and_percentiles_then_what_the_cost_leaves_out(tenant, run):
    five_requests(tenant)

    output = run("top", "--by", "model", "--tenant", "acme")

    assert line_of(output, "gpt-4o-mini")[1:] == (
        [
            "5",
            "4,600",
            "1,400",
            "0",
            "0",
            "0",
            "$0.000000",
            "$0.001530",
            "0.1530",
            "$0.000360",
            "$0.000450",
            "$0.000450",
        ]
    )
    assert "1 unpriced request is left out of the cost.\n1 of those is pending settlement.\n" in output
    assert line_of(output, "output") == ["output", "$0.000840", "0.0840", "55%"]
    total = json.loads(run("top", "--json"))["total"]
    assert (total["cost_usd"], total["p50_usd"], total["p99_usd"]) == ("0.00153", "0.00036", "0.00045")


def test_top_shows_neither_an_unknown_nor_a_tiny_cost_as_zero(tenant, run):
    call(tenant, "0.00000002", model="tiny\x1b[2J")
    output = run("top")
    assert "$0.00000002" in line_of(output, r"tiny\x1b[2J")
    assert "unpriced" not in output

    call(tenant, Status.UNRESOLVED, model="lost")
    output = run("top")
    assert line_of(output, "lost")[-5:] == ["-", "1.0000", "-", "-", "-"]
    assert "pending" not in output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["top", "--tenant", "nobody"], "no tenant nobody"),
        (["top", "--since", "yesterday"], "--since: Write a date as"),
        (["export", "--as-tenant"], "Name the tenant"),
        (["export", "-o", "no/such/folder.csv"], "cannot be written"),
    ],
)
def test_a_bad_option_is_named(tenant, run, words, message):
    with pytest.raises(CommandError, match=message):
        run(*words)


def test_an_export_has_every_row_once_and_its_amounts_add_up(tenant, run, monkeypatch, tmp_path):
    monkeypatch.setattr(pages, "BATCH_ROWS", 2)
    five_requests(tenant)
    call(TenantFactory(slug="other", credits=5), "0.001")

    rows = list(csv.DictReader(io.StringIO(run("export", "--tenant", "acme"))))
    run("export", "-o", tmp_path / "all.jsonl")

    assert [row["seq"] for row in rows] == list("1234567")
    assert sum(Decimal(row["amount"]) for row in rows) == Decimal(rows[-1]["balance_after"])
    assert (rows[1]["input_tokens"], rows[1]["credits"], rows[1]["cost_usd"]) == ("1200", "0.036", "0.00036")
    assert json.loads(rows[1]["cost_items"])[0]["quantity"] == "1200"
    everyone = [json.loads(line) for line in (tmp_path / "all.jsonl").read_text().splitlines()]
    assert [row["tenant"] for row in everyone] == ["acme"] * 7 + ["other"] * 2


def test_a_tenants_export_has_no_dollars_and_an_empty_one_keeps_its_heading(tenant, run):
    five_requests(tenant)

    for table in ([], ["--by", "day"]):
        assert "usd" not in run("export", "--tenant", "acme", "--as-tenant", *table)
        assert len(run("export", "--model", "unused", *table).splitlines()) == 1


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1", "-1\n=2"])
def test_a_spreadsheet_cannot_run_exported_text_and_negative_amounts_stay_numbers(text):
    records = [{"user": text, "amount": Decimal("-0.045"), "note": "a;b"}]

    written = b"".join(exports.table(records, "csv")).decode()

    assert list(csv.reader(io.StringIO(written, newline="")))[1] == [f"'{text}", "-0.045", "a;b"]
    assert json.loads(b"".join(exports.table(records, "jsonl")))["user"] == text
