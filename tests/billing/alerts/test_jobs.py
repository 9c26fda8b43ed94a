import json

from billing import book
from billing.alerts import watch
from billing.book.operations import JobTerms
from billing.models import Alert
from providers.models import Upstream
from providers.outcomes import Outcome, Status
from providers.usage import Ref
from tests.billing.alerts.conftest import fired, send, subscribe
from tests.support.books import costing, reserving


def submit(tenant, count=1):
    upstream, _ = Upstream.objects.get_or_create(name="openai", provider="openai")
    submits = []
    for op in [reserving(tenant, "0.03", caller=book.Caller(user="ann")) for _ in range(count)]:
        terms = JobTerms(
            upstream_id=upstream.pk,
            ref=Ref("response", op.req_id),
            handle="{}",
            quote=op.quote,
            first_poll_seconds=2,
        )
        about = {"tenant_id": tenant.pk, "req_id": op.req_id, "job_id": f"resp_{op.req_id}"}
        book.apply([op, book.Submit(**about, outcome=Outcome(status=Status.SUCCEEDED), terms=terms)])
        submits.append(about)
    return submits


def end(job, outcome):
    book.apply_one(book.EndJob(**job, outcome=outcome))


def test_a_job_that_settles_is_announced_once_and_without_its_cost(acme, endpoint):
    subscribe(acme, endpoint.url)
    [job] = submit(acme)

    end(job, costing("0.0123"))
    end(job, costing("0.0123"))
    send()

    [payload] = endpoint.payloads
    assert payload["type"] == "job.settled"
    expected = {
        "req_id": job["req_id"],
        "status": "succeeded",
        "credits": "1.23",
        "basis": "actual",
        "user": "ann",
    }
    assert expected.items() <= payload["data"].items()
    assert not [word for word in ("0.0123", "usd", "cost", '"100"') if word in json.dumps(payload)]


def test_an_abandoned_job_and_its_late_truth_are_both_announced(acme, endpoint):
    subscribe(acme, endpoint.url)
    [job] = submit(acme)

    for outcome in (Outcome(status=Status.ABANDONED), Outcome(status=Status.ABANDONED), costing("0.01")):
        end(job, outcome)
        send()

    told = [(p["type"], p["data"]["credits"], p["data"]["corrected"]) for p in endpoint.payloads]
    assert told == [("job.abandoned", "3", False), ("job.settled", "1", True)]


def test_an_abandoned_job_that_an_invoice_prices_is_not_abandoned_again(acme, endpoint):
    subscribe(acme, endpoint.url)
    [job] = submit(acme)

    end(job, Outcome(status=Status.ABANDONED))
    end(job, costing("0.01", Status.ABANDONED))

    assert fired(acme) == ["job.abandoned", "job.settled"]


def test_with_no_subscriber_only_an_abandoned_job_is_kept(acme):
    settled, abandoned = submit(acme, 2)
    end(settled, costing("0.01"))
    end(abandoned, Outcome(status=Status.ABANDONED))
    assert fired(acme) == ["job.abandoned"]


def test_pending_jobs_alert_at_each_doubling_and_again_after_they_drain(acme, settings):
    def levels():
        watch.look()
        return [alert.data["threshold"] for alert in Alert.objects.filter(tenant=None).reverse()]

    settings.ALERT_PENDING_JOBS = 3
    jobs = submit(acme, 2)
    assert levels() == []
    jobs += submit(acme, 2)
    assert levels() == levels() == [3]
    jobs += submit(acme, 9)
    assert levels() == [3, 12]
    while len(jobs) > 1:
        end(jobs.pop(), costing("0"))
        if len(jobs) in (7, 2, 1):
            assert levels() == [3, 12]
    submit(acme, 2)
    assert levels() == [3, 12, 3]
