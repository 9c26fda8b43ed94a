"""Real replies, read by the adapters alone."""

from decimal import Decimal
from random import Random

import pytest

from providers.usage import total
from tests.support.wire import SYNCHRONOUS, counts, plan, read, recorded_request

pytestmark = pytest.mark.parametrize("recording", SYNCHRONOUS.values(), ids=list(SYNCHRONOUS))


def replay(recording, body=None, cuts=()):
    sent, kind = recorded_request(recording)
    planned = plan(recording["provider"], recording["path"], sent, content_type=kind)
    body = recording["body"] if body is None else body
    return planned, *read(planned, body, recording["content_type"], status=recording["status"], cuts=cuts)


def test_a_recording_is_read_at_its_expected_usage(recording):
    expected = recording["expected"]

    planned, reading, relayed, withheld = replay(recording)

    assert relayed + withheld == recording["body"].encode()
    assert withheld
    assert reading.unknown_fields == []
    assert bool(planned.demands) == (expected["outcome"] != "free")
    match expected["outcome"]:
        case "usage" if expected["usage"]:
            assert counts(total(reading.usage)) == expected["usage"]
            assert not reading.notes or "error" in recording["id"]
        case "usage":
            assert "disagreed" in reading.notes[0]
            assert min(counts(total(reading.usage)).values()) >= 0
        case "provider_error":
            assert reading.error
            assert not reading.usage
        case "no_usage":
            assert reading.complete
            assert not reading.usage or reading.usage_from_request
    if expected["usd_basis"] == "reported":
        assert reading.reported_usd == Decimal(expected["usd"])


def test_where_a_reply_is_split_changes_nothing(recording):
    size, random = len(recording["body"].encode()), Random(recording["id"])
    _, *whole = replay(recording)

    for cuts in (range(0, size, 1 + size // 5_000), *(random.sample(range(size), 8) for _ in range(10))):
        _, *split = replay(recording, cuts=cuts)
        assert split == whole


def test_a_reply_cut_short_is_never_taken_for_a_cheaper_one(recording):
    body, random = recording["body"].encode(), Random(recording["id"])
    _, whole, _, _ = replay(recording)

    for end in random.sample(range(len(body)), min(25, len(body))):
        _, reading, relayed, withheld = replay(recording, body[:end])
        assert relayed + withheld == body[:end]
        assert reading.usage in ([], whole.usage)
        assert not reading.error or whole.error
