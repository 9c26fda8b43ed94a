"""Engines and runners in the admin, and queued calls on the dashboard."""

import json
import re

from billing.dashboard.pages import tasks as pages
from billing.engines import fitting
from billing.models import Engine, Task
from tests.billing.engines.conftest import FIT, HELLO, Customer, Gate
from tests.billing.engines.test_runners import REPLY, Desktop
from tests.support.api import Api, ok
from tests.support.pages import client_as, sign_in

MARKUP = "<script>alert(1)</script>"


def test_an_owner_queues_a_call_and_watches_it_end(engine, provider, acme, work, page):
    engine()
    gate, provider.text = Gate(provider), MARKUP
    work()
    sign_in(page, "owner", acme.tenant)
    page.goto(f"/t/{acme.tenant.slug}/tasks")

    page.get_by_role("link", name="Queue a call").click()
    page.get_by_role("button", name="Queue the call").click()
    page.get_by_role("button", name="Cancel the call").wait_for()
    gate.open()

    page.get_by_text(MARKUP).wait_for()
    assert page.locator("[hx-trigger]#task").count() == 0
    page.get_by_role("link", name="1", exact=True).click()
    page.get_by_role("dialog").get_by_role("link", name=Task.objects.get().pk).wait_for()


def test_the_form_explains_bad_input_and_queues_once_if_it_is_sent_twice(engine, acme):
    engine()
    owner, url = client_as("owner", acme.tenant), f"/t/{acme.tenant.slug}/tasks/new"

    def send(input):
        return owner.post(url, {"token": "a", "engine": "mini", "input": input})

    assert "not a JSON object" in send("[1]").text
    assert "pinned to gpt-4o-mini" in send(json.dumps(HELLO | {"model": "o3"})).text
    assert send(json.dumps(HELLO)).url == send(json.dumps(HELLO)).url != send('{"input": "Hello"}').url
    assert Task.objects.count() == 2


def test_only_owners_read_contents_and_cancel(api, engine, acme, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 1)
    engine()
    older, id = (acme.enqueue({"input": "A secret"}, user=MARKUP) for _ in range(2))
    owner, viewer = client_as("owner", acme.tenant), client_as("viewer", acme.tenant)
    listed, other = f"/t/{acme.tenant.slug}/tasks", Customer(api).tenant

    assert "A secret" in owner.get(f"{listed}/{id}").text
    assert owner.get(f"{listed}/{id}/download?part=Input").json() == {"input": "A secret"}
    for text in (viewer.get(f"{listed}/{id}").text, viewer.get(listed).text):
        assert id in text and "A secret" not in text and MARKUP not in text
    assert [older in viewer.get(listed + query).text for query in ("", f"?after={id}")] == [False, True]
    assert (
        viewer.get(f"{listed}/{id}/download").status_code
        == viewer.post(f"{listed}/{id}/cancel").status_code
        == 403
    )
    assert client_as("owner", other).get(f"/t/{other.slug}/tasks/{id}").status_code == 404
    owner.post(f"{listed}/{id}/cancel")
    assert acme.read(id)["state"] == "canceled"


def test_the_admin_fits_an_engine_and_asks_again_for_a_new_model(provider):
    operator, terms = (
        client_as("operator"),
        {"name": "mini", "runner_wait_seconds": 0, "pause_after": 5, **FIT},
    )

    assert (
        "3 attempts × 60 s + 0 s" in operator.post("/admin/engines/add", terms | {"deadline_seconds": 9}).text
    )
    assert operator.post("/admin/engines/add", terms).url == "/admin/engines/mini/"

    asked = operator.get("/admin/engines/mini/model").context["form"]
    assert [asked[name].value() for name in fitting.FITTED] == [None, None]
    operator.post("/admin/engines/mini/edit", terms | {"model": "o3", "attempts": 2})
    operator.post("/admin/engines/mini/model", terms | {"model": "o3", "timeout_seconds": ""})
    assert Engine.objects.values_list("model", "attempts").get() == (FIT["model"], 2)
    operator.post("/admin/engines/mini/model", terms | {"model": "o3"})
    assert Engine.objects.get().model == "o3"


def test_the_admin_shows_durations_and_an_engine_that_paused_itself(engine, acme, work):
    engine()
    work()
    acme.ended(acme.enqueue())
    fitting.pause_engine(Engine.objects.get(), actor="system", reason="It timed out.")
    operator = client_as("operator")

    assert "The engine mini paused itself" in operator.get("/admin/").text
    assert (
        "P99" in operator.get("/admin/engines/mini/").text
        and "Paused" in operator.get("/admin/engines/").text
    )
    operator.post("/admin/engines/mini/do/resume")
    assert "The engine mini" not in operator.get("/admin/").text


def test_the_admin_makes_a_runners_key_and_shows_what_runners_saved(api, engine, acme):
    engine(runner_wait_seconds=3600)
    operator, terms = client_as("operator"), {"name": "Desk", "tenants": "nobody", "engines": ["mini"]}
    assert "no tenant nobody" in operator.post("/admin/runners/add", terms).text
    made = operator.post("/admin/runners/add", terms | {"tenants": acme.tenant.slug})
    id, desktop = acme.enqueue(), Desktop(api)

    work = ok(Api(re.search(r"tb_\w+", made.text)[0]).post("/runner/claim"))["task"]
    acme.enqueue()
    desktop.say("complete", desktop.claim(), output=REPLY)

    assert work["id"] == id
    record = f"/t/{acme.tenant.slug}/records/{Task.objects.get(state='succeeded').req_id}"
    assert "no provider billed it" in client_as("viewer", acme.tenant).get(record).text
    for url in ("/admin/runners/", "/admin/usage?by=venue"):
        assert "$0.00045" in operator.get(url).text
    operator.post(f"/admin/runners/{desktop.id}/edit", terms | {"tenants": acme.tenant.slug})
    assert ok(api.get(f"/runners/{desktop.id}"))["tenants"] == [acme.tenant.slug]
    operator.post(f"/admin/runners/{desktop.id}/do/revoke")
    assert len(api.all("/runners")) == 1
