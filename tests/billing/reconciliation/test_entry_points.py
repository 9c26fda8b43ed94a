import io
import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command

from billing.api.reconciliations import Comparison, Explanation, ReconciliationSerializer, RepairTotals
from billing.models import Reconciliation
from tests.billing.reconciliation.month import at, by_day, by_id
from tests.support.api import ok, refused
from tests.support.pages import client_as

FILE = by_id(("cut", 1, "0.002")) + "x,2026-03-01,<b>\x1b[2J</b>,1\n"
AMBIGUOUS = "date,model,amount\n01/03/2026,gpt-4o,1"


def run(*arguments):
    output = io.StringIO()
    call_command("reconcile", *map(str, arguments), stdout=output)
    return output.getvalue()


def test_the_command_previews_and_then_books(month, tmp_path):
    row = month.floor(at(1), id="cut")
    (file := tmp_path / "march.csv").write_text(FILE)

    preview = run(file, "--upstream", "openai")
    assert month.corrections() == {}
    booking = preview.splitlines()[-1].partition("tollbook reconcile ")[2].split()

    assert all(words in preview for words in (row.req_id, "+1.0500", "$1.0000  bypassed", r"\x1b[2J"))
    assert "booked now: 1. Booked before: 0" in run(*booking)
    assert "booked now: 0. Booked before: 1" in run(*booking)
    again = json.loads(run(file, "--upstream", "openai", "--json"))
    assert (again["comparison"]["causes"], again["repairs"]["offered"]) == ({"bypassed": "1"}, 0)
    assert "No unpriced row" in run("--unpriced")


def test_the_command_names_the_option_or_the_file_at_fault(month, tmp_path):
    file = tmp_path / "march.csv"
    for content, options, message in [
        (AMBIGUOUS, ["--upstream", "openai"], "--date-order: Cell A2"),
        (AMBIGUOUS, [], "--upstream: .* anthropic, openai"),
        (AMBIGUOUS, ["--upstream", "openai", "--time-zone", "PST"], "--time-zone: There is no such"),
        ("usage_date_utc,model,cost_usd\n", ["--upstream", "openai"], "--upstream: The file is an Anthropic"),
        (by_day(), ["--upstream", "openai"], "march.csv: The file has no line"),
        (by_day((1, "o3", 1)) + "2062-03-01,o3,1", ["--upstream", "openai"], "at most 400 days"),
    ]:
        file.write_text(content)
        with pytest.raises(CommandError, match=message):
            run(file, *options)
    with pytest.raises(CommandError, match="cannot be read"):
        run(tmp_path, "--upstream", "openai")
    with pytest.raises(CommandError, match="no preview 7"):
        run("--book", 7)
    assert not Reconciliation.objects.exists()


def test_rest_previews_lists_and_books_for_the_operator_alone(api, month):
    row = month.floor(at(1), id="cut")
    made = ok(api.post("/reconciliations?upstream=openai&file_name=march.csv", FILE.encode()), 201)
    path, found = f"/reconciliations/{made['id']}", made["comparison"]

    for shape, reply in [
        (ReconciliationSerializer, made),
        (RepairTotals, made["repairs"]),
        (Comparison, found),
        (Explanation, found["differences"][0]["explanations"][0]),
    ]:
        assert set(shape().fields) == set(reply)
    assert ok(api.get(path)) == made
    assert [one["id"] for one in api.all("/reconciliations")] == [made["id"]]
    assert [(one["req_id"], one["amount"]) for one in api.all(f"{path}/repairs")] == [(row.req_id, "1.05")]
    refused(api.as_key(month.acme, scopes=["meter", "read"]).post(f"{path}/book"), 403)
    assert ok(api.post(f"{path}/book")) == ok(api.post(f"{path}/book"))
    assert list(month.corrections()) == [row.req_id]
    assert ok(api.post("/reconciliations/unpriced"), 201)["comparison"] is None
    assert "date_order: Cell A2" in refused(
        api.post("/reconciliations?upstream=openai", AMBIGUOUS.encode()), 400
    )
    ok(api.post("/reconciliations?upstream=openai&date_order=dmy&complete=true", AMBIGUOUS.encode()))
    assert "header" in refused(api.post("/reconciliations?upstream=openai"), 400)
    # The tenant learns of the correction, and not what the provider billed.
    assert "0.002" not in api.as_key(month.acme).get(f"/tenants/acme/records/{row.req_id}").text


def test_the_page_uploads_previews_and_books(month):
    row, operator = month.floor(at(1), id="cut"), client_as("operator")

    def upload(content):
        fields = {"file": SimpleUploadedFile("march.csv", content.encode()), "upstream": "openai"}
        return operator.post("/admin/reconciliations/upload", fields, follow=True)

    assert "Cell A2" in upload(AMBIGUOUS).context["form"].errors["date_order"][0]
    preview = upload(FILE)
    book_url = f"{preview.redirect_chain[0][0]}do/book"

    assert all(words in preview.text for words in ("1 repair offered", "Bypassed", "&lt;b&gt;", book_url))
    assert client_as("owner", month.acme).post(book_url).status_code == 404
    assert month.corrections() == {}
    booked = operator.post(book_url, follow=True).text
    assert "1 repair booked" in booked and book_url not in booked
    assert "provider billed for this request" in operator.get(f"/t/acme/records/{row.req_id}").text
    assert "march.csv" in operator.get("/admin/reconciliations/").text
    assert "No row can be priced" in operator.post("/admin/reconciliations/unpriced", follow=True).text
