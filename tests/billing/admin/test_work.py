from datetime import timedelta

from django.utils import timezone

from billing.book import parking
from billing.models import AuditEvent, Job, ParkedOperation, Reservation
from providers.models import Upstream
from tests.billing.reports.history import job
from tests.support.books import account_of, reserve, rows_of, settling


def pending_job(tenant, upstream, **fields):
    now = timezone.now()
    terms = {"job_id": "job_1", "hold": 1, "submitted_at": now, "due_at": now + timedelta(hours=1)}
    return Job.objects.create(req_id=job(tenant).req_id, tenant=tenant, upstream=upstream, **terms | fields)


def listed(client, address):
    return [row.pk for row in client.get(f"/admin/{address}").context["list"].result_list]


def test_a_job_is_found_by_either_id_and_polled_now(operator, acme):
    pending = pending_job(acme, Upstream.objects.create(name="openai", provider="openai", credential="sk-1"))

    for query in ("q=job_1", f"q={pending.pk}", "tenant=acme&state__exact=pending"):
        assert listed(operator, f"jobs/?{query}") == [pending.pk]
    assert listed(operator, "jobs/?state__exact=abandoned") == []
    operator.post(f"/admin/jobs/{pending.pk}/do/poll")
    assert Job.objects.get().due_at <= timezone.now()


def test_only_a_stranded_hold_can_be_settled_from_the_page(operator, acme):
    live, stranded, pending = reserve(acme), reserve(acme, "1", "0.25"), job(acme)
    Reservation.objects.filter(pk=stranded.req_id).update(deadline=timezone.now())
    for state, hold in (("in_flight", live), ("stranded", stranded), ("pending", pending)):
        assert listed(operator, f"reservations/?state={state}") == [hold.req_id]

    pages = [operator.post(f"/admin/reservations/{h.req_id}/do/reap", follow=True) for h in (live, stranded)]

    assert "not stranded" in pages[0].text and "settled at the floor" in pages[1].text
    assert (rows_of(acme)[-1].basis, account_of(acme).balance, account_of(acme).held) == ("floor", 975, 101)
    assert AuditEvent.objects.first().subject == stranded.req_id


def test_a_parked_operation_stays_until_it_is_booked(operator, acme):
    hold = reserve(acme)
    for fact in (b"{", parking.encode(settling(hold, "0.5"))):
        parking.park(acme.pk, hold.req_id, fact, ValueError("It broke."))

    pages = [operator.post(f"/admin/parked/{pk}/do/retry", follow=True) for pk in listed(operator, "parked/")]

    assert "stays parked" in pages[0].text and "It is booked" in pages[1].text
    assert (ParkedOperation.objects.count(), account_of(acme).balance) == (1, 950)
