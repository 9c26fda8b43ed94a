"""Every way that a call can end, through real sockets."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx2
import openai
import pytest
from django.db import transaction

from billing.calls import Call
from billing.gateway import reply
from billing.models import Account, Rate
from providers.models import Upstream
from providers.prices import set_override
from tests.billing.gateway.scripts import ENDING, RESET, Gate, completing, content, event, streaming
from tests.support.books import TenantFactory, account_of, key_for, problems, rows_of
from tests.support.gateway import free_port, wait_for

PATH = "/p/openai/v1/chat/completions"
STREAM = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}], "stream": True}


def only_row(tenant):
    (row,) = wait_for(lambda: rows_of(tenant))
    assert (account_of(tenant).held, problems(tenant)) == (0, [])
    return row


def open_stream(server, key):
    body = json.dumps(STREAM).encode()
    caller = socket.create_connection(("127.0.0.1", server.port))
    head = f"POST {PATH} HTTP/1.1\r\nhost: t\r\nauthorization: Bearer {key}\r\ncontent-length: {len(body)}\r\n\r\n"
    caller.sendall(head.encode() + body)
    return caller


def test_the_official_sdk_is_held_relayed_priced_and_booked(server, provider, tenant, key):
    labels = {"x-tollbook-user": "ann", "x-tollbook-tags": "team=a, env=b=c"}
    sdk = openai.OpenAI(base_url=f"{server.url}/p/openai/v1", api_key=key, default_headers=labels)

    answer = sdk.chat.completions.with_raw_response.create(model="gpt-4o-mini", messages=STREAM["messages"])

    row = only_row(tenant)
    assert (row.input_tokens, row.output_tokens) == (1000, 500)
    assert (row.cost_usd, row.credits) == (Decimal("0.00045"), Decimal("0.045"))
    assert (row.user, row.tags) == ("ann", {"team": "a", "env": "b=c"})
    assert (answer.headers["x-tollbook-request-id"], answer.headers["x-tollbook-credits"]) == (
        row.req_id,
        "0.045",
    )
    assert key not in str(provider.received)


def test_nothing_leaves_before_the_hold_and_a_retune_in_mid_call_does_not_reprice_it(
    server, provider, tenant, key
):
    provider.script.append(completing(gate := Gate()))
    with ThreadPoolExecutor() as threads:
        call = threads.submit(server.chat, key)
        assert gate.reached.wait(20) and account_of(tenant).held > 0
        Rate.objects.create(credits_per_usd=200)
        set_override(
            "openai", "gpt-4o-mini", {"input_cost_per_token": "0.00001", "output_cost_per_token": "0"}
        )
        gate.open()

    assert call.result().headers["x-tollbook-credits"] == "0.045"
    assert server.chat(key).headers["x-tollbook-credits"] == "2"


def test_the_closing_event_waits_for_the_settlement(server, provider, tenant, key):
    provider.script.append(streaming(content(), gate := Gate(), ENDING))
    with open_stream(server, key) as caller:
        received = b""
        while b"word" not in received:
            received += caller.recv(65536)
        with transaction.atomic():
            Account.objects.select_for_update().get()
            gate.open()
            caller.settimeout(0.4)
            with pytest.raises(TimeoutError):
                caller.recv(65536)
        caller.settimeout(20)
        assert b"[DONE]" in caller.recv(65536)
        assert rows_of(tenant)[0].credits == Decimal("0.045")


def test_a_caller_that_hangs_up_pays_for_the_whole_reply(server, provider, tenant, key):
    provider.script.append(streaming(content(), gate := Gate(), content() * 400, ENDING))
    with open_stream(server, key) as caller:
        caller.recv(1)
    gate.open()

    assert (only_row(tenant).basis, only_row(tenant).credits) == ("actual", Decimal("0.045"))


def test_a_caller_that_stalls_does_not_keep_us_from_the_usage(server, provider, tenant, key, monkeypatch):
    monkeypatch.setattr(reply, "LAG_SECONDS", 0.1)
    provider.script.append(streaming(*[content("x" * 2**16)] * 600, ENDING))

    with open_stream(server, key):
        assert only_row(tenant).credits == Decimal("0.045")


def test_a_stream_that_breaks_pays_the_floor_and_breaks_for_the_caller_too(server, provider, tenant, key):
    provider.script.append(streaming(content(), gate := Gate(), RESET))

    with (
        pytest.raises(httpx2.RemoteProtocolError),
        server.http.stream("POST", PATH, json=STREAM, headers={"authorization": f"Bearer {key}"}) as answer,
    ):
        gate.open()
        answer.read()

    row = only_row(tenant)
    assert (row.status, row.basis, row.unpriced_reason) == ("unresolved", "floor", "outcome_unknown")
    assert row.credits == row.estimate > 0


@pytest.mark.parametrize(("before", "basis"), [(b"", "zero"), (content("four" * 50), "floor")])
def test_an_error_event_is_free_only_before_any_content(server, provider, tenant, key, before, basis):
    provider.script.append(streaming(before + event(error={"message": "Overloaded"})))

    assert b"Overloaded" in server.chat(key, stream=True).content

    row = only_row(tenant)
    assert (row.status, row.basis, bool(row.credits)) == ("provider_error", basis, basis == "floor")
    assert row.credits < row.estimate


@pytest.mark.parametrize("stream", [False, True])
def test_a_providers_error_is_relayed_without_our_credential_and_costs_nothing(
    server, provider, tenant, key, stream
):
    provider.reply_next(json.dumps({"error": {"message": f"Bad request from {provider.credential}"}}), 400)

    answer = server.chat(key, stream=stream)

    row = only_row(tenant)
    assert (answer.status_code, answer.json()["error"]["message"]) == (400, "Bad request from [redacted]")
    assert (row.status, row.cost_usd, row.credits, row.http_status) == ("provider_error", 0, 0, 400)
    assert provider.credential not in row.detail


@pytest.mark.parametrize(("status", "code"), [(401, "invalid_api_key"), (429, "insufficient_quota")])
def test_trouble_with_our_account_is_a_503_that_does_not_echo_it(server, provider, tenant, key, status, code):
    provider.reply_next(
        json.dumps({"error": {"message": "sk-abc…xyz is no good", "code": code, "type": code}}), status
    )

    answer = server.chat(key)

    assert answer.status_code == 503
    assert "sk-abc" not in answer.text + only_row(tenant).detail
    assert only_row(tenant).credits == 0


def test_trouble_with_our_account_is_not_echoed_in_a_stream_that_has_begun(server, provider, tenant, key):
    gate, error = Gate(), {"message": "You exceeded your quota.", "code": "insufficient_quota"}
    provider.script.append(streaming(event(choices=[]), gate, event(error=error)))
    sdk = openai.OpenAI(base_url=f"{server.url}/p/openai/v1", api_key=key, http_client=server.http)

    stream = sdk.chat.completions.create(model="gpt-4o-mini", messages=[], stream=True)
    gate.open()

    with pytest.raises(openai.APIError, match="The upstream openai is unavailable"):
        list(stream)
    assert only_row(tenant).credits == 0


@pytest.mark.parametrize("trouble", ["silence", "reset", "half a body"])
def test_a_request_that_left_and_got_no_answer_pays_the_floor_and_is_not_resent(
    server, provider, tenant, key, trouble
):
    Upstream.objects.update(timeout_seconds=0.5)
    steps = {"silence": [Gate()], "reset": [RESET], "half a body": [b'{"usage": {"prompt', RESET]}[trouble]
    provider.script.append(streaming(*steps, content_type="application/json"))

    assert server.chat(key, max_tokens=100).status_code in (502, 504)

    row = only_row(tenant)
    assert (row.status, row.cost_usd, row.credits) == ("unresolved", None, row.estimate)
    assert len(provider.received) == 1


def test_a_provider_that_cannot_be_reached_costs_nothing(server, provider, tenant, key):
    Upstream.objects.update(base_url=f"http://127.0.0.1:{free_port()}")

    assert server.chat(key).status_code == 502
    assert (only_row(tenant).status, account_of(tenant).available) == ("never_dispatched", 100)


def test_a_credential_that_cannot_be_sent_costs_nothing(server, provider, tenant, key):
    Upstream.objects.update(encrypted_credential=Upstream(credential="pasted\nbadly").encrypted_credential)

    assert server.chat(key).status_code == 502
    assert only_row(tenant).status == "never_dispatched"


def test_a_bug_before_sending_refunds_the_hold(server, provider, tenant, key, monkeypatch):
    monkeypatch.setattr(Call, "send", lambda *arguments: 1 / 0)

    assert server.chat(key).status_code == 500
    assert (only_row(tenant).status, account_of(tenant).available) == ("never_dispatched", 100)


def test_parallel_calls_cannot_overspend(server, provider, tenant, key):
    set_override("openai", "gpt-4o-mini", {"input_cost_per_token": "0", "output_cost_per_token": "0.0006"})

    with ThreadPoolExecutor(20) as threads:
        statuses = list(threads.map(lambda _: server.chat(key, max_tokens=500).status_code, range(20)))

    assert (statuses.count(200), len(provider.received), account_of(tenant).available) == (3, 3, 10)
    assert set(statuses) <= {200, 402, 429}


def test_each_call_releases_its_hold_for_the_next(server, provider, tenant, key):
    set_override("openai", "gpt-4o-mini", {"input_per_million": "0", "output_per_million": "20"})

    statuses = [server.chat(key, max_tokens=20_000).status_code for _ in range(10)]

    assert (statuses, {row.hold for row in rows_of(tenant)}) == ([200] * 10, {40})
    assert (account_of(tenant).available, account_of(tenant).held) == (90, 0)


def test_a_price_of_zero_is_free_and_its_usage_is_recorded(server, provider, tenant, key):
    set_override("openai", "gpt-4o-mini", {"input_per_million": "0", "output_per_million": "0"})

    server.chat(key).raise_for_status()

    row = only_row(tenant)
    assert (row.cost_usd, row.credits, row.basis, row.input_tokens) == (0, 0, "actual", 1000)


@pytest.mark.parametrize(("model", "credits"), [("gpt-4o-mini", Decimal("0.045")), ("no-such-model", 0)])
def test_the_exempt_tenant_goes_through_without_credits_or_a_price(server, provider, model, credits):
    tenant = TenantFactory(operator_exempt=True)

    assert server.chat(key_for(tenant), model=model).status_code == 200

    row = only_row(tenant)
    assert (row.balance_after, row.input_tokens) == (-credits, 1000)
    assert row.unpriced_reason == (None if credits else "model_unknown")


def test_items_named_by_id_count_once_at_the_output_that_they_came_from(server, provider, tenant, key):
    items = [{"type": "reasoning", "id": f"rs_{n}", "summary": []} for n in range(20)]
    usage = {"input_tokens": 50_000, "output_tokens": 1000, "total_tokens": 51_000}
    provider.reply_next(json.dumps({"id": "r1", "status": "completed", "output": items, "usage": usage}))

    for given in "Hi", [{"type": "item_reference", "id": item["id"]} for item in items]:
        body = {"model": "gpt-4o-mini", "input": given, "max_output_tokens": 100}
        server.http.post("/p/openai/v1/responses", json=body, headers={"authorization": f"Bearer {key}"})

    first, second = rows_of(tenant)[-2:]
    assert 1000 <= (second.hold - first.hold) / Decimal("0.000015") < 2000
