import json
import zipfile
from datetime import date
from decimal import Decimal

import pytest

from providers.prices import litellm
from providers.prices.snapshots import Snapshot

CHAT = {
    "litellm_provider": "groq",
    "mode": "chat",
    "input_cost_per_token": 1e-06,
    "output_cost_per_token": 2e-06,
}


@pytest.fixture
def read(tmp_path):
    def read(table, encoding="utf-8"):
        path = tmp_path / "table.json"
        path.write_text(table if isinstance(table, str) else json.dumps(table), encoding)
        return litellm.read(path)

    return read


def test_float_noise_goes_and_exact_long_prices_stay(read):
    entry = {"input_cost_per_token": 2.9999999999999997e-06, "output_cost_per_pixel": 0.025 / 2**20}

    prices = read({"m1": entry})["m1"].prices

    assert prices["input_cost_per_token"] == Decimal("0.000003")
    assert prices["output_cost_per_pixel"] * 2**20 == Decimal("0.025")


def test_aliases_are_followed_and_what_is_not_a_price_is_left_out(read):
    rows = read(
        {
            "sample_spec": {"input_cost_per_token": "a price"},
            "groq/m1": CHAT,
            "groq/latest": {"alias_of": "groq/m1"},
            "groq/gone": {"alias_of": "groq/m0"},
            "groq/placeholder": {"input_cost_per_token": 0, "output_cost_per_token": 0.0},
        }
    )

    assert {key for key in rows if key.startswith(("groq/", "sample"))} == {"groq/m1", "groq/latest"}
    assert rows["groq/latest"] == rows["groq/m1"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_reads_the_same_however_an_editor_saved_it(read, encoding):
    assert read({"groq/m1": CHAT}, encoding) == read({"groq/m1": CHAT})


def test_a_wheel_reads_the_same_as_its_table(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "litellm.whl", "w") as wheel:
        wheel.writestr(litellm.IN_WHEEL, json.dumps({"groq/m1": CHAT}))

    assert litellm.read(tmp_path / "litellm.whl") == read({"groq/m1": CHAT})


@pytest.mark.parametrize(("listed", "expected"), [(0.06, "0.6"), (0.6, "0.6"), (0.45, "0.45")])
def test_a_correction_applies_only_while_the_table_has_the_fault(read, listed, expected):
    rows = read({"stability/creative": {"mode": "image_edit", "output_cost_per_image": listed}})

    assert rows["stability/creative"].prices["output_cost_per_image"] == Decimal(expected)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("", "Cannot read"),
        (json.dumps({"m1": CHAT})[:-9], "Cannot read"),
        pytest.param("[" * 100_000, "Cannot read", id="nested"),
        (
            '{"m1": {"input_cost_per_token": 1e-6}, "m1": {"input_cost_per_token": 2e-6}}',
            "'m1' appears twice",
        ),
        ([CHAT], "JSON object"),
        ({}, "no priced model"),
        ({"m1": {"mode": "chat"}}, "no priced model"),
        ({"m1": CHAT, "m2": 5}, "'m2'"),
        ({"m1": {"alias_of": "m1"}}, "circle"),
        ({"m\0": CHAT}, "plain text"),
        ({"m1": {**CHAT, "input_cost_per_token": -1e-06}}, "no real price"),
        ({"m1": {**CHAT, "input_cost_per_token": 2.5}}, "no real price"),
        ({"m1": {**CHAT, "input_cost_per_token": float("nan")}}, "not a number"),
        ({"m1": {**CHAT, "input_cost_per_token": "free"}}, "not a number"),
        ({"m1": {**CHAT, "scheduled_pricing": [{"effective_at": "soon"}]}}, "'m1'"),
        ({"m1": {**CHAT, "provider_specific_entry": {"us": 0}}}, "multiplier"),
    ],
)
def test_a_broken_table_is_refused_with_its_cause(read, table, cause):
    with pytest.raises(litellm.BrokenTable, match=cause):
        read(table)


def test_a_table_that_was_typed_or_saved_by_another_program_reads_the_same(read):
    entry = CHAT | {"litellm_provider": "openai", "max_output_tokens": 16384}
    typed = entry | {"litellm_provider": " OpenAI", "mode": "Chat", "max_output_tokens": 16384.0}

    assert read({"m1": typed}) == read({"m1": entry})


def test_an_entry_that_names_no_provider_still_changes_the_price_that_is_looked_up(read):
    old = Snapshot.of(read({"m1": CHAT | {"litellm_provider": "openai"}}), date(2027, 1, 1))

    new = old.updated(read({"m1": {"input_cost_per_token": 5e-06}}), date(2027, 1, 2))

    assert new.row("openai/m1").prices["input_cost_per_token"] == Decimal("0.000005")
    assert "search_context_cost_per_query" in new.row("openai/m1").prices
