from billing.models import AuditEvent
from providers.models import Upstream
from tests.billing.admin.forms import errors, submit

SECRET = "sk-never-shown"


def test_a_credential_goes_in_and_never_comes_out(operator):
    refused = submit(operator, "/admin/upstreams/add", provider="azure", credential=SECRET)
    assert errors(refused).keys() == {"base_url", "credential"}

    made = submit(operator, "/admin/upstreams/add", provider="openai", credential=SECRET)

    upstream = Upstream.objects.get()
    assert (upstream.name, upstream.credential) == ("openai", SECRET)
    later = (f"upstreams/{upstream.pk}/edit", "upstreams/", f"audit/{AuditEvent.objects.get().pk}/")
    for page in (refused, made, *(operator.get(f"/admin/{path}") for path in later)):
        assert SECRET not in page.text and upstream.encrypted_credential not in page.text


def test_an_edit_keeps_the_credential_unless_a_new_one_is_typed(operator):
    upstream = Upstream.objects.create(name="main", provider="openai", credential=SECRET)
    path = f"/admin/upstreams/{upstream.pk}/edit"
    typed = {"poll_max_attempts": "9", "ceiling_batches": "2.5", "tenant_requests_per_minute": "60"}

    submit(operator, path, model_names="chat = gpt-4o-mini\r\n\r\n", **typed)
    submit(operator, path)

    upstream.refresh_from_db()
    assert (upstream.credential, upstream.tenant_requests_per_minute) == (SECRET, 60)
    assert (upstream.poll, upstream.hold_ceilings_usd) == ({"max_attempts": 9}, {"batches": "2.5"})
    assert (upstream.model_names, AuditEvent.objects.count()) == ({"chat": "gpt-4o-mini"}, 1)
    submit(operator, path, credential="sk-new")
    assert Upstream.objects.get().credential == "sk-new"
    operator.post(f"/admin/upstreams/{upstream.pk}/do/retire")
    assert Upstream.objects.get().retired_at


def test_each_bad_setting_is_named_beside_its_own_field(operator):
    path = (
        f"/admin/upstreams/{Upstream.objects.create(name='a', provider='openai', credential=SECRET).pk}/edit"
    )
    bad = {
        "base_url": "llm.example.com",
        "timeout_seconds": "0",
        "poll_max_attempts": "1.5",
        "ceiling_batches": "-1",
        "model_names": "chat",
        "tenant_max_concurrent": str(10**12),
    }
    for name, typed in bad.items():
        page = submit(operator, path, **{name: typed})
        assert (list(errors(page)), page.context["form"][name].value()) == ([name], typed)
