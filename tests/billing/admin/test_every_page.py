import re
from decimal import Decimal

import pytest
from django.test import Client
from django.urls import reverse

from billing import tallies
from billing.admin.navigation import ADMIN_LINKS
from billing.admin.urls import urlpatterns
from billing.models import Budget, ParkedOperation, Tally
from billing.services import keys, prices, rates, tenants, upstreams
from providers.outcomes import Outcome, Status, Unpriced
from tests.billing.admin.test_work import pending_job
from tests.billing.reports.history import call
from tests.support.books import top_up
from tests.support.pages import client_as, person

MARKUP = "<i>x</i>"


def paths(patterns, prefix="/admin/"):
    for pattern in patterns:
        route = prefix + re.sub("<[^>]+>", "1", str(pattern.pattern))
        yield from paths(pattern.url_patterns, route) if hasattr(pattern, "url_patterns") else [route]


def test_only_an_operator_finds_any_page(acme):
    owner, every = client_as("owner", acme), list(paths(urlpatterns))

    assert {owner.get(path).status_code for path in every} == {404}
    assert {owner.post(path).status_code for path in every} == {404}
    assert {Client().get(path).url.partition("?")[0] for path in every} == {"/sign-in"}


def test_every_page_in_the_sidebar_opens_on_an_empty_installation(operator):
    for link in ADMIN_LINKS:
        path = reverse(link.url_name)
        assert f'href="{path}" aria-current="page"' in operator.get(path).text


def test_every_link_leads_to_a_page_and_no_name_becomes_markup(operator):
    tenant = tenants.create_tenant(actor=MARKUP, slug="acme", name=MARKUP, models=[MARKUP, "*"])
    top_up(tenant, 3)
    person("owner", tenant)
    Budget.objects.create(tenant=tenant, period="day", credits=5000, user=MARKUP)
    upstream = upstreams.create_upstream(actor="t", name="openai", provider="openai", credential="sk-1")
    keys.create_key(tenant, actor="t", by_operator=True, name=MARKUP, scopes=["meter"])
    prices.override_price(model=MARKUP, prices={"input_per_million": 1}, actor="t")
    rates.set_rate(rates.draft_rate(credits_per_usd=Decimal(130), model=MARKUP), actor=MARKUP)
    pending_job(tenant, upstream, last_error=MARKUP, model=MARKUP)
    call(tenant, Outcome(status=Status.SUCCEEDED, missing=Unpriced.MODEL_UNKNOWN, model=f"new {MARKUP}"))
    ParkedOperation.objects.create(tenant=tenant, req_id="req_1", operation=b"{", error=MARKUP)
    tallies.count(Tally.Kind.UNKNOWN_USAGE, MARKUP, f"openai/{MARKUP}")
    tallies.flush()

    seen, waiting = set(), ["/admin/"]
    while waiting:
        page = operator.get(path := waiting.pop())
        assert page.status_code == 200 and MARKUP not in page.text, path
        for href in re.findall(r'href="(/admin/[^"#]*)', page.text):
            if (kind := re.sub(r"\d+|\?.*", "", href)) not in seen:
                seen.add(kind)
                waiting.append(href.replace("&amp;", "&"))
    assert {
        "/admin/parked//",
        "/admin/rates//",
        "/admin/prices/overrides//",
        "/admin/tenants/acme/edit",
    } <= seen


@pytest.mark.parametrize(
    "address", ["upstreams/?encrypted_credential__startswith=g", "audit/?q=%00", "jobs/?tenant__name=x"]
)
def test_a_filter_that_a_list_does_not_offer_is_dropped_with_a_message(operator, address):
    assert "a filter that this list cannot use" in operator.get(f"/admin/{address}", follow=True).text


def test_odd_addresses_are_no_error(operator):
    odd = [
        "tenants/?p=x&o=99.-x",
        f"audit/?p={10**30}",
        "?days=x&page=x",
        "prices/?q=%00&provider=x",
        "usage?by=x",
    ]
    missing = ["audit/x/", f"rates/{10**30}/", "tenants/%00/", "tenants/nobody/top-up", "jobs/req_1/"]

    assert {operator.get(f"/admin/{address}").status_code for address in odd} == {200}
    assert {operator.get(f"/admin/{address}").status_code for address in missing} == {404}
