"""Each way in which the two sets of books can differ is noticed."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tollbook.drill import leaks
from tollbook.drill.books import Charge, Check, Cost, Entry, Row, failed_checks, was_killed
from tollbook.drill.requests import Ending, Kind, Request, Tenant, Twist

BILL = (Decimal("0.01"),)


def row(basis="actual", credits="1", usd="0.01", *, kind="call", req_id="a", amount=None, at=101):
    charge, cost = Charge(Decimal(credits), basis), Cost(Decimal(usd) if basis == "actual" else None)
    amount = -charge.credits if amount is None else Decimal(amount)
    return Row(kind, req_id, datetime.fromtimestamp(at, UTC), {}, "", "", charge, cost, amount)


def request(ending=Ending.ANSWERED, *, kind=Kind.CALL, funded=True, **seen):
    seen = {"sent_at": 100, "ended_at": 102, "received": 1, "bills": BILL, **seen}
    return Request(0, kind, Tenant("acme", 1, funded=funded), "openai", 999, ending=ending, **seen)


FLOOR, REAPED = row("floor", "3"), row("floor", "3", at=120)
CORRECTION = row(kind="correction", amount="2", at=121)
TOP_UP = row(None, "0", kind="top_up", amount="1")
RETRIED = {"kind": Kind.QUEUED, "received": 2, "bills": BILL * 2}
UNSEEN = {"received": 0, "bills": ()}


@pytest.mark.parametrize(
    ("asked", "rows", "killed", "failed"),
    [
        (request(told_credits="1"), [row()], False, []),
        (request(), [REAPED, CORRECTION], True, []),
        (request(Ending.CUT_OFF), [REAPED], True, []),
        (request(Ending.CUT_OFF, **UNSEEN), [REAPED], True, []),
        (request(Ending.FAILED, twist=Twist.RESET), [FLOOR], False, []),
        (request(Ending.REFUSED, **UNSEEN), [row("zero", "0")], False, []),
        (request(kind=Kind.TOP_UP), [TOP_UP], False, []),
        (request(), [], True, [Check.ANSWERED, Check.RESERVED]),
        (request(), [row(), row()], False, [Check.ANSWERED]),
        (request(), [row(), row(req_id="b")], False, [Check.ANSWERED]),
        (request(), [row(usd="0.02")], False, [Check.ANSWERED]),
        (request(), [row(credits="1.000000001")], False, [Check.ANSWERED]),
        (request(told_credits="2"), [row()], False, [Check.ANSWERED]),
        (request(), [REAPED], True, [Check.ANSWERED]),
        (request(), [FLOOR, CORRECTION], False, [Check.LIVE]),
        (request(Ending.CUT_OFF), [row()], False, [Check.LIVE]),
        (request(Ending.CUT_OFF), [row("zero", "0")], True, [Check.BILLED]),
        (request(Ending.CUT_OFF), [row("floor", "0", at=120)], True, [Check.BILLED]),
        (request(Ending.REFUSED, **UNSEEN), [REAPED], True, [Check.UNBILLED]),
        (request(Ending.FAILED, twist=Twist.ERROR, bills=()), [row()], False, [Check.UNBILLED]),
        (request(Ending.LEFT, twist=Twist.LEAVES), [REAPED], False, [Check.FLOORS]),
        (request(Ending.LEFT, twist=Twist.LEAVES), [FLOOR], True, [Check.FLOORS]),
        (request(received=2), [row()], False, [Check.RESERVED]),
        (request(funded=False), [row()], False, [Check.RESERVED]),
        (request(**RETRIED), [FLOOR, row(req_id="b")], True, []),
        (request(**RETRIED), [row(), row(req_id="b")], True, [Check.ANSWERED]),
        (request(**RETRIED), [row("zero", "0"), row(req_id="b")], True, [Check.BILLED]),
        (request(**RETRIED), [FLOOR, row(req_id="b")], False, [Check.FLOORS, Check.QUEUED]),
        (request(Ending.ACCEPTED, kind=Kind.QUEUED, **UNSEEN), [], True, [Check.QUEUED]),
        (request(kind=Kind.TOP_UP), [], False, [Check.TOP_UPS]),
        (request(kind=Kind.TOP_UP), [TOP_UP, TOP_UP], False, [Check.TOP_UPS]),
    ],
)
def test_a_request_is_judged_by_both_sets_of_books(asked, rows, killed, failed):
    assert list(failed_checks(Entry(asked, rows, killed))) == failed


def test_a_kill_excuses_only_the_requests_that_were_in_flight():
    assert [was_killed(request(), [at]) for at in (99, 101, 103)] == [False, True, False]


def test_a_secret_is_found_across_two_chunks_and_as_hex(tmp_path, monkeypatch):
    monkeypatch.setattr(leaks, "CHUNK_BYTES", 4)
    secrets, texts = leaks.Secrets(), {"plain": "a sk-123", "hex": b"sk-123".hex(), "clean": "sk-12"}
    secrets.add("the key", "sk-123")
    for name, text in texts.items():
        (tmp_path / name).write_text(text)

    secrets.look_in_files(tmp_path.iterdir())

    assert set(secrets.found) == {"the key is in plain", "the key is in hex"}
