from providers.models import Upstream
from tests.support.api import ok, refused
from tests.support.books import key_for

OPENAI = {"name": "openai", "provider": "openai", "credential": "sk-secret"}


def test_a_pasted_credential_works_and_is_never_shown(api, acme, server, simulate):
    provider = simulate("openai")
    body = OPENAI | {"credential": "sk-wrong", "base_url": f"{provider.url}/"}
    replies = [
        api.post("/upstreams", body),
        api.patch("/upstreams/openai", {"credential": f" {provider.credential}\n"}),
    ]

    assert server.chat(key_for(acme)).status_code == 200
    assert ok(replies[0], 201)["url"] == f"{server.url}/p/openai"
    replies += [api.get(path) for path in ("/upstreams", "/audit-log", "/capabilities", "/status")]
    for reply in replies:
        assert provider.credential not in str(ok(reply)) and "sk-wrong" not in reply.text
    assert provider.url.removeprefix("http://") in ok(api.get("/capabilities"))["gateway"]["dials_out"]


def test_settings_are_stored_as_the_call_path_needs_them(api):
    poll = {"max_attempts": 3, "initial_seconds": 0.05}
    body = OPENAI | {"poll": poll, "timeout_seconds": 1.5, "hold_ceilings_usd": {"images": 0.25}}
    made = ok(api.post("/upstreams", body))
    target = Upstream.objects.get().target()

    assert (made["poll"], made["hold_ceilings_usd"]) == (poll, {"images": "0.25"})
    assert (target.poll, target.timeout_seconds, target.hold_ceilings_usd) == (poll, 1.5, {"images": 0.25})


def test_deleting_retires_it_and_frees_its_name(api):
    ok(api.post("/upstreams", OPENAI))
    assert "taken" in refused(api.post("/upstreams", OPENAI), 409)
    assert "keeps its provider" in refused(api.patch("/upstreams/openai", {"provider": "groq"}), 400)

    assert api.delete("/upstreams/openai").status_code == 204
    refused(api.get("/upstreams/openai"), 404)
    assert Upstream.objects.get().credential == "sk-secret"
    ok(api.post("/upstreams", OPENAI))
    assert len(api.all("/upstreams")) == len(api.all("/upstreams?retired=true")) == 1


def test_a_bad_setting_is_named(api):
    for field, values in {
        "name": ["a/b", ""],
        "provider": ["opneai"],
        "credential": ["", "sk-a\nb", "sk-…"],
        "base_url": [
            "example.com",
            "ftp://example.com",
            "https://u:p@example.com",
            "https://example.com?a",
            "http://[",
            "http://example.com:99999",
        ],
        "timeout_seconds": [0, -1, "nan", "inf", 1e9],
        "poll": [{"max_attempts": 0}, {"every": 1}, {"initial_seconds": 9, "max_seconds": 1}, []],
        "model_names": [{"a": {}}, {"a\x00": "b"}],
        "hold_ceilings_usd": [{"images": -1}],
    }.items():
        for value in values:
            assert refused(api.post("/upstreams", OPENAI | {field: value}), 400).startswith(field)
    assert "base_url" in refused(api.post("/upstreams", OPENAI | {"provider": "openai_compatible"}), 400)
    assert not Upstream.objects.exists()
