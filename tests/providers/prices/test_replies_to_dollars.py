"""Replies that other gateways have mispriced, from their bytes to their dollars."""

import json

from tests.providers.prices.helpers import dollars, price_list
from tests.support import wire

RATES = {"input_per_million": 2, "output_per_million": 10, "cache_read_per_million": "0.20"}
PRICES = price_list(dict.fromkeys(["gpt-4o-mini", "claude-sonnet-4-5", "gemini-2.5-flash"], RATES))


def cost(provider, plan, body, content_type=wire.JSON):
    reading, _, _ = wire.read(plan, body, content_type)
    return PRICES.cost(provider, reading, plan.demands[0])


def chat(provider="openai", asked=None, **usage):
    reply = {"choices": [], "usage": {"completion_tokens": 0} | usage}
    return cost(provider, wire.plan_chat(provider, **asked or {}), reply)


def test_cached_tokens_inside_the_prompt_count_are_not_billed_twice():
    assert dollars(chat(prompt_tokens=10_000, prompt_tokens_details={"cached_tokens": 8000})) == "0.0056"


def test_a_cache_count_above_the_prompt_makes_nothing_negative():
    priced = chat(prompt_tokens=7, prompt_tokens_details={"cached_tokens": 163})

    assert [item.quantity for item in priced.items] == [7, 163]


def test_a_zero_cost_from_a_host_that_we_do_not_trust_for_it_is_ignored():
    assert dollars(chat("openai_compatible", prompt_tokens=900, cost_in_usd_ticks=0)) == "0.0018"


def test_calling_a_tier_batch_does_not_halve_a_live_call():
    assert dollars(chat(asked={"service_tier": "batch"}, prompt_tokens=1000)) == "0.002"


def test_gemini_thoughts_are_billed_as_output():
    reply = {
        "candidates": [{"finishReason": "STOP"}],
        "usageMetadata": {"candidatesTokenCount": 100, "thoughtsTokenCount": 900},
    }

    assert dollars(cost("gemini", wire.plan_content(), reply)) == "0.01"


def test_a_compaction_round_is_billed_beside_the_top_level_usage():
    message = {"input_tokens": 5000, "output_tokens": 200}
    rounds = [
        {"type": "compaction", "input_tokens": 90_000, "output_tokens": 2000},
        {"type": "message"} | message,
    ]
    reply = {"type": "message", "content": [], "usage": message | {"iterations": rounds}}

    assert dollars(cost("anthropic", wire.plan_message(), reply)) == "0.212"


def test_running_totals_in_a_stream_are_not_added_together():
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 0, "output_tokens": 2}}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 40}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 90}},
        {"type": "message_stop"},
    ]
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)

    assert dollars(cost("anthropic", wire.plan_message(stream=True), stream, wire.EVENTS)) == "0.0009"
