"""Keys, budgets, credits, holds, prices and the first call."""

import json
import os
import re
import subprocess
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from billing.models import AuditEvent, Budget, Rate
from providers.adapters import ADAPTERS
from providers.models import Upstream
from tenants.models import ApiKey
from tests.billing.dashboard.conftest import text_of
from tests.support.books import key_for, reserve, rows_of, settle, top_up
from tests.support.pages import client_as

KEY = {"name": "Production", "scopes": ["call", "read"]}


def test_a_key_is_shown_once_keeps_its_limits_and_dies_at_once(server, upstream, acme, owner):
    upstream("openai")
    acme.time_zone = "Asia/Tokyo"
    acme.save()
    limits = {
        "upstreams": ["openai"],
        "models": "gpt-4o-mini, o3*",
        "requests_per_minute": 9,
        "max_concurrent": 2,
    }

    made = owner.post("/t/acme/keys/new", KEY | limits | {"expires_at": "2099-01-01T09:00"})

    secret, key = re.search(r"tb_\w{64}", made.text)[0], ApiKey.objects.get()
    assert "no-store" in made["cache-control"]
    assert (key.models, key.expires_at) == (["gpt-4o-mini", "o3*"], datetime(2099, 1, 1, tzinfo=UTC))
    listing = text_of(owner.get("/t/acme/keys"))
    assert "9 a minute 2 at once until Jan 1, 2099" in listing and secret not in listing
    assert [server.chat(secret, model=model).status_code for model in ("gpt-4o-mini", "gpt-4o")] == [200, 403]

    assert 'value="2099-01-01T09:00:00"' in owner.get(f"/t/acme/keys/{key.pk}").text
    owner.post(f"/t/acme/keys/{key.pk}", KEY)
    assert server.chat(secret, model="gpt-4o").status_code == 200

    assert owner.get(f"/t/acme/keys/{key.pk}/revoke").status_code == 405
    owner.post(f"/t/acme/keys/{key.pk}/revoke")
    assert server.chat(secret).status_code == 401
    assert "revoked and cannot change" in text_of(owner.post(f"/t/acme/keys/{key.pk}", KEY))
    assert {event.actor for event in AuditEvent.objects.all()} == {f"user:{owner.user.username}"}


def test_a_bad_key_gets_its_message_and_keeps_what_was_typed(owner):
    for wrong, message in [
        ({"name": " "}, "This field is required"),
        ({"scopes": []}, "Choose at least one"),
        ({"scopes": ["meter"]}, "not one of the available choices"),
        ({"requests_per_minute": "lots"}, "Enter a whole number"),
        ({"max_concurrent": 10**12}, "less than or equal to"),
        ({"expires_at": "2020-01-01T00:00"}, "This time has passed"),
        ({"expires_at": "9999-12-31T23:59"}, "Give a time in the years"),
        ({"models": "m" * 201}, "at most 200 characters"),
    ]:
        page = owner.post("/t/acme/keys/new", KEY | {"models": "gpt-5"} | wrong)
        assert message in text_of(page) and f'value="{wrong.get("models", "gpt-5")}"' in page.text
    assert not ApiKey.objects.exists()


def test_only_the_operator_changes_a_meter_key(acme, owner):
    client_as("operator").post("/t/acme/keys/new", KEY | {"scopes": ["meter"]})

    assert owner.post(f"/t/acme/keys/{ApiKey.objects.get().pk}", KEY).status_code == 403
    assert ApiKey.objects.get().scopes == ["meter"]


def test_a_budget_is_set_shown_changed_and_removed(acme, owner):
    settle(reserve(acme), "0.3")
    reserve(acme, "0.1")
    for credits, message in [("1,000", "no commas"), ("-1", "This is negative"), ("1e99", "too large")]:
        assert message in text_of(owner.post("/t/acme/budgets", {"credits": credits, "period": "month"}))

    page = owner.post("/t/acme/budgets", {"credits": "45", "period": "month"}, follow=True)

    assert "Whole tenant Nearly used 45 a month 30.00 10.00 5.00" in text_of(page)
    url = f"/t/acme/budgets/{Budget.objects.get().pk}"
    assert "Whole tenant 100 a month 30.00 10.00 60.00" in text_of(
        owner.post(url, {"credits": 100}, follow=True)
    )
    assert "No budgets" in text_of(owner.post(f"{url}/delete", follow=True))


def test_an_owner_cannot_loosen_the_operators_budget(owner):
    client_as("operator").post("/t/acme/budgets", {"credits": "5", "period": "day"})
    url = f"/t/acme/budgets/{Budget.objects.get().pk}"

    assert [owner.post(path, {"credits": 9}).status_code for path in (url, f"{url}/delete")] == [403, 403]
    assert Budget.objects.get().credits == 5 and url not in owner.get("/t/acme/budgets").text


def test_lots_are_exact_and_in_the_order_of_drawing(acme, owner):
    top_up(acme, 20, source="grant", expires_at=timezone.now() + timedelta(days=1))
    top_up(acme, 50, expires_at=timezone.now() + timedelta(days=9))
    settle(reserve(acme), "0.3")

    page = owner.get("/t/acme/credits")

    assert [(lot.credits, lot.remaining) for lot in page.context["page"]] == [(50, 40), (1000, 1000), (20, 0)]
    assert "Next to expire 40.00" in text_of(page)


def test_holds_tell_calls_from_jobs(story):
    page = text_of(client_as("viewer", story.tenant).get("/t/acme/holds"))

    assert "Held 4.11 credits By 1 call in flight 2.74 By 1 pending job 1.37" in page


def test_prices_are_at_the_tenants_rate_and_only_for_what_it_may_call(acme, owner):
    for provider in ("openai", "anthropic"):
        Upstream.objects.create(name=provider, provider=provider, credential="secret")
    acme.upstreams, acme.models = ["openai"], ["gpt-4o", "gpt-4o-mini", "claude-*"]
    acme.save()
    Rate.objects.create(tenant=acme, model="gpt-4o-mini", credits_per_usd=200)

    page = text_of(owner.get("/t/acme/prices"))

    assert "gpt-4o openai 250.00 125.00 1,000.00" in page and "gpt-4o-mini openai 30.00 15.00 120.00" in page
    assert "claude" not in page and "gpt-5" not in page
    assert "gpt-4o openai" not in text_of(owner.get("/t/acme/prices?q=MINI"))


def test_the_first_call_snippets_run_as_pasted(server, upstream, acme, owner, monkeypatch, capsys):
    monkeypatch.setenv("TOLLBOOK_KEY", key_for(acme))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    chatty = [name for name, adapter in ADAPTERS.items() if any(r.endpoint == "chat" for r in adapter.routes)]

    def snippet(provider, language):
        return owner.get("/t/acme/first-call", {"upstream": provider, "language": language}).context["code"]

    for provider in {*chatty, "anthropic"}:
        simulator = upstream(provider)
        reply = subprocess.run(
            snippet(provider, "curl"), shell=True, capture_output=True, env=os.environ
        ).stdout
        assert simulator.text in json.dumps(json.loads(reply)), provider
    for provider in ("openai", "anthropic", "gemini"):
        exec(snippet(provider, "python"), {})
        assert simulator.text in capsys.readouterr().out
    assert [row.model for row in rows_of(acme) if row.basis != "actual" or not row.credits] == []

    acme.models = ["text-embedding-*", "gpt-5*"]
    acme.save()
    assert '"model": "gpt-5"' in snippet("openai", "curl")
    upstream("replicate")
    assert f"{server.url}/p/replicate" in text_of(owner.get("/t/acme/first-call?upstream=replicate"))
