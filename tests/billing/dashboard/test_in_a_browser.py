import re
from concurrent.futures import ThreadPoolExecutor

from django.db import connection
from django.urls import reverse
from playwright.sync_api import expect

from billing.dashboard.navigation import TENANT_LINKS
from tests.billing.dashboard.conftest import MARKUP
from tests.billing.jobs.conftest import clock  # noqa: F401
from tests.billing.reports.history import call, five_requests, tokens
from tests.support.books import key_for
from tests.support.pages import PHONE, person, sign_in


def test_the_drawer_fills_in_when_a_real_job_settles(page, server, upstream, acme, clock):  # noqa: F811
    upstream("openai")
    body = {"model": "gpt-4o-mini", "input": "Hello", "background": True}
    req_id = server.post("/p/openai/v1/responses", key_for(acme), body).headers["x-tollbook-request-id"]
    sign_in(page, "viewer", acme)
    page.goto("/t/acme/activity")

    page.get_by_role("cell", name="gpt-4o-mini job").click()

    drawer = page.get_by_role("dialog")
    expect(drawer).to_contain_text("Awaiting settlement")
    assert page.url.endswith(f"/t/acme/records/{req_id}")
    page.locator("#copy-id").focus()

    with ThreadPoolExecutor(1) as thread:  # Playwright has this thread's event loop
        thread.submit(lambda: (clock.drain(), connection.close())).result()

    expect(page.locator("#settlement-row")).to_contain_text("1,000 in, 500 out")
    expect(drawer.get_by_label("Polls")).to_contain_text(re.compile("queued.*completed", re.DOTALL))
    expect(page.locator("#copy-id")).to_be_focused()
    submit, polls, settlement = (
        page.locator(part).bounding_box() for part in ("#submit-row", ".polls", "#settlement-row")
    )
    assert submit["x"] < polls["x"] < settlement["x"] and submit["y"] == settlement["y"]

    page.go_back()
    expect(drawer).to_be_hidden()
    page.go_forward()
    expect(drawer).to_contain_text("Credits charged")
    page.reload()
    expect(page.get_by_role("main")).to_contain_text("Credits charged")
    page.go_back()
    expect(page.get_by_role("heading", name="Activity")).to_be_visible()


def test_the_keyboard_alone_signs_in_reads_the_chart_and_opens_a_record(page, acme):
    pending = five_requests(acme)
    user, keys = person("viewer", acme, "a long way round"), page.keyboard

    def tab_to(selector):
        for _ in range(80):
            keys.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        raise AssertionError(f"Tab never reaches {selector}")

    page.goto("/t/acme/")
    expect(page.get_by_label("Email or user name")).to_be_focused()
    for typed, key in ((user.email, "Tab"), ("a long way round", "Enter")):
        keys.insert_text(typed)
        keys.press(key)
    page.wait_for_url(overview := re.compile(r":\d+/t/acme/$"))

    tab_to(".skip")
    keys.press("Enter")
    tab_to(".chart .column")
    expect(page.locator(":focus .tip")).to_be_visible()
    keys.press("ArrowLeft")
    expect(page.locator("#chart-28")).to_be_focused()

    tab_to("[data-drawer]")
    assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    keys.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(pending.req_id)
    keys.press("Escape")
    expect(page.locator(f"#job-{pending.req_id}")).to_be_focused()
    page.wait_for_url(overview)


def test_an_empty_page_fills_in_and_says_when_it_cannot(page, acme):
    sign_in(page, "viewer", acme)
    page.clock.install()
    page.goto("/t/acme/")
    expect(page.get_by_role("main")).to_contain_text("No calls in the last 30 days")

    call(acme, tokens(1000, 0))
    page.clock.run_for(5000)
    expect(page.locator("#period-total")).to_contain_text("1 request")

    page.context.set_offline(True)
    page.clock.run_for(5000)
    expect(page.get_by_text("These figures may be out of date")).to_be_visible()
    page.locator("[data-drawer]").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("This record did not load")
    page.context.set_offline(False)
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("dialog")).to_contain_text("Credits charged")


def test_a_new_key_is_made_once_and_revoked_only_after_a_question(page, acme):
    sign_in(page, "owner", acme)
    page.goto("/t/acme/keys/new")
    page.get_by_label("Name").fill(MARKUP)

    page.get_by_role("button", name="Make the key").dblclick()

    expect(page.locator("#secret")).to_contain_text("tb_")
    page.reload()
    expect(page.locator("#secret")).to_have_count(0)
    page.goto("/t/acme/keys")
    page.get_by_role("button", name="Revoke").click()  # Playwright dismisses the question
    assert acme.keys.get().revoked_at is None
    page.on("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("main")).to_contain_text(f"{MARKUP} is revoked")


def test_every_page_fits_a_phone(page, story):
    sign_in(page, "owner", story.tenant)
    page.set_viewport_size(PHONE)
    paths = [reverse(link.url_name, args=["acme"]) for link in TENANT_LINKS]

    for path in [*paths, "/t/acme/activity?by=model", f"/t/acme/records/{story.corrected.req_id}"]:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path

    page.goto("/t/acme/activity?q=job_settled")
    assert page.locator(".scroll").evaluate("table => table.scrollWidth <= table.clientWidth")
    page.locator("[data-drawer]").first.click()
    submit, settlement = (page.locator(row).bounding_box() for row in ("#submit-row", "#settlement-row"))
    assert submit["y"] + submit["height"] < settlement["y"]
    drawer = page.get_by_role("dialog")
    assert drawer.evaluate("drawer => drawer.offsetLeft >= 0 && drawer.scrollWidth <= drawer.clientWidth")
