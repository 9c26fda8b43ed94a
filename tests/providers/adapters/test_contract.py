"""What every adapter promises, whatever its provider."""

import contextlib
import json
import re

import httpx2
import pytest

from providers.adapters import ADAPTERS
from providers.adapters.base import BadRequest, Fault, Request
from providers.simulators import SIMULATORS
from providers.usage import total
from tests.support.wire import CHAT_PATHS, EVENTS, FORM, HELLO, JSON, encode, form, plan, read, target

every_adapter = pytest.mark.parametrize("adapter", ADAPTERS.values(), ids=list(ADAPTERS))
RUBBISH = [
    b"",
    b"null",
    b"[]",
    b"{}",
    b"{",
    b"\xff\x00",
    b'{"model":5}',
    b'{"a":' * 5000 + b"1" + b"}" * 5000,
]


def example_path(route):
    return re.sub(r"\{[^}]+\}", "example", route.path)


@every_adapter
def test_it_has_a_simulator_and_says_how_it_prices(adapter):
    assert SIMULATORS[adapter.name].provider == adapter.name
    assert [route.path for route in adapter.routes if route.metered and not route.pricing] == []


@every_adapter
def test_only_its_own_routes_match(adapter):
    for route in adapter.routes:
        path = example_path(route)
        assert adapter.match(route.method, path)
        for other in (f"{path}/../admin", f"{path}%2F..%2Fadmin", f"{path}?a", f"//{path}"):
            assert adapter.match(route.method, other) is None
    assert adapter.match("GET", "/v1/organization/admin_api_keys") is None


@every_adapter
def test_nothing_of_the_callers_identity_or_choice_of_account_is_sent(adapter):
    private = ["authorization", "x-api-key", "api-key", "x-goog-api-key", "x-key", "cookie", "host"]
    private += ["x-tollbook-user", "x-forwarded-for", "accept-encoding", "content-length", "x-goog-fieldmask"]
    private += ["openai-organization", "openai-project", "anthropic-workspace-id", "x-http-method-override"]
    request = Request(
        "POST", "/path", "key=theirs&%6Bey=theirs&api-key=theirs", dict.fromkeys(private, "theirs")
    )

    url, headers = adapter.outbound(request, target(adapter.name, base_url="http://host", credential="ou:rs"))

    assert url == "http://host/path"
    assert "theirs" not in str(headers)
    assert headers


@every_adapter
def test_replies_show_nothing_of_our_account(adapter):
    hidden = [
        "Set-Cookie",
        "OpenAI-Organization",
        "anthropic-organization-id",
        "x-ratelimit-remaining-tokens",
    ]
    headers = dict.fromkeys([*hidden, "Content-Length", "Content-Encoding"], "1") | {"Content-Type": JSON}

    assert adapter.reply_headers(headers) == [("content-type", JSON)]


@every_adapter
def test_our_refusals_carry_their_message_and_our_accounts_faults_are_told_apart(adapter):
    assert 'Add \\"credits\\".' in json.dumps(json.loads(adapter.error_body(402, "poor", 'Add "credits".')))
    faults = [adapter.fault(status, b"{}") for status in (400, 401, 402, 429, 500)]
    assert faults == [None, Fault.CREDENTIAL, Fault.BALANCE, Fault.THROTTLED, None]


@every_adapter
def test_rubbish_is_refused_or_read_but_never_raises_anything_else(adapter):
    good = encode({"model": "m", "input": "a"})
    for route in adapter.routes:
        for body in [good, *RUBBISH]:
            with contextlib.suppress(BadRequest):
                planned = plan(adapter.name, example_path(route), body, method=route.method)
                for reply in RUBBISH * (body is good):
                    for status, kind in ((200, JSON), (200, EVENTS), (500, "text/html")):
                        reading, _, _ = read(planned, reply, kind, status=status)
                        assert reading.reported_usd is None


def requests_for(route):
    """Bodies that the simulator accepts on a route, with their types."""
    if route.endpoint in ("transcriptions", "translations"):
        return [(form(("model", "whisper-1")), FORM)]
    body = {"model": "m", "messages": HELLO, "input": "Hi", "max_tokens": 600}
    streams = route.endpoint in ("chat", "responses", "messages", "images")
    return [(encode(body | {"stream": stream}), JSON) for stream in (False, True)[: 1 + streams]]


@pytest.mark.parametrize("provider", [*CHAT_PATHS, "anthropic"])
def test_each_route_reads_what_the_simulator_billed(simulate, provider):
    adapter, simulator = ADAPTERS[provider], simulate(provider)
    simulator.cached_tokens, simulator.responses = 200, {}
    upstream = target(provider, base_url=simulator.url, credential=simulator.credential)
    routes = [route for route in adapter.routes if not re.search("files|batches|cancel", route.path)]
    with httpx2.Client(trust_env=False, verify=False) as http:
        for route, (body, kind) in [(each, sent) for each in routes for sent in requests_for(each)]:
            simulator.bill.clear()
            simulator.responses["example"] = {"id": "example"}
            path = example_path(route)
            planned = plan(provider, path, body, method=route.method, content_type=kind)
            url, headers = adapter.outbound(Request(route.method, path, "", {"content-type": kind}), upstream)

            reply = http.request(route.method, url, headers=headers, content=planned.body)

            reading, _, _ = read(planned, reply.content, reply.headers["content-type"])
            assert reply.status_code == 200, path
            assert len(simulator.bill) == len(planned.demands) == route.metered, path
            for billed in simulator.bill:
                usage = total(reading.usage)
                found = {unit: usage.units.get(unit) or getattr(usage, unit) for unit in billed.units}
                assert found == billed.units | ({"cache_read_tokens": 0} if "embed" in route.endpoint else {})
                assert reading.reported_usd == (billed.usd if provider in ("xai", "openrouter") else None)
                assert (reading.complete, reading.notes, reading.unknown_fields) == (True, [], [])


@pytest.mark.parametrize(
    ("provider", "status", "error", "fault"),
    [
        ("openai", 429, {"type": "insufficient_quota"}, Fault.BALANCE),
        ("openai", 429, {"code": "rate_limit_exceeded"}, Fault.THROTTLED),
        ("openai", 404, {"message": 'No model "code":"insufficient_quota"'}, None),
        ("anthropic", 400, {"message": "Your credit balance is too low to access the API."}, Fault.BALANCE),
        ("anthropic", 404, {"message": "model: Your credit balance is too low"}, None),
        ("anthropic", 529, {"type": "overloaded_error"}, None),
        ("gemini", 400, {"details": [{"reason": "API_KEY_INVALID"}]}, Fault.CREDENTIAL),
        ("gemini", 429, {"message": "Your prepayment credits are depleted."}, Fault.BALANCE),
        ("gemini", 429, {"message": "You exceeded your current quota, check your billing"}, Fault.THROTTLED),
        ("azure", 403, {"code": "AuthenticationTypeDisabled"}, Fault.CREDENTIAL),
        ("groq", 400, {"code": "blocked_api_access"}, Fault.BALANCE),
        ("xai", 400, "Incorrect API key provided: xa***bc.", Fault.CREDENTIAL),
        ("xai", 403, "Your team 1a2b has either used all available credits or reached…", Fault.BALANCE),
        ("openrouter", 403, {"message": "Key limit exceeded (total limit)."}, Fault.BALANCE),
        ("openrouter", 403, {"message": "Your input was flagged."}, None),
    ],
)
def test_trouble_with_our_account_is_recognised_under_any_status(provider, status, error, fault):
    assert ADAPTERS[provider].fault(status, encode({"error": error})) == fault


@pytest.mark.parametrize(
    ("provider", "headers", "query"),
    [
        ("openai", {"authorization": "bearer theirs"}, ""),
        ("anthropic", {"authorization": "Bearer theirs"}, ""),
        ("anthropic", {"x-api-key": "theirs"}, ""),
        ("azure", {"api-key": "theirs"}, ""),
        ("azure", {"authorization": "Bearer theirs"}, ""),
        ("gemini", {"x-goog-api-key": "theirs"}, ""),
        ("gemini", {}, "alt=sse&key=theirs"),
    ],
)
def test_the_callers_key_is_found_where_the_providers_clients_put_it(provider, headers, query):
    assert ADAPTERS[provider].caller_key(Request("POST", "/", query, headers)) == "theirs"


def test_gemini_gets_no_parameter_that_could_cut_the_usage_from_its_reply():
    request = Request(
        "POST", "/path", "alt=sse&fields=candidates&$alt=proto&generationConfig.candidateCount=8"
    )

    assert ADAPTERS["gemini"].outbound(request, target("gemini"))[0].endswith("/path?alt=sse")


def test_a_body_that_we_read_as_json_is_sent_as_json():
    request = Request("POST", "/", "", {"content-type": "application/x-www-form-urlencoded"}, b'{"a":"&n=9"}')

    assert ADAPTERS["openai"].outbound(request, target("openai"))[1]["content-type"] == JSON
