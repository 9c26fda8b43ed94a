"""A refused request names its cause, reaches no provider and moves no credit."""

import re
import socket

import openai
import pytest
from django.db import connection
from django.utils import timezone

from billing.gateway import intake
from billing.models import Tally
from providers.models import Upstream
from tenants.models import ApiKey
from tests.support.books import TenantFactory, account_of, key_for, rows_of
from tests.support.gateway import wait_for

CHAT = "/p/openai/v1/chat/completions"
BODY = b'{"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}'


@pytest.mark.parametrize(
    ("path", "headers", "body", "status", "cause"),
    [
        (CHAT, {}, b'{"model": ', 400, "JSON"),
        (CHAT, {}, b'{"model": "gpt-4o-mini", "messages": ' + b"[" * 100_000, 400, ""),
        (CHAT, {}, BODY.replace(b"gpt-4o-mini", b"m9"), 400, "m9 has no price"),
        (CHAT, {}, BODY + b" " * 2**20, 413, "over 1,048,576 bytes"),
        (CHAT, {}, iter([BODY, b" " * 2**20]), 413, "over 1,048,576 bytes"),
        (CHAT, {"content-encoding": "gzip"}, BODY, 400, "uncompressed"),
        (CHAT, {"x-tollbook-tags": "a,b"}, BODY, 400, "a=b,c=d"),
        (CHAT, {"x-tollbook-user": "u" * 201}, BODY, 400, "x-tollbook-user"),
        (CHAT, {"authorization": "Bearer tb_wrong"}, BODY, 401, "unknown or revoked"),
        ("/p/openai/v1/fine_tuning/jobs", {}, BODY, 404, "not a route"),
        ("/p/openai/v1/models/%2e%2e/files", {}, BODY, 404, "not a route"),
        ("/p/nowhere/v1/chat/completions", {}, BODY, 404, "no upstream nowhere"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(server, provider, tenant, key, settings, path, headers, body, status, cause):
    settings.MAX_REQUEST_BYTES = 2**20

    answer = server.http.post(path, content=body, headers={"authorization": f"Bearer {key}", **headers})

    assert (answer.status_code, answer.headers["x-should-retry"]) == (status, "false")
    assert cause in answer.json()["error"]["message"]
    assert (list(provider.received), rows_of(tenant), account_of(tenant).available) == ([], [], 100)


def test_at_zero_credits_the_provider_sees_nothing_and_the_refusal_is_counted(server, provider):
    tenant = TenantFactory()
    sdk = openai.OpenAI(base_url=f"{server.url}/p/openai/v1", api_key=key_for(tenant))

    with pytest.raises(openai.APIStatusError, match="0 are available") as refusal:
        sdk.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}])

    assert (refusal.value.status_code, list(provider.received)) == (402, [])
    tally = wait_for(Tally.objects.filter(tenant=tenant).first)
    assert (tally.name, tally.count) == ("insufficient_credits", 1)


def test_the_output_limit_that_a_402_suggests_only_just_fits(server, provider):
    key = key_for(TenantFactory(credits="0.35"))

    message = server.chat(key).json()["error"]["message"]

    fits = int(re.search(r"to ([\d,]+) or less", message)[1].replace(",", ""))
    assert [server.chat(key, max_tokens=limit).status_code for limit in (fits + 20, fits)] == [402, 200]


def test_changes_apply_to_the_very_next_request(server, provider, tenant, key):
    def statuses(secret):
        models = server.http.get("/p/openai/v1/models", headers={"authorization": f"Bearer {secret}"})
        return [models.status_code, server.chat(secret).status_code]

    assert statuses(key) == [200, 200]
    ApiKey.objects.update(revoked_at=timezone.now())
    assert statuses(key) == [401, 401]
    assert statuses(newer := key_for(tenant)) == [200, 200]
    Upstream.objects.update(retired_at=timezone.now())
    assert statuses(newer) == [404, 404]


@pytest.mark.parametrize("scope", ["operator", "meter", "read"])
def test_only_a_key_with_the_call_scope_calls_providers(server, provider, tenant, scope):
    key = key_for(None if scope == "operator" else tenant, scopes=[scope])

    assert server.chat(key).status_code == 403


def test_if_the_credit_check_itself_fails_only_the_exempt_tenant_is_served(server, provider, tenant, key):
    exempt = TenantFactory(operator_exempt=True)
    exempt_key = key_for(exempt)
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE billing_account RENAME TO broken")
        try:
            statuses = [server.chat(key).status_code, server.chat(exempt_key).status_code]
        finally:
            cursor.execute("ALTER TABLE broken RENAME TO billing_account")

    assert (statuses, len(provider.received)) == ([503, 200], 1)
    assert wait_for(lambda: rows_of(exempt))[0].basis == "actual"


def raw_status(server, request):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as caller:
        caller.sendall(request.encode())
        return int(caller.recv(4096).split()[1])


def test_a_slow_sender_is_cut_off_and_holds_nothing(server, provider, tenant, key, settings):
    settings.REQUEST_READ_SECONDS = 0.2
    head = f"POST {CHAT} HTTP/1.1\r\nhost: t\r\nauthorization: Bearer {key}\r\ncontent-length: 99\r\n\r\n"

    assert raw_status(server, head + "{") == 408
    assert rows_of(tenant) == []


def test_a_websocket_upgrade_gets_426(server, provider):
    upgrade = "connection: Upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA=="

    assert raw_status(server, f"GET /p/openai/v1/realtime HTTP/1.1\r\nhost: t\r\n{upgrade}\r\n\r\n") == 426


@pytest.mark.parametrize(("name", "path", "status"), [("xai", "/v1", 400), ("openrouter", "/api/v1", 200)])
def test_only_openrouter_may_be_called_with_an_unpriced_model(server, upstream, key, name, path, status):
    provider = upstream(name)

    reply = server.http.post(
        f"/p/{name}{path}/chat/completions",
        content=BODY.replace(b"gpt-4o-mini", b"m9"),
        headers={"authorization": f"Bearer {key}"},
    )

    assert (reply.status_code, bool(provider.received)) == (status, status == 200)


def test_one_tenant_cannot_fill_the_gateways_memory(server, provider, key, settings, monkeypatch):
    settings.MAX_REQUEST_BYTES = 1000
    monkeypatch.setattr(intake, "LARGEST_BODIES_AT_ONCE", 1)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\nContent-Length: 1000\r\n\r\n"

    def status(key):
        return server.http.post(CHAT, content=BODY, headers={"authorization": f"Bearer {key}"}).status_code

    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as unfinished:
        unfinished.sendall(head.encode() + b" " * 990)
        wait_for(lambda: status(key) == 429)
        assert status(key_for(TenantFactory(credits=100))) == 200
    wait_for(lambda: status(key) == 200)
