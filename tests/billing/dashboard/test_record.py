from decimal import Decimal

from django.utils import timezone

from billing import book
from billing.models import Job, JobPoll
from providers.models import Upstream
from providers.outcomes import Cost, Item, Outcome, Status
from tests.billing.dashboard.conftest import text_of
from tests.billing.reports.history import call, job, tokens
from tests.support.books import reserve, settle
from tests.support.pages import client_as


def record(client, request):
    return text_of(client.get(f"/t/acme/records/{request.req_id}", headers={"hx-request": "true"}))


def test_a_charge_is_a_sum_in_credits_or_in_dollars_at_the_rate(story):
    in_credits = record(client_as("viewer", story.tenant), story.call)
    in_dollars = record(client_as("operator"), story.call)

    assert (
        "Input tokens 1,200 × 20.55 /M 0.02466 Output tokens 300 × 82.2 /M 0.02466 Credits charged 0.04932"
        in in_credits
    )
    assert "1.37 credits were held while it ran, and 1.32068 of them were released" in in_credits
    assert "Input tokens 1,200 × $0.15 /M $0.00018" in in_dollars
    assert "Provider cost $0.00036 Credits per dollar, as captured with the hold × 137" in in_dollars


def test_every_kind_of_record_is_explained(story):
    viewer, tenant = client_as("viewer", story.tenant), story.tenant
    book.apply_one(
        book.Reverse(tenant_id=tenant.pk, req_id=story.top_up.req_id, reason="Chargeback", actor="x")
    )

    for request, words in [
        (story.error, "answered with an error before doing any work, so nothing is charged"),
        (story.floor, "It may have been billed, so the floor applies"),
        (story.no_price, "a model that has no price, so the floor applies"),
        (story.corrected, "Change to the balance, against the first charge of 1.37 +1.3289"),
        (story.refunded, "Refund of 0.0822"),
        (story.failed_job, "The job failed and the provider billed none of it"),
        (story.pending_job, "1.37 credits held The provider has taken the job"),
        (story.in_flight, "2.74 credits held This call is in flight"),
        (story.adjustment, "−5 credits The operator changed the balance by hand"),
        (story.top_up, "The operator took this top-up back"),
    ]:
        assert words in record(viewer, request), words


def test_a_floor_that_was_priced_later_does_not_claim_an_old_price(story):
    settle(story.no_price, tokens(1000, 0))

    assert "The correction It has since been priced" in record(client_as("operator"), story.no_price)


def test_every_ending_has_words_whether_or_not_work_began(acme, owner):
    for status in Status:
        for work_began in (True, False):
            page = record(owner, job(acme, ending=Outcome(status=status, work_began=work_began)))
            assert "so the floor applies" in page or "so nothing is charged" in page, status


def test_a_charge_above_its_hold_and_one_that_was_rounded_say_so(acme, owner):
    assert "It came to 0.5 more, and is charged in full" in record(owner, call(acme, tokens(100_000, 0)))
    sliver = Cost(items=[Item("output_seconds", Decimal("0.333333333333333"), Decimal("0.000000123456789"))])
    page = record(owner, call(acme, Outcome(status=Status.SUCCEEDED, cost=sliver)))
    assert "Credits charged, rounded up once 0.000004116" in page


def test_a_job_shows_its_two_rows_with_the_polls_between(story):
    viewer, req_id = client_as("viewer", story.tenant), story.settled_job.req_id
    now = timezone.now()
    Job.objects.create(
        req_id=req_id, tenant=story.tenant, upstream=Upstream.objects.get(), hold=1, submitted_at=now
    )
    looks = [("running", "in_progress")] * 11 + [("garbled", ""), ("succeeded", "completed")]
    for attempt, (state, word) in enumerate(looks, 1):
        poll = {"attempt": attempt, "state": state, "provider_state": word, "error": "Our account is broke"}
        JobPoll.objects.create(job_id=req_id, at=now, by="poller", duration_ms=1, **poll)

    page = record(viewer, story.settled_job)

    order = [
        "Submit Row",
        "in_progress × 11",
        "polls 1–11",
        "garbled",
        "completed",
        "Settlement Row",
        "1,000 in, 500 out",
    ]
    assert sorted(order, key=page.index) == order
    assert "Our account" not in page


def test_polling_ends_with_the_request(acme, owner):
    hold = reserve(acme)
    url = f"/t/acme/records/{hold.req_id}"
    assert f'hx-get="{url}?seen=0.0"' in owner.get(url).text
    assert owner.get(f"{url}?seen=0.0", headers={"hx-request": "true"}).status_code == 204

    settle(hold, "0.5")

    filled = owner.get(f"{url}?seen=0.0", headers={"hx-request": "true"})
    assert "−50 credits" in text_of(filled) and "hx-get" not in filled.text and "<html" not in filled.text
