from tests.support.api import ok, refused


def input_price(api, path):
    (found,) = api.all(f"{path}?provider=openai&model=gpt-4o-mini")
    return found["prices"][0]


def test_an_override_is_in_force_until_it_is_withdrawn(api):
    name = {"provider": "openai", "model": "gpt-4o-mini"}
    made = ok(
        api.post("/prices", name | {"prices": {"input_per_million": 0.2, "output_per_million": 1}}), 201
    )

    assert input_price(api, "/prices/table")["usd"] == "0.2"
    ok(api.post("/prices", name | {"prices": None}))
    assert input_price(api, "/prices/table")["usd"] == "0.15"
    assert api.all("/prices")[1] == made == ok(api.get(f"/prices/{made['id']}"))
    assert "Did you mean" in refused(api.post("/prices", name | {"prices": {"input_per_milion": 1}}), 400)


def test_only_an_override_that_is_still_to_come_can_be_canceled(api):
    terms = {"model": "house", "prices": {"input_per_million": 1}}
    now, later = (
        ok(api.post("/prices", terms)),
        ok(api.post("/prices", terms | {"effective_at": "2999-01-01T00:00:00Z"})),
    )

    assert api.delete(f"/prices/{later['id']}").status_code == 204
    assert "still to come" in refused(api.delete(f"/prices/{now['id']}"), 409)
    assert api.all("/prices") == [now]


def test_a_tenant_reads_its_own_prices_in_credits(api, acme):
    ok(api.post("/upstreams", {"name": "openai", "provider": "openai", "credential": "sk"}))
    ok(api.post("/rates", {"credits_per_usd": 200, "tenant": "acme"}))
    ok(api.patch("/tenants/acme", {"models": ["gpt-4o*"]}))
    key = api.as_key(acme)

    price, listed = input_price(key, "/tenants/acme/prices"), key.all("/tenants/acme/prices?limit=5")

    assert (price["unit"], price["credits"], price["per"]) == ("input_tokens", "30", 10**6)
    assert len(listed) == len({found["model"] for found in listed}) > 5
    assert {(found["provider"], found["model"][:6]) for found in listed} == {("openai", "gpt-4o")}
    assert "usd" not in str(listed)
