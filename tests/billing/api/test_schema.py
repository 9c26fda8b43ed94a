import io
import json
import shutil
import socket

import pytest
import schemathesis
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from drf_spectacular.management.commands import spectacular
from hypothesis import HealthCheck, Phase, given, settings
from playwright.sync_api import expect, sync_playwright
from schemathesis import GenerationMode

from billing.api import shapes
from billing.ids import new_id
from tenants.models import Tenant
from tests.support.api import ok
from tests.support.books import reserve, settle

EXAMPLES = 4  # for each operation, once with valid requests and once with invalid ones


def test_the_schema_is_valid_and_made_without_a_warning():
    output = io.StringIO()

    call_command(
        spectacular.Command(), "--validate", "--fail-on-warn", "--format=openapi-json", stdout=output
    )

    for path, methods in json.loads(output.getvalue())["paths"].items():
        assert all(
            operation["summary"] and "4XX" in operation["responses"] for operation in methods.values()
        ), path


def test_the_schema_names_the_fields_that_replies_have(api, acme):
    def assert_same(shape, reply):
        if isinstance(reply, list):
            shape, reply = shape.child, reply[0]
        assert set(shape.fields) == set(reply)
        for name, field in shape.fields.items():
            if hasattr(getattr(field, "child", field), "fields"):
                assert_same(field, reply[name])

    req_id = settle(reserve(acme, "0.1"), "0.1").req_id
    usage = ok(api.get("/usage"))
    del usage["results"][0]["model"]

    assert_same(shapes.Record(), ok(api.get(f"/tenants/acme/records/{req_id}")))
    assert_same(shapes.Balance(), ok(api.get("/tenants/acme/balance")))
    assert_same(shapes.UsageReport(), usage)
    assert_same(shapes.Rehearsal(), ok(api.post("/rates/rehearsal", {"credits_per_usd": 1})))


@pytest.fixture
def no_network(monkeypatch):
    """Made-up requests hold made-up URLs, and none may be dialled. PostgreSQL's driver has its own sockets."""

    def refuse(*arguments, **options):
        raise ConnectionRefusedError

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def real_ids(api):
    """The id of one thing in each of several lists, so that made-up requests get past the 404."""
    bodies = {
        "/tenants/acme/keys": {"name": "web"},
        "/tenants/acme/members": {"email": "ann@example.com", "role": "owner"},
        "/tenants/acme/budgets": {"credits": 1000, "period": "day"},
        "/tenants/acme/reservations": {"estimate_usd": "0.01"},
        "/upstreams": {"name": "openai", "provider": "openai", "credential": "sk"},
        "/rates": {"credits_per_usd": 5, "effective_at": "2999-01-01"},
    }
    made = {path: ok(api.post(path, body, key="a")) for path, body in bodies.items()}
    return {path: thing.get("id") or thing.get("req_id") or thing["name"] for path, thing in made.items()}


@pytest.mark.timeout(300)
def test_no_request_made_up_from_the_schema_gets_a_5xx(api, acme, no_network):
    schema, ids = schemathesis.openapi.from_wsgi("/api/v1/schema", get_wsgi_application()), real_ids(api)
    operations = sorted(
        (found.ok() for found in schema.get_all_operations()), key=lambda o: o.method == "delete"
    )
    statuses = set()

    def send(case):
        Tenant.objects.filter(pk=acme.pk).exclude(slug="acme").update(slug="acme")
        collection, _, rest = case.path.removeprefix("/api/v1").replace("{slug}", "acme").partition("/{")
        known = {"slug": "acme", rest.partition("}")[0]: ids.get(collection)}
        case.path_parameters = {name: known.get(name) or made for name, made in case.path_parameters.items()}
        response = case.call(headers={"Authorization": f"Bearer {api.secret}", "Idempotency-Key": new_id()})
        statuses.add(response.status_code)
        assert response.status_code < 500, case.as_curl_command()

    quick = settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    for operation in operations:
        modes = list(GenerationMode) if operation.body or operation.query else [GenerationMode.POSITIVE]
        for mode in modes:
            quick(given(operation.as_strategy(generation_mode=mode))(send))()

    assert {200, 201, 204, 400} <= statuses


def test_the_reference_works_offline_under_the_content_security_policy(api, server):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        complaints, urls = [], []
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("request", lambda request: urls.append(request.url))

        policy = page.goto(f"{server.url}/api/v1/docs").headers["content-security-policy"]
        page.get_by_role("link", name="Credits", exact=True).click()
        page.get_by_text("Add credits", exact=True).click()

        expect(page.get_by_text("paid_usd").first).to_be_visible()
    assert "unsafe" not in policy
    assert complaints == [url for url in urls if not url.startswith((server.url, "data:"))] == []
