import threading
from decimal import Decimal

import pytest
from django.db import connection

from billing import book, reports
from billing.models import AuditEvent, Rate
from billing.services import reconciliation as service
from providers.outcomes import Status
from providers.usage import Usage
from tests.billing.reconciliation.month import at, by_day, by_id, explained, offered
from tests.support.books import account_of, problems, settle

NEXT_DAY = (28, "gpt-4o", 0)


def book_repairs(run):
    return service.book_repairs(run, actor="user:ann")


def test_a_floor_is_booked_as_previewed_at_its_captured_rate_and_only_once(month):
    low, high = month.floor(at(1), id="low"), month.floor(at(1), id="high")
    Rate.objects.create(credits_per_usd=500)
    before, file = account_of(month.acme).balance, by_id(("low", 1, "0.002"), ("high", 1, "0.05"))
    run, same_file = month.compare(file), month.compare(file)
    assert account_of(month.acme).balance == before
    previewed = {repair.req_id: repair.amount for repair in run.repairs.all()}

    assert [book_repairs(one) for one in (run, run, same_file, month.compare(file))] == [2, 0, 0, 0]

    assert previewed == {low.req_id: Decimal("1.05"), high.req_id: Decimal("-3.75")}
    assert {id: row.amount for id, row in month.corrections().items()} == previewed
    assert {row.actor for row in month.corrections().values()} == {"user:ann"}
    assert account_of(month.acme).balance == before - Decimal("2.7")
    assert service.summary(same_file)["repairs"] == {
        "offered": 0,
        "booked": 0,
        "overtaken": 2,
        "amount": "0",
        "tenants": [],
    }
    assert AuditEvent.objects.filter(action="reconciliation.book", subject=run.pk).count() == 1
    assert (explained(month.compare(file)), problems(month.acme)) == ({}, [])


def test_a_days_total_lowers_a_floor_only_where_it_proves_the_floor_too_high(month):
    for day in range(1, 10):
        month.call(at(day))
    free = [month.floor(at(1)), month.floor(at(1), tenant=month.internal)]
    cheaper = month.floor(at(2))
    month.floor(at(3), limit=8000)  # the rest is more than its floor, and may be anyone's
    month.floor(at(4)), month.floor(at(4), tenant=month.internal)  # the rest may be either one's
    month.floor(at(5)), month.job(at(5), "pending")
    month.floor(at(6, 23, 55))  # it may have been billed on the next day
    month.job(at(8), "lost", Status.ABANDONED)
    month.call(at(8), usage=[])  # it succeeded, so it was not free
    month.floor(at(8), "gpt-4.1")  # the file may leave this model out
    last = month.floor(at(9))
    rest = {2: "0.00401", 3: "0.07", 4: "0.003", 5: "0.003"}
    file = by_day(*((day, "gpt-4o", Decimal("0.035") + Decimal(rest.get(day, 0))) for day in range(1, 10)))
    proven = {row.req_id: ("day_total", 0) for row in free} | {
        cheaper.req_id: ("day_total", Decimal("0.00401"))
    }

    run = month.compare(file, complete=True)

    assert offered(month.compare(file)) == proven
    assert offered(run) == proven | {last.req_id: ("day_total", 0)}
    assert book_repairs(run) == 4
    assert all(row.amount > 0 for row in month.corrections().values())
    assert problems(month.acme) == problems(month.internal) == []


def test_a_total_settles_nothing_if_the_file_is_coarse_or_wrong_elsewhere(month):
    for day in (1, 2, 3):
        month.call(at(day), usage=[Usage(output_tokens=4000)])
    month.floor(at(1))

    def repairs(*amounts):
        return len(
            offered(
                month.compare(by_day(*((d, "gpt-4o", usd) for d, usd in enumerate(amounts, 1)), NEXT_DAY))
            )
        )

    assert repairs("0.04", "0.04", "0.04001") == 1
    assert repairs("0.04", "0.04", "0.04") == 0  # rounded to cents, which is most of the floor
    assert repairs("0.04", "0.03217", "0.04") == 0  # filtered, perhaps
    assert repairs("0.04", "0.04001", "0.06") == 0  # a price is in dispute


def test_an_id_settles_nothing_unless_it_is_one_requests_and_its_lines_are_sound(month):
    month.floor(at(1), id="shared"), month.floor(at(1), id="shared", tenant=month.internal)
    month.floor(at(1), id="twice"), month.floor(at(1), id="credit")
    month.floor(at(1))  # it has no id, and the stranger's line is not proof
    month.floor(at(1), "claude-haiku-4-5", id="elsewhere", upstream="anthropic")
    ours = month.floor(at(2))
    lines = [("shared", 1, "0.5"), ("twice", 1, "0.5"), ("twice", 1, "0.5"), ("credit", 1, "-0.5")]

    run = month.compare(by_id(*lines, ("elsewhere", 1, "0.00101"), (ours.req_id, 2, "0.3")))

    assert offered(run) == {ours.req_id: ("request_line", Decimal("0.3"))}


def test_lines_that_are_rounded_to_cents_settle_no_small_floor(month):
    month.call(at(1), id="known")
    month.floor(at(1), id="small")
    large = month.floor(at(1), id="large")

    run = month.compare(by_id(("known", 1, "0.04"), ("small", 1, "0.01"), ("large", 1, "2.5")))

    assert offered(run).keys() == {large.req_id}


def test_a_refund_stays_refunded_in_the_preview_and_in_the_books(month):
    row = month.floor(at(1), id="a")
    book.apply_one(
        book.Refund(tenant_id=month.acme.pk, req_id=row.req_id, op_id="1", reason="Outage", actor="a")
    )
    run = month.compare(by_id(("a", 1, "0.002")))
    previewed = run.repairs.get().amount

    book_repairs(run)

    assert previewed == month.corrections()[row.req_id].amount == 0


def test_the_truth_that_arrives_after_a_preview_stands(month):
    row = month.job(at(1), "job_1", Status.ABANDONED)
    run = month.compare(by_id(("job_1", 1, "0.5")))
    settle(book.Tend(tenant_id=month.acme.pk, req_id=row.req_id), "0.2")

    assert (book_repairs(run), run.repairs.get().state) == (0, "overtaken")
    assert month.corrections()[row.req_id].cost_usd == Decimal("0.2")


def test_a_booking_that_fails_halfway_or_races_another_books_each_repair_once(month, monkeypatch):
    for number in range(5):
        month.floor(at(1), id=f"r{number}")
    file = by_id(*((f"r{number}", 1, "0.001") for number in range(5)))
    runs, counts = [month.compare(file), month.compare(file)], []
    monkeypatch.setattr(service, "BOOKED_AT_ONCE", 2)
    with pytest.raises(ZeroDivisionError):
        service.book_repairs(runs[0], actor="a", stage=lambda *about: lambda done: 1 / 0)

    def race(run):
        counts.append(book_repairs(run))
        connection.close()

    threads = [threading.Thread(target=race, args=[run]) for run in (*runs, runs[0])]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]

    assert (len(counts), sum(counts), len(month.corrections()), problems(month.acme)) == (3, 3, 5, [])


def test_unpriced_rows_are_priced_without_a_file_once_there_is_a_price(month):
    row = month.call(at(1), "tuned", tenant=month.internal)
    month.call(at(1), "other", tenant=month.internal)
    month.floor(at(1), "tuned", tenant=month.internal)
    month.call(at(1), usage=[Usage(output_tokens=5), Usage(output_tokens=5, model="tuned")])
    assert offered(service.price_unpriced(actor="a")) == {}
    month.price("tuned", input_per_million="100", output_per_million="4")
    mistyped = service.price_unpriced(actor="a")
    month.price("tuned", input_per_million="1", output_per_million="4")
    run = service.price_unpriced(actor="a")

    with pytest.raises(book.Refused, match="Prices have changed"):
        book_repairs(mistyped)
    assert offered(service.price_unpriced(upstream="anthropic", actor="a")) == {}
    assert offered(service.price_unpriced(model="other", actor="a")) == {}
    assert (offered(run), book_repairs(run)) == ({row.req_id: ("price", Decimal("0.014"))}, 1)
    correction = month.corrections()[row.req_id]
    assert (correction.amount, correction.input_tokens, correction.basis) == (
        Decimal("-1.4"),
        10_000,
        "actual",
    )
    assert reports.balance(month.internal).unpriced_rows == 2
    assert (offered(service.price_unpriced(actor="a")), problems(month.internal)) == ({}, [])


def test_a_unit_that_had_a_price_keeps_the_one_that_was_captured(month):
    month.price("tuned", input_per_million="1", output_per_million="4")
    row = month.call(at(1), "tuned", [Usage(output_tokens=1000, units={"web_searches": Decimal(2)})])
    month.price("tuned", input_per_million="1", output_per_million="40", search_context_cost_per_query="0.01")

    run = service.price_unpriced(actor="a")
    book_repairs(run)

    assert offered(run) == {row.req_id: ("price", Decimal("0.024"))}
    assert month.corrections()[row.req_id].extra["units"] == {"web_searches": "2"}


def test_a_new_price_is_offered_only_while_the_file_does_not_dispute_it(month):
    row = month.call(at(1), "tuned", tenant=month.internal)
    month.price("tuned", input_per_million="1", output_per_million="4")

    agreed, disputed = (month.compare(by_day((1, "tuned", usd))) for usd in ("0.014", "0.007"))

    assert explained(agreed) == {(1, "tuned"): {"unpriced_rows": "0.014"}}
    assert explained(disputed) == {(1, "tuned"): {"unpriced_rows": "0.014", "price": "-0.007"}}
    assert (offered(agreed), offered(disputed)) == ({row.req_id: ("price", Decimal("0.014"))}, {})


def test_a_file_with_ids_holds_back_a_new_price_that_it_does_not_bear_out(month):
    month.call(at(1), id="known")  # its line shows that the file rounds to cents
    rows = {id: month.call(at(1), "tuned", id=id, tenant=month.internal) for id in ("fits", "less", "absent")}
    month.price("tuned", input_per_million="10", output_per_million="42")

    run = month.compare(by_id(("known", 1, "0.04"), ("fits", 1, "0.14"), ("less", 1, "0.01")))

    assert offered(run) == {rows["fits"].req_id: ("price", Decimal("0.142"))}
