import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from billing.models import AuditEvent
from providers.prices import PriceHistory, snapshots
from tests.providers.prices.helpers import usd
from tests.support.books import TenantFactory, reserve, settle

pytestmark = pytest.mark.usefixtures("database")


def prices(*arguments):
    output = StringIO()
    call_command("prices", *map(str, arguments), stdout=output)
    return output.getvalue()


def per_million(key):
    return usd(key, prices=PriceHistory.load().current(timezone.now()), input_tokens=10**6)


@pytest.fixture
def table(tmp_path):
    entry = {"litellm_provider": "openai", "input_cost_per_token": 3e-07, "output_cost_per_token": 6e-07}
    path = tmp_path / "table.json"
    path.write_text(json.dumps(dict.fromkeys(["gpt-4o-mini", "gpt-4o", "o3"], entry)))
    return path


def test_an_import_shows_the_changes_for_the_models_in_use_and_a_dry_run_stops_there(table):
    tenant = TenantFactory(credits=1000)
    settle(reserve(tenant, model="gpt-4o-mini"), "0.01")
    reserve(tenant, model="gpt-4o")

    shown = prices("import", table, "--dry-run")

    assert "Input: $0.15 per million → $0.3 per million" in shown
    assert "openai/gpt-4o\n" in shown
    assert "o3" not in shown
    assert per_million("openai/gpt-4o-mini") == "0.15"


def test_an_import_is_audited_and_takes_no_price_away(table):
    prices("import", table, "--yes")

    assert (per_million("openai/gpt-4o-mini"), per_million("anthropic/claude-sonnet-4-6")) == ("0.3", "3")
    assert "already has these prices" in prices("import", table, "--yes")
    assert AuditEvent.objects.get(action="price.import").subject == snapshots.in_force().name


@pytest.mark.parametrize(("answer", "expected"), [("", "0.15"), ("y", "0.3")])
def test_a_terminal_is_asked_first(table, monkeypatch, answer, expected):
    terminal = StringIO(answer + "\n")
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)

    prices("import", table)

    assert per_million("openai/gpt-4o-mini") == expected


def test_a_broken_or_missing_table_changes_nothing(table):
    table.write_text(table.read_text()[:-20])

    for path in (table, table.with_name("missing.json"), table.parent):
        with pytest.raises(CommandError, match="Nothing was changed"):
            prices("import", path, "--yes")
    assert snapshots.in_force() is snapshots.bundled()


def test_an_override_is_set_listed_and_withdrawn():
    prices("set", "any", "house-7b", "input_per_million=0.2", "output_per_million=0.8")

    assert per_million("openai_compatible/house-7b") == "0.2"
    assert "any/house-7b  (override#" in prices("list")
    assert "Output  $0.8 per million" in prices("list", "house-7")

    prices("set", "any", "house-7b", "--withdraw")

    assert per_million("openai_compatible/house-7b") == "model_unknown"
    assert [event.action for event in AuditEvent.objects.all()] == ["price.withdraw", "price.override"]


def test_a_scheduled_override_waits_for_its_time():
    assert "2099-03-01 08:00:00 UTC" in prices(
        "set", "openai", "gpt-4o", "input_per_million=1", "--from", "2099-03-01T09:00+01:00"
    )
    assert per_million("openai/gpt-4o") == "2.5"


def test_withdrawing_a_scheduled_override_leaves_the_one_in_force():
    prices("set", "openai", "gpt-4o", "input_per_million=1")
    prices("set", "openai", "gpt-4o", "input_per_million=9", "--from", "2099-03-01")

    shown = [prices("set", "openai", "GPT-4o", "--withdraw", "--from", "2099-03-01") for _ in range(2)]

    assert " $1 per million" in shown[0]
    assert " $2.5 per million" in shown[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "each price once"),
        (["input_per_million"], "0 or more"),
        (["input_per_million=1", "--from", "soon"], "not a time"),
    ],
)
def test_a_bad_override_names_its_cause(arguments, cause):
    with pytest.raises(CommandError, match=cause):
        prices("set", "openai", "gpt-4o", *arguments)
