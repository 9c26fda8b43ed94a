import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction

from billing.book import draws
from billing.models import BookedMonth, Lot
from billing.reports import months
from tests.billing.month_end.history import at, january
from tests.support.api import ok, refused
from tests.support.books import TenantFactory, reserve, settle, top_up

JANUARY = "/tenants/acme/statements/2025-01"


def table(response):
    return list(csv.DictReader(io.StringIO(response.getvalue().decode())))


def test_a_statement_waits_for_a_row_that_was_dated_before_midnight(api, acme):
    def read():
        try:
            return ok(api.get(JANUARY))
        finally:
            connection.close()

    january(acme)
    with ThreadPoolExecutor(1) as pool, connection.cursor() as cursor:
        with transaction.atomic(), at("2025-01-31T23:59:59.999"):
            top_up(acme, 5)
            reading, waiting = pool.submit(read), False
            while not waiting and not reading.done():
                cursor.execute("SELECT bool_or(NOT granted) FROM pg_locks")
                (waiting,) = cursor.fetchone()

        assert reading.result()["closing_balance"] == "965"


def test_a_clock_that_steps_back_cannot_add_to_a_month_that_was_read(api, acme):
    january(acme)
    before = ok(api.get(JANUARY))

    with at("2025-01-31T23:59"):
        top_up(acme, 5)

    assert ok(api.get(JANUARY)) == before
    assert ok(api.get("/tenants/acme/statements/2025-02"))["totals"]["added"] == "5"


def test_quiet_months_carry_the_balance_and_the_present_one_is_not_final(api, acme):
    january(acme)

    with at("2025-03-15"):
        listed = api.all("/tenants/acme/statements")
        assert "2025-03 or earlier" in refused(api.get("/tenants/acme/statements/2025-04"), 404)

    assert [
        (m["month"], m["final"], m["opening_balance"], m["closing_balance"], m["rows"]) for m in listed
    ] == [
        ("2025-03", False, "960", "960", 0),
        ("2025-02", True, "960", "960", 0),
        ("2025-01", True, "0", "960", 3),
    ]
    assert ok(api.get("/tenants/acme/statements/2024-12"))["lines"] == []
    assert api.get("/tenants/acme/statements/2025-02/rows").getvalue() == b""
    for month in ("2025-13", "2025-1", "January", "0000-01", "٢٠٢٥-01"):
        assert "2027-01" in refused(api.get(f"/tenants/acme/statements/{month}"), 400)


def test_the_csv_adds_up_runs_no_formula_and_is_only_for_its_tenant(api, acme):
    january(acme)
    key = api.as_key(acme)

    lines = table(key.get(f"{JANUARY}?format=csv"))

    assert [(line["kind"], line["amount"], line["balance"]) for line in lines] == [
        ("opening_balance", "", "0"),
        ("top_up", "1000", ""),
        ("charge", "-30", ""),
        ("floor", "-10", ""),
        ("closing_balance", "", "960"),
        ("pending", "", ""),
    ]
    assert lines[1]["reference"] == "'=Invoice <b>7"
    assert "cost_usd" not in lines[0]
    assert [line["cost_usd"] for line in table(api.get(f"{JANUARY}?format=csv"))[2:4]] == ["0.3", ""]
    refused(api.as_key(TenantFactory()).get(JANUARY), 404)
    refused(key.get("/close/2025-01"), 403)


def test_sums_do_not_depend_on_how_the_rows_were_batched(api, acme, monkeypatch):
    *_, floor = january(acme)
    months.tick()
    assert BookedMonth.objects.get().last_seq == 3
    with at("2025-01-11"):
        settle(floor, "0.05")
    in_steps = ok(api.get(JANUARY))

    BookedMonth.objects.all().delete()
    monkeypatch.setattr(months, "ROWS_AT_ONCE", 3)

    assert ok(api.get(JANUARY)) == in_steps
    assert [line["unpriced_rows"] for line in in_steps["lines"]] == [0, 0, 0, 0]


def test_verify_notices_a_statement_that_differs_from_its_rows(acme, capsys):
    january(acme)
    months.tick()
    BookedMonth.objects.update(digest="0")

    with pytest.raises(CommandError):
        call_command("verify")
    assert "the statement of 2025-01 differs" in capsys.readouterr().out


def test_the_close_values_each_credit_at_its_own_lots_price(api, acme):
    with at("2025-01-02"):
        top_up(acme, 20, source="grant", priority=-1)
    january(acme)

    close = ok(api.get("/close/2025-01"))

    assert [close["usd"][name] for name in ("cash_received", "revenue", "closing_owed")] == [
        "8",
        "0.16",
        "7.84",
    ]
    assert [close["margin"][name] for name in ("cost_usd", "margin_usd", "unpriced_rows")] == [
        "0.3",
        "-0.14",
        1,
    ]
    for name in ("tenants", "models", "margins"):
        assert [row["margin_usd"] for row in table(api.get(f"/close/2025-01?format=csv&table={name}"))] == [
            "-0.14"
        ]
    summary = {
        row["figure"]: row["value"] for row in table(api.get("/close/2025-01?format=csv&table=summary"))
    }
    assert (summary["granted_credits"], summary["closing_owed_usd"]) == ("20", "7.84")


def test_the_close_of_the_present_month_balances_while_calls_go_on(api, acme, monkeypatch):
    def after_a_call(tenant_id, catch_up=draws.catch_up):
        settle(reserve(acme), "0.01")
        catch_up(tenant_id)

    top_up(acme, 1000, paid_usd=Decimal(8))
    monkeypatch.setattr(draws, "catch_up", after_a_call)

    close = ok(api.get(f"/close/{months.current():%Y-%m}"))

    assert (close["balanced"], close["final"], close["credits"]["used"]) == (True, False, "1")


def test_a_tenant_that_stops_being_exempt_changes_no_past_close(api):
    own = TenantFactory(slug="own", operator_exempt=True)
    with at("2025-01-10"):
        settle(reserve(own), "0.3")
    before = ok(api.get("/close/2025-01"))
    ok(api.patch("/tenants/own", {"operator_exempt": False}))
    with at("2025-02-10"):
        top_up(own, 1000)
        settle(reserve(own), "0.1")

    after = ok(api.get("/close/2025-02"))

    assert ok(api.get("/close/2025-01")) == before
    assert (before["credits"]["closing"], before["margin"]["exempt_cost_usd"]) == ("0", "0.3")
    assert [after["credits"][name] for name in ("opening", "own_use", "closing", "difference")] == [
        "0",
        "30",
        "960",
        "0",
    ]


def test_the_commands_write_a_statement_and_fail_on_a_close_that_does_not_balance(acme, tmp_path, capfd):
    january(acme)

    with at("2025-02-01"):
        call_command("statement", "--tenant=acme", output=tmp_path / "s.json")
    call_command("statement", "2025-01", "--tenant=acme", "--rows", output=tmp_path / "rows.jsonl")
    call_command("close", "2025-01")

    assert json.loads((tmp_path / "s.json").read_text())["closing_balance"] == "960"
    assert [json.loads(line)["seq"] for line in (tmp_path / "rows.jsonl").read_text().splitlines()] == [
        1,
        2,
        3,
    ]
    assert "7.68" in capfd.readouterr().out
    with pytest.raises(CommandError, match="as 2027-01"):
        call_command("close", "last")
    Lot.objects.update(remaining=900)
    with pytest.raises(CommandError, match="does not balance"):
        call_command("close", "2025-01")
    assert capfd.readouterr().out.count("Unexplained") == 2
