import json
from decimal import Decimal

from billing import book
from billing.book import clock
from billing.reports import rollups
from billing.reports.reconciliation import by_request, piles
from providers.outcomes import Cost, Item, Outcome, Status
from providers.usage import Usage
from tests.billing.reconciliation.month import at, by_day, by_id, explained, implied, offered
from tests.support.books import reserve, settle

OPENAI_HEADER = "start_time,end_time,start_time_iso,end_time_iso,amount_value,amount_currency,quantity,quantity_unit,line_item"


def test_one_planted_difference_of_each_kind_is_explained_by_day(month):
    for day in range(1, 9):
        month.call(at(day))
        month.call(at(day), "gpt-4.1")  # $0.028
    month.job(at(2), "job_1")
    month.floor(at(3))
    month.call(at(4), "tuned", tenant=month.internal)
    month.call(at(5, 23, 59), seconds=120)
    rollups.catch_up()
    month.call(at(8), upstream="anthropic", model="claude-haiku-4-5")
    planted = {2: "0.044", 3: "0.041", 6: "0.07", 7: "5.037"}

    run = month.compare(
        by_day(
            *((day, "gpt-4o-2024-08-06", planted.get(day, "0.035")) for day in range(1, 9)),
            *((day, "gpt-4.1", "0.0336" if day > 6 else "0.028") for day in range(1, 9)),
            (4, "tuned", "0.022"),
            (8, "whisper-1", "1.5"),
        )
    )

    assert explained(run) == {
        (2, "gpt-4o"): {"pending_jobs": "0.009"},
        (3, "gpt-4o"): {"floors": "0.006"},
        (4, "tuned"): {"unpriced_rows": "0.022"},
        (5, "gpt-4o"): {"day_boundary": "-0.035"},
        (6, "gpt-4o"): {"day_boundary": "0.035"},
        (7, "gpt-4.1"): {"price": "0.0056"},
        (7, "gpt-4o"): {"bypassed": "5.002"},
        (8, "gpt-4.1"): {"price": "0.0056"},
        (8, "whisper-1"): {"bypassed": "1.5"},
    }
    assert implied(run) == {"input_tokens": "2.4", "output_tokens": "9.6", "tokens": "2"}
    assert [(one["cause"], one["usd"]) for one in run.comparison["findings"] if one["days"] > 1] == [
        ("price", "0.0112"),
        ("day_boundary", "0"),
    ]
    assert (run.comparison["agreeing"], run.comparison["our_usd"]) == (9, "0.539")


def test_one_planted_difference_of_each_kind_is_explained_by_request(month):
    for day, id in enumerate(["same", "dearer", "late", "twice", "absent"], 1):
        month.call(at(day), id=id)
    month.job(at(6), "job_1")
    floor = month.floor(at(7), id="cut")
    unpriced = month.call(at(8), "tuned", tenant=month.internal, id="tuned")

    run = month.compare(
        by_id(
            *[("same", 1, "0.025"), ("same", 1, "0.01"), ("dearer", 2, "0.0525"), ("late", 4, "0.035")],
            *[("twice", 4, "0.035"), ("twice", 4, "0.035"), ("job_1", 6, "0.5"), ("cut", 7, "0.4")],
            *[("tuned", 8, "0.022"), ("stranger", 7, "3")],
        )
    )

    assert explained(run) == {
        (2, "gpt-4o"): {"price": "0.0175"},
        (3, "gpt-4o"): {"day_boundary": "-0.035"},
        (4, "gpt-4o"): {"day_boundary": "0.035", "repeated": "0.035"},
        (5, "gpt-4o"): {"not_billed": "-0.035"},
        (6, "gpt-4o"): {"pending_jobs": "0.5"},
        (7, "gpt-4o"): {"floors": "0.4", "bypassed": "3"},
        (8, "tuned"): {"unpriced_rows": "0.022"},
    }
    assert implied(run) == {"input_tokens": "3.75", "output_tokens": "15"}
    assert offered(run) == {
        floor.req_id: ("request_line", Decimal("0.4")),
        unpriced.req_id: ("request_line", Decimal("0.022")),
    }


def test_ids_of_another_kind_fall_back_on_days_and_ids_need_no_model(month):
    month.call(at(1), id="req_1")
    month.call(at(1), "gpt-4.1", id="req_2")

    strange = month.compare("id,date,amount\nchatcmpl-1,2026-03-01,0.063")
    known = month.compare("id,date,amount\nreq_1,2026-03-01,0.035\nreq_2,2026-03-01,0.056\nx,2026-03-01,1")

    assert (explained(strange), strange.comparison["compared_by"]) == ({}, "day")
    assert "No id in the file" in strange.comparison["notes"][0]
    assert explained(known) == {(1, "gpt-4.1"): {"price": "0.028"}, (1, "(all models)"): {"bypassed": "1"}}


def test_openais_quantities_tell_a_wrong_price_from_other_calls(month):
    month.call(at(1), usage=[Usage(input_tokens=10_000, output_tokens=1000, cache_read_tokens=8000)])
    month.call(
        at(2), usage=[Usage(input_tokens=10_000, output_tokens=1000, units={"web_searches": Decimal(2)})]
    )
    searches_usd = Decimal(month.compare(by_day((2, "gpt-4o", 0))).comparison["our_usd"]) - Decimal("0.035")
    lines = [
        (1, "0.025", "10000.0", "tokens", "gpt-4o-2024-08-06, input"),
        (1, "0.01", "8000.0", "tokens", "gpt-4o-2024-08-06, cached input"),
        (1, "0.036", "3", "1000_tokens", "gpt-4o-2024-08-06, output"),  # at $12, and two thirds are not ours
        (2, "0.05", "20000.0", "tokens", "gpt-4o-2024-08-06, input"),  # just twice ours, at our prices
        (2, "0.02", "2000.0", "tokens", "gpt-4o-2024-08-06, output"),
        (2, "0E-6176", "0.0", "tokens", "batch api | gpt-4_1-2025-04-14, output"),
        (2, str(searches_usd), "", "", "web search tool calls | gpt-4o"),
    ]
    rows = [
        f'1.77E+09,,2026-03-0{d}T00:00:00,,{usd},usd,{n},{unit},"{item}"' for d, usd, n, unit, item in lines
    ]
    buckets = [
        {
            "start_time": int(at(day, 0).timestamp()),
            "results": [
                {
                    "amount": {"value": float(usd), "currency": "usd"},
                    "line_item": item,
                    "quantity": float(n) if n else None,
                    "quantity_unit": unit or None,
                }
                for d, usd, n, unit, item in lines
                if d == day
            ],
        }
        for day in (1, 2, 3)
    ]

    console = month.compare("\n".join([OPENAI_HEADER, *rows, "1.77E+09,,2026-03-03T00:00:00+00:00,,,,,,"]))
    api = month.compare("\n".join(json.dumps({"object": "page", "data": [bucket]}) for bucket in buckets))

    assert searches_usd > 0
    for run in (console, api):
        assert explained(run) == {
            (1, "gpt-4o"): {"price": "0.002", "bypassed": "0.024"},
            (2, "gpt-4o"): {"bypassed": "0.035"},
        }
        assert (implied(run), run.comparison["last_day"]) == ({"output_tokens": "12"}, "2026-03-03")


def test_anthropics_api_counts_in_cents_and_its_console_rounds_to_them(month):
    usage = Usage(
        input_tokens=2_001_000, output_tokens=300_000, cache_read_tokens=10**6, cache_write_tokens=400_000
    )
    month.call(at(1), "claude-haiku-4-5-20251001", [usage], upstream="anthropic")
    cents = {
        "uncached_input_tokens": "200.1",
        "output_tokens": "193",
        "cache_read_input_tokens": "10",
        "cache_creation.ephemeral_5m_input_tokens": "50",
    }
    results = [
        {
            "amount": amount,
            "currency": "USD",
            "cost_type": "tokens",
            "model": "claude-haiku-4-5-20251001",
            "token_type": kind,
        }
        for kind, amount in cents.items()
    ] + [{"amount": "5", "currency": "USD", "cost_type": "code_execution", "model": None}]
    dollars = {
        "input_no_cache": "2.00",
        "output": "1.50",
        "input_cache_read": "0.10",
        "input_cache_write_5m": "0.50",
    }

    api = month.compare(
        json.dumps({"data": [{"starting_at": "2026-03-01T00:00:00Z", "results": results}]}), "anthropic"
    )
    console = month.compare(
        "usage_date_utc,model,context_window,token_type,cost_usd,list_price_usd,cost_type\n"
        + "".join(
            f"2026-03-01,Claude Haiku 4.5,≤ 200k,{kind},{usd},9,token\n" for kind, usd in dollars.items()
        ),
        "anthropic",
    )

    assert explained(api) == {
        (1, "claude-haiku-4-5"): {"price": "0.43"},
        (1, "code_execution"): {"bypassed": "0.05"},
    }
    assert implied(api) == {"output_tokens": "6.433"}
    assert (explained(console), console.comparison["causes"]) == ({}, {"rounding": "-0.001"})


def test_days_in_another_time_zone_are_recognised_and_can_be_named(month):
    for day, calls in enumerate([1, 3, 2, 5, 1], 1):
        month.call(at(day, 7), usage=[Usage(output_tokens=1111 * calls)])
        month.call(at(day, 8))
    # In Los Angeles, the first of each day's calls is on the day before.
    file = by_day(
        *((day, "gpt-4o", Decimal("0.035") + Decimal("0.01111") * n) for day, n in enumerate([3, 2, 5, 1], 1))
    )

    guessed = month.compare(file)

    assert list(guessed.comparison["causes"]) == ["day_boundary"]
    assert "UTC-8" in guessed.differences[0]["explanations"][0]["text"]
    assert explained(month.compare(file, time_zone="America/Los_Angeles")) == {}


def test_a_clock_that_is_a_little_off_and_a_call_from_before_the_file_are_boundaries(month):
    month.call(at(1, 23, 59), seconds=300)
    for day in (2, 3, 4):
        month.call(at(day))
    month.call(at(4, 0, 0), usage=[Usage(output_tokens=777)])

    run = month.compare(by_day((2, "gpt-4o", "0.07"), (3, "gpt-4o", "0.04277"), (4, "gpt-4o", "0.035")))

    assert explained(run) == {
        (2, "gpt-4o"): {"day_boundary": "0.035"},
        (3, "gpt-4o"): {"day_boundary": "0.00777"},
        (4, "gpt-4o"): {"day_boundary": "-0.00777"},
    }


def test_uneven_extra_spend_is_no_price_and_spend_over_rest_is_no_bypass(month):
    for day in (1, 2, 3, 4):
        month.call(at(day))
    with clock.set_to(at(4)):
        settle(reserve(month.acme, "1", model="gpt-4o", upstream=""), "0.3")

    run = month.compare(
        by_day(*((d, "gpt-4o", usd) for d, usd in enumerate(["0.047", "0.081", "0.011", "0.335"], 1)))
    )

    assert [*explained(run).values()] == [
        {"bypassed": "0.012"},
        {"bypassed": "0.046"},
        {"not_billed": "-0.024"},
        {"external": "0.3"},
    ]


def test_a_batch_counts_under_each_of_its_models_and_a_corrected_floor_once(month):
    items = [
        Item("output_tokens", Decimal(1000), Decimal("0.00001")),
        Item("output_tokens", Decimal(1000), Decimal("0.000008"), "gpt-4.1"),
        Item("estimate", Decimal(1), Decimal("0.005"), floor=True),
    ]
    late = month.job(at(1), "batch_1", Status.ABANDONED)
    truth = Outcome(status=Status.SUCCEEDED, cost=Cost(items=items))
    book.apply_one(book.Settle(tenant_id=month.acme.pk, req_id=late.req_id, outcome=truth))

    run = month.compare(by_day((1, "gpt-4o", "0.013"), (1, "gpt-4.1", "0.008"), (2, "gpt-4o", 0)))

    assert (explained(run), offered(run)) == ({(1, "gpt-4o"): {"floors": "0.003"}}, {})


def test_ids_are_matched_alike_when_they_wait_on_disk_in_many_piles(month, monkeypatch):
    rows = [month.call(at(1), id=f"r{number}") for number in range(7)]
    file = by_id(*((f"r{n}", 1, "0.035") for n in range(5)), (rows[5].req_id, 1, "0.07"), ("x", 1, "1"))
    in_memory = explained(month.compare(file))
    monkeypatch.setattr(piles, "IN_MEMORY", 2)
    monkeypatch.setattr(by_request, "FILE_BYTES_A_PILE", 100)

    assert explained(month.compare(file)) == in_memory
    assert in_memory == {(1, "gpt-4o"): {"price": "0.035", "bypassed": "1", "not_billed": "-0.035"}}


def test_two_days_that_are_alike_by_chance_are_no_price(month):
    amounts = ["0.047", "0.0471", "0.081", "0.066", "0.1"]
    for day in range(1, 6):
        month.call(at(day))

    run = month.compare(by_day(*((day, "gpt-4o", usd) for day, usd in enumerate(amounts, 1))))

    assert list(run.comparison["causes"]) == ["bypassed"]
