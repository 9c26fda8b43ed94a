from datetime import timedelta
from decimal import Decimal

from django.utils import timezone

from billing.models import AuditEvent, Rate
from billing.services import rates
from tests.billing.admin.forms import errors
from tests.billing.reports.history import call
from tests.support.books import reserve

RETUNE = "/admin/rates/retune"


def states():
    return [(rate.credits_per_usd, rate.state) for rate in rates.with_states()]


def test_a_rehearsal_saves_nothing_and_applying_it_charges_the_next_call(operator, acme):
    call(acme, "2")

    page = operator.get(RETUNE, {"credits_per_usd": "150", "tenant": "acme"})

    for figure in ("300.00", "Against 200.00", "$1.00", "Runs out sooner", "Apply 150 now"):
        assert figure in page.text
    assert not Rate.objects.exists()
    operator.post(RETUNE, page.context["terms"])
    assert reserve(acme).credits_per_usd == 150
    assert (Rate.objects.get().tenant, AuditEvent.objects.first().action) == (acme, "rate.create")


def test_a_scheduled_rate_waits_and_is_canceled_even_after_a_double_click(operator, acme):
    terms = {"credits_per_usd": "150", "effective_at": f"{timezone.now() + timedelta(days=1):%Y-%m-%dT%H:%M}"}
    operator.post(RETUNE, terms)
    operator.post(RETUNE, terms)

    assert states() == [(150, "scheduled"), (150, "superseded")]
    assert reserve(acme).credits_per_usd == 100
    assert "a rate of 150</a> is scheduled" in operator.get(RETUNE, {"credits_per_usd": "120"}).text
    page = operator.post(f"/admin/rates/{Rate.objects.first().pk}/do/cancel", follow=True)
    assert "is canceled" in page.text and states() == []


def test_a_rate_that_took_effect_stays(operator, acme):
    for credits, tenant in ((110, None), (120, None), (130, acme)):
        rate = rates.set_rate(rates.draft_rate(credits_per_usd=Decimal(credits), tenant=tenant), actor="t")

    assert "still to come" in operator.post(f"/admin/rates/{rate.pk}/do/cancel", follow=True).text
    assert states() == [(130, "in_force"), (120, "in_force"), (110, "superseded")]


def test_bad_terms_are_neither_rehearsed_nor_applied(operator):
    for name, typed in (("credits_per_usd", "0"), ("tenant", "nobody"), ("effective_at", "2020-01-01T00:00")):
        for send in (operator.get, operator.post):
            page = send(RETUNE, {"credits_per_usd": "150", name: typed})
            assert list(errors(page)) == [name] and f'value="{typed}"' in page.text
    assert not Rate.objects.exists()
