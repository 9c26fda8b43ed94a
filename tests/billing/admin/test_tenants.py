from decimal import Decimal
from io import StringIO

import pytest
from django.core.management import call_command

from billing.book import Reason, Refused
from billing.ledger import store as ledger
from billing.models import AuditEvent, Lot
from billing.services import tenants
from providers.models import Upstream
from tenants.models import ApiKey, Tenant, digest
from tests.billing.admin.forms import as_given, errors, submit
from tests.support.books import account_of, problems, reserve


def test_a_tenant_is_made_from_its_name_and_the_log_says_by_whom(operator):
    page = submit(operator, "/admin/tenants/add", name="Acme Inc.", show_cost="on")

    tenant = Tenant.objects.get()
    assert (tenant.slug, tenant.show_cost, tenant.operator_exempt) == ("acme-inc", True, False)
    assert page.redirect_chain == [("/admin/tenants/acme-inc/", 302)]
    assert f"user:{operator.user.email}" in operator.get("/admin/audit/?tenant=acme-inc&q=create").text
    assert "Nothing matches" in operator.get("/admin/audit/?tenant=other").text


def test_a_bad_value_gets_a_message_beside_it_and_what_was_typed_stays(operator, acme):
    for name, typed in (("slug", "acme"), ("time_zone", "Paris"), ("max_concurrent", "many")):
        page = submit(operator, "/admin/tenants/add", name="Second", **{name: typed})

        assert list(errors(page)) == [name]
        assert f'value="{typed}"' in page.text and 'value="Second"' in page.text
    assert Tenant.objects.count() == 1


def test_limits_that_are_set_on_the_page_stop_the_next_call(operator, acme):
    submit(operator, "/admin/tenants/acme/edit", models="gpt-4o*, o3", requests_per_minute="1")

    with pytest.raises(Refused) as other_model:
        reserve(acme, model="claude")
    reserve(acme)
    with pytest.raises(Refused) as second:
        reserve(acme)
    assert (other_model.value.reason, second.value.reason) == (Reason.MODEL_NOT_ALLOWED, Reason.RATE_LIMITED)


def test_saving_unchanged_settings_keeps_every_limit_even_to_a_retired_upstream(operator, acme):
    Upstream.objects.create(name="live", provider="openai", credential="sk-1")
    tenants.update_tenant(
        acme, actor="t", upstreams=["gone"], scopes=["call"], max_concurrent=0, models=["a*"]
    )

    assert "Saved" in submit(operator, "/admin/tenants/acme/edit").text
    assert AuditEvent.objects.filter(action="tenant.update").count() == 1


def test_a_tenant_is_suspended_closed_and_reactivated(operator, acme):
    for button, state in (("suspend", "suspended"), ("close", "closed"), ("activate", "active")):
        path = f"/admin/tenants/acme/do/{button}"
        assert path in operator.get("/admin/tenants/acme/").text
        assert operator.get(path).status_code == 405
        operator.post(path)
        assert Tenant.objects.get().state == state


@pytest.mark.parametrize(
    ("form", "typed", "balance"),
    [
        ("top-up", {"credits": "250", "source": "purchase", "paid_usd": "2", "reference": "Invoice 7"}, 1250),
        ("adjust", {"credits": "-25", "reason": "Counted twice"}, 975),
    ],
)
def test_a_double_click_books_once_and_a_new_form_books_again(operator, acme, form, typed, balance):
    path = f"/admin/tenants/acme/{form}"
    sent = as_given(operator, path) | typed

    assert [operator.post(path, sent).status_code for _ in range(2)] == [302, 302]

    assert account_of(acme).balance == balance
    assert ledger.rows(acme.pk)[-1].actor == f"user:{operator.user.email}"
    assert AuditEvent.objects.filter(actor__startswith="user:").count() == 1
    submit(operator, path, **typed)
    assert (account_of(acme).balance, problems(acme)) == (2 * balance - 1000, [])


def test_a_form_that_is_sent_again_with_other_figures_asks_first(operator, acme):
    path = "/admin/tenants/acme/adjust"
    sent = as_given(operator, path) | {"credits": "5", "reason": "Goodwill"}
    operator.post(path, sent)

    page = operator.post(path, sent | {"credits": "7"})

    assert "already booked" in page.text and account_of(acme).balance == 1005
    operator.post(
        path, sent | {"credits": "7", "idempotency_key": page.context["form"]["idempotency_key"].value()}
    )
    assert account_of(acme).balance == 1012


def test_money_does_not_move_without_a_reason_or_on_a_bad_figure(operator, acme):
    good = {"credits": "5", "source": "grant", "reference": "Trial", "reason": "Why"}
    for form, name, typed in (
        *(("top-up", "credits", bad) for bad in ("1,000", "-1", "0", "NaN", "1e40", "0.0000000001")),
        ("top-up", "reference", " "),
        ("top-up", "expires_at", "2020-01-01T00:00"),
        ("adjust", "reason", " "),
    ):
        page = submit(operator, f"/admin/tenants/acme/{form}", **good | {name: typed})
        assert list(errors(page)) == [name], typed
    assert account_of(acme).balance == 1000
    assert not Lot.objects.filter(credits=Decimal(5))


def test_a_meter_key_is_shown_once_and_can_be_revoked(operator, acme):
    page = submit(operator, "/admin/keys/add?kind=meter&tenant=acme", name="Backend")

    key, secret = ApiKey.objects.get(), page.context["secret"]
    assert (key.tenant, key.scopes, key.digest) == (acme, ["meter"], digest(secret))
    assert secret in page.text and secret not in operator.get(f"/admin/keys/{key.pk}/").text
    operator.post(f"/admin/keys/{key.pk}/do/revoke")
    assert ApiKey.objects.get().revoked_at


def test_only_a_meter_key_has_a_tenant(operator, acme):
    for kind, tenant, says in (
        ("meter", "", "whose"),
        ("operator", "acme", "Only"),
        ("meter", "Acm", "acme?"),
    ):
        assert (
            says in errors(submit(operator, "/admin/keys/add", name="K", kind=kind, tenant=tenant))["tenant"]
        )
    assert not ApiKey.objects.exists()


def test_a_key_from_the_command_line_is_in_the_audit_log(operator, settings):
    settings.LOCAL_DATABASE = False  # or it would migrate first
    call_command("operator_key", name="Deploys", stdout=StringIO())

    assert "name: Deploys" in operator.get("/admin/audit/?q=cli:").text
