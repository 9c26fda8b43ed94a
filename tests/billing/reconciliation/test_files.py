import io
import json
from datetime import date
from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError

from billing.reports.reconciliation import Options
from billing.reports.reconciliation.comparison import open_invoice
from billing.reports.reconciliation.invoice import Label
from billing.reports.reconciliation.names import model_and_unit, model_key

CLEAN = [(date(2026, 3, 2), "gpt-4o", Decimal("1234.5")), (date(2026, 3, 14), "o3", Decimal("-0.004"))]
HEADER = "date,model,amount\n"


def read(content, **options):
    file = io.BytesIO(content if isinstance(content, bytes) else content.encode())
    return [(line.day, line.label.model, line.usd) for line in open_invoice(file, Options(**options)).lines()]


def fault(content, **options):
    with pytest.raises(ValidationError) as raised:
        read(content, **options)
    ((field, (message,)),) = raised.value.message_dict.items()
    return f"{field}: {message}"


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffDate,Model,Amount (USD)\r\n2026-03-02,gpt-4o,1234.5\r\n2026-03-14,o3,-4E-03",
        "sep=;\rDATE;MODEL;COST\r02.03.2026;gpt-4o;1.234,50\r14.03.2026;o3;-0,004\r",
        'March invoice,,\n,,\nmodel,Amount $,day\ngpt-4o,"$1,234.50",3/2/26\n,,\no3,($0.004),3/14/26\nTotal,1234.496,\n',
        "date\tmodel\tamount\t\n 2 March 2026 \t gpt-4o \t1\u00a0234,5 $\n14-Mar-26\to3\t−0,004\t\t\nExported by Ann\n",
        "date|model|amount_cents\n46083|gpt-4o|123450\n46083|Subtotal|123450\ndate|model|amount_cents\n46095.5|o3|-0.4",
        HEADER + "1772409600,gpt-4o,USD 1'234.50\n2026/3/15 1:30 AM +02:00,o3,0.004-\n,,1234.496",
        (HEADER[:-1] + ",note\n20260302,gpt-4o,1234.5,café\n2026-03-14T23:59:59Z,o3,-.004,").encode("cp1252"),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_reads_like_a_clean_one(content):
    assert read(content) == CLEAN


def test_an_ambiguous_date_or_number_names_its_cell_and_the_option_that_settles_it():
    dates, numbers = (
        "Costs\n" + HEADER + "01/02/2026,o3,1",
        "date;model;amount\n2026-03-02;o3;5\n2026-03-02;o3;1.234",
    )

    assert fault(dates).startswith(
        "date_order: Cell A3 (row 3, 'date'): '01/02/2026' could be 1 February 2026 or 2 Jan"
    )
    assert fault(numbers).startswith("decimal: Cell C3 (row 3, 'amount'): '1.234' could be 1.234 or 1234.")
    assert fault(HEADER + '2026-03-02,o3,"1,234"').startswith("decimal: Cell C2")
    assert [read(dates, date_order=order)[0][0].month for order in ("dmy", "mdy")] == [2, 1]
    assert [read(numbers, decimal=mark)[1][2] for mark in ("point", "comma")] == [Decimal("1.234"), 1234]
    assert read(HEADER + "2026-03-02,o3,1.234")[0][2] == Decimal("1.234")


def bucket(amount, start="2026-03-02T00:00:00Z"):
    return {"starting_at": start, "results": [{"amount": amount}]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "column for the date or amount"),
        ("date,model,input_tokens\n", "column for the amount"),
        ("date,model,Amount (€)\n", "in US dollars"),
        pytest.param(HEADER.encode("utf-16"), "UTF-8", id="utf-16"),
        ("date,model,amount,cost\n", "Columns C ('amount') and D ('cost')"),
        (HEADER + "2026-03,o3,1", "A2 (row 2, 'date'): '2026-03' is not a day"),
        (HEADER + "March 2026,o3,1", "is not a day"),
        (HEADER + "2026-02-30,o3,1", "is not a day"),
        (HEADER + "0001-01-01T00:00+05:00,o3,1", "not in the years"),
        (
            HEADER + "13/03/2026,o3,1\n03/14/2026,o3,1",
            "A3 (row 3, 'date'): '03/14/2026' is not a day in the order dmy",
        ),
        (HEADER + "2026-03-02,o3,1\n,o3,1", "A3 (row 3, 'date') is empty"),
        ("date,model,amount,project\n2026-03-32,o3,1,Total Recall", "is not a day"),
        (HEADER + "2026-03-02,o3,", "C2 (row 2, 'amount') is empty"),
        (HEADER + "2026-03-02,o3,NaN", "is not a number"),
        (HEADER + "2026-03-02,o3,€5", "of US dollars"),
        (HEADER + "2026-03-02,o3,1e999", "not a sum that a provider would bill"),
        (HEADER + '2026-03-02,o3,0.5\n2026-03-02,o3,"0,5"', "with a decimal point"),
        (HEADER + "2026-03-02,o3,1,50", "Row 2 has 4 cells"),
        ('date,amount,model\n2026-03-02,1,"o3\n2026-03-03,1,o3\n', "unclosed quote"),
        ("date,amount,currency\n2026-03-02,1,EUR", "C2 (row 2, 'currency'): 'EUR' is not USD"),
        pytest.param(HEADER + "," * 200_000, "longer than", id="long line"),
        ('{"error": {"message": "Invalid key"}}', "missing required field `data`"),
        pytest.param('{"a":' * 100_000, "not a reply", id="deep"),
        (json.dumps({"data": [bucket("1"), bucket("1")]}), "there twice"),
        (json.dumps({"data": [bucket("lots")]}), "not a number of cents"),
        (json.dumps({"data": [bucket(5)]}), "amount"),
        (json.dumps({"data": [bucket({"value": 1, "currency": "eur"})]}), "is not USD"),
        (json.dumps({"data": [{"start_time": 10**30, "results": []}]}), "no usable start time"),
    ],
)
def test_a_file_that_cannot_be_read_says_where_and_why(content, message):
    assert message in fault(content)


@pytest.mark.parametrize(
    ("label", "ours", "unit"),
    [
        (Label("Claude Haiku 3.5", "token", "input_no_cache"), "claude-3-5-haiku-20241022", "input_tokens"),
        (Label("", "priority | gpt-5_1-2025-11-13, cached input"), "gpt-5.1", "cache_read_tokens"),
        (Label("", "batch api | gpt-image-1 image, output"), "gpt-image-1", "output_tokens"),
        (Label("gpt-4o", "ft-gpt-4o-2024-08-06, input"), "ft:gpt-4o-2024-08-06:acme::a1", "input_tokens"),
        (Label("Gemini-2.5-Pro"), "models/gemini-2.5-pro", ""),
    ],
)
def test_the_files_names_meet_ours(label, ours, unit):
    model, found = model_and_unit(label)

    assert (model_key(model), found) == (model_key(ours), unit)
