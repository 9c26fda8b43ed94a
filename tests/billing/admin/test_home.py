from decimal import Decimal

from django.utils import timezone

from billing import book, tallies
from billing.models import ParkedOperation, Rate, Reservation, Tally
from providers.outcomes import Status
from tests.billing.admin.forms import errors
from tests.billing.reports.history import call, job
from tests.support.books import TenantFactory, reserve


def test_the_home_page_adds_up_margin_and_keeps_our_own_spend_apart(operator, acme):
    cheap = TenantFactory(slug="cheap", credits=1000)
    Rate.objects.create(credits_per_usd=150)
    Rate.objects.create(credits_per_usd=90, tenant=cheap)
    call(acme, "2")
    call(cheap, "1")
    call(TenantFactory(slug="own", operator_exempt=True), "5")

    page = operator.get("/admin/")

    for figure in ("$3.90", "$3.00", "$0.90", "23.1% of charges", "$5.00"):
        assert figure in page.text
    assert page.context["chart"].columns[-1].values == {"Provider cost": 3, "Margin": Decimal("0.9")}
    lowest = operator.get("/admin/margins?order=margin")
    assert [line.key for line in lowest.context["page"]] == ["cheap", "acme", "own"]
    assert "−$0.10" in lowest.text


def test_a_total_leads_to_a_tenants_rows_with_its_filters(operator, acme):
    call(acme, "2")
    call(acme, "1", model="other")

    ((group, href),) = operator.get("/admin/usage?model=other").context["groups"]

    assert (group.totals.credits, href) == (100, "/t/acme/activity?model=other")
    bad = operator.get("/admin/usage?since=yesterday")
    assert list(errors(bad)) == ["since"] and 'value="yesterday"' in bad.text


def test_all_that_needs_attention_is_listed_with_the_gravest_first(operator, acme):
    assert operator.get("/admin/").context["concerns"] == []
    Reservation.objects.filter(pk=reserve(acme).req_id).update(deadline=timezone.now())
    job(acme, ending=Status.ABANDONED)
    call(acme, "8")
    ParkedOperation.objects.create(tenant=acme, req_id="req_1", operation=b"{}", error="It broke.")
    tallies.count(Tally.Kind.REFUSAL, book.Reason.RATE_LIMITED.value, "", acme.pk)
    tallies.count(Tally.Kind.UPSTREAM_FAULT, "credential", "openai")
    tallies.count(Tally.Kind.UNKNOWN_USAGE, "odd_tokens", "openai/gpt-4o")
    tallies.flush()

    assert [concern.title for concern in operator.get("/admin/").context["concerns"]] == [
        "1 parked operation",
        "1 stranded hold",
        "The provider behind openai rejected its API key",
        "1 tenant near zero",
        "1 unknown usage field",
        "1 abandoned job in 7 days",
        "1 floor in 7 days",
        "1 refusal in 7 days",
    ]
    details = operator.get("/admin/attention").text
    for part in ("Rate limited", "odd_tokens", "Settlement terminal", "/admin/tenants/acme/top-up"):
        assert part in details
