from datetime import timedelta
from decimal import Decimal

from django.utils import timezone

from billing import book, catalog, reports
from billing.admin.prices import in_force
from billing.models import Rate
from providers.models import PriceOverride
from providers.outcomes import Outcome, Status, Unpriced
from providers.usage import Usage
from tests.billing.admin.forms import errors, submit
from tests.support.books import TenantFactory, account_of, problems, reserving, rows_of, settle

MINI = "/admin/prices/model?provider=openai&model=gpt-4o-mini"
NEW = {"provider": "openai", "model": "new-model"}


def input_price(model="gpt-4o-mini", days_ahead=0):
    table = catalog.fresh().pricing.prices.current(timezone.now() + timedelta(days=days_ahead))
    return table.tariff("openai", model).prices["input_cost_per_token"] * 10**6


def unpriced_call(tenant, model="new-model"):
    operation = reserving(tenant, "0.05", model=model)
    operation.quote.stamp = in_force().stamp
    usage = Usage(input_tokens=1000, output_tokens=500)
    outcome = Outcome(
        status=Status.SUCCEEDED, missing=Unpriced.MODEL_UNKNOWN, usage=usage, usage_source="provider"
    )
    settle(book.apply_one(operation), outcome)


def test_an_override_applies_until_it_is_withdrawn(operator):
    assert "$0.15" in operator.get("/admin/prices/?q=4o+mini&provider=openai").text

    submit(operator, MINI, input_per_million="2", prices="input_per_million_batch = 0.5")
    submit(operator, MINI, output_per_million="9")

    assert input_price() == 2
    latest = PriceOverride.objects.latest("id")
    assert len(latest.prices) == 3
    operator.post(f"/admin/prices/overrides/{latest.pk}/do/withdraw")
    assert input_price() == Decimal("0.15")


def test_canceling_a_scheduled_override_leaves_the_one_in_force(operator):
    submit(operator, MINI, input_per_million="2")
    submit(
        operator, MINI, input_per_million="3", effective_at=f"{timezone.now() + timedelta(1):%Y-%m-%dT%H:%M}"
    )
    assert (input_price(), input_price(days_ahead=2)) == (2, 3)

    for override in PriceOverride.objects.all():
        operator.post(f"/admin/prices/overrides/{override.pk}/do/cancel")

    assert (input_price(), input_price(days_ahead=2)) == (2, 2)


def test_a_bad_price_is_named_beside_its_field(operator):
    bad = [("output_per_million", "$2"), ("output_per_million", "-1"), ("prices", "inptu = 1"), ("model", "")]
    for name, typed in bad:
        page = submit(operator, MINI, input_per_million="2", **{name: typed})
        assert (list(errors(page)), page.context["form"][name].value()) == ([name], typed)
    assert "at least one" in errors(submit(operator, MINI))["input_per_million"]
    assert not PriceOverride.objects.exists()


def test_a_model_is_priced_from_the_home_page_and_its_requests_are_corrected_once(operator, acme):
    own = TenantFactory(operator_exempt=True)
    unpriced_call(acme)
    unpriced_call(own)
    Rate.objects.create(credits_per_usd=500)
    (listed,) = operator.get("/admin/").context["unpriced"]

    typed = NEW | {"input_per_million": "2", "output_per_million": "8"}
    assert "Preview corrections" in operator.post(listed["form_url"], typed, follow=True).text
    preview = operator.post("/admin/reconciliations/unpriced", NEW).url
    for _ in range(2):
        operator.post(f"{preview}do/book")

    for tenant in (acme, own):
        _, correction = rows_of(tenant)
        assert (correction.cost_usd, correction.credits) == (Decimal("0.006"), Decimal("0.6"))
        assert (correction.actor, problems(tenant)) == (f"user:{operator.user.email}", [])
    assert (account_of(acme).balance, reports.attention().unpriced_models) == (Decimal("999.4"), [])
