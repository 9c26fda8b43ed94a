"""Key rotation, upstreams from the environment, the doctor and the metrics."""

import io
from contextlib import suppress
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from billing import tallies
from billing.models import Reservation, Tally
from providers.adapters import ADAPTERS
from providers.models import Upstream
from tenants.models import ApiKey
from tests.support.books import TenantFactory, key_for, reserve, settle
from tests.support.gateway import free_port
from tollbook.local.secrets import new_secret
from tollbook.upstreams import adopt_provider_keys

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def openai():
    return Upstream.objects.create(name="openai", provider="openai", credential="sk-precious")


def doctor():
    """Whether it passed, and the problems that it named."""
    passed, printed = False, io.StringIO()
    with suppress(CommandError):
        call_command("doctor", stdout=printed)
        passed = True
    return passed, [line for line in printed.getvalue().splitlines() if line.startswith("problem")]


def test_after_a_rotation_the_old_key_can_go(openai, settings):
    new = new_secret()
    settings.ENCRYPTION_KEYS = [new, *settings.ENCRYPTION_KEYS]

    call_command("rotate_key", stdout=io.StringIO())

    settings.ENCRYPTION_KEYS = [new]
    assert Upstream.objects.get().credential == "sk-precious"


def test_a_rotation_without_the_old_key_changes_nothing(openai, settings):
    settings.ENCRYPTION_KEYS = [new_secret()]

    with pytest.raises(CommandError, match="upstream openai"):
        call_command("rotate_key")

    assert Upstream.objects.get().encrypted_credential == openai.encrypted_credential


def test_the_environment_adds_upstreams_but_never_overrules_the_operator(openai, monkeypatch):
    Upstream.objects.create(name="groq", provider="groq", credential="old", retired_at=timezone.now())
    for adapter in ADAPTERS.values():
        monkeypatch.delenv(adapter.credential_variable, raising=False)
    for name, key in {"OPENAI": "sk-other", "GROQ": "gsk", "ANTHROPIC": "sk-ant\n", "XAI": "tb_ours"}.items():
        monkeypatch.setenv(f"{name}_API_KEY", key)

    notes = " ".join(adopt_provider_keys())

    live = {upstream.name: upstream.credential for upstream in Upstream.objects.filter(retired_at=None)}
    assert live == {"openai": "sk-precious", "anthropic": "sk-ant"}
    assert "OPENAI_API_KEY is not used" in notes and "sk-" not in notes


def test_the_doctor_passes_a_sound_installation(openai):
    assert doctor() == (True, [])


def test_the_doctor_names_each_fault(openai, settings):
    reserve(TenantFactory(credits=1000))
    Reservation.objects.update(deadline=timezone.now() - timedelta(hours=1))
    settings.ENCRYPTION_KEYS = [new_secret()]
    settings.LOCAL_BROKER, settings.CELERY_BROKER_URL = False, f"redis://127.0.0.1:{free_port()}"
    connection.cursor().execute("SET synchronous_commit = off")

    passed, problems = doctor()

    connection.close()
    assert not passed
    causes = ["CELERY_BROKER_URL", "synchronous_commit", "upstream openai", "holds to reap"]
    assert [cause for cause, problem in zip(causes, problems, strict=True) if cause in problem] == causes


def test_metrics_show_the_books(client):
    tallies.flush()
    Tally.objects.all().delete()
    tenant = TenantFactory(slug="acme", credits=1000)
    settle(reserve(tenant), "0.25")
    reserve(tenant, "2")
    tallies.count(Tally.Kind.REFUSAL, "insufficient_credits", tenant_id=tenant.pk)
    tallies.flush()

    page = client.get("/metrics", headers={"authorization": f"Bearer {key_for(None, scopes=['operator'])}"})

    families = text_string_to_metric_families(page.text)
    figures = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert figures["tollbook_calls_in_flight",] == 1
    assert figures["tollbook_ledger_rows_total",] == 2
    assert figures["tollbook_available_credits", "acme"] == 775
    assert figures["tollbook_today_cost_usd", "succeeded", "openai"] == 0.25
    assert figures["tollbook_refusals_total", "insufficient_credits"] == 1


def test_metrics_need_a_live_operator_key(client):
    revoked = key_for(None, scopes=["operator"])
    ApiKey.objects.update(revoked_at=timezone.now())
    expired = key_for(None, scopes=["operator"], expires_at=timezone.now() - timedelta(seconds=1))
    keys = ["", revoked, expired, key_for(TenantFactory()), key_for(None, scopes=["runner"])]

    statuses = [
        client.get("/metrics", headers={"authorization": f"Bearer {key}"}).status_code for key in keys
    ]

    assert statuses == [401, 401, 401, 403, 403]
