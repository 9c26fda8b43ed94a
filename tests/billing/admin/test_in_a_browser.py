import re
from decimal import Decimal

from playwright.sync_api import expect

from billing.models import Rate
from tests.billing.reports.history import call
from tests.support.books import TenantFactory
from tests.support.pages import PHONE, sign_in


def follow(page, name):
    page.get_by_role("main").get_by_role("link", name=name, exact=True).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_the_first_run_leads_from_nothing_to_a_call_with_a_margin(page, server, simulate):
    provider = simulate("openai")
    sign_in(page, "operator")
    page.goto("/admin/")

    follow(page, "Add an upstream")
    page.get_by_label("Provider").select_option("openai")
    page.get_by_label("API key").fill(provider.credential)
    page.get_by_label("Base URL").fill(provider.url)
    press(page, "Add the upstream")
    expect(page.get_by_text("no markup")).to_be_visible()
    follow(page, "Set the markup")
    page.get_by_label("Credits per US dollar").fill("125")
    press(page, "Rehearse")
    press(page, "Apply 125 now")
    follow(page, "Make a tenant")
    page.get_by_label("Name").fill("Acme")
    press(page, "Make the tenant")
    follow(page, "Add credits")
    page.get_by_label("Credits", exact=True).fill("1000")
    page.get_by_label("Reason or reference").fill("Trial")
    page.get_by_role("button", name="Add credits").dblclick()
    expect(page.locator(".path .done")).to_have_count(4)
    follow(page, "Make a key")
    page.get_by_label("Name").fill("First")
    page.keyboard.press("Enter")
    reply = server.chat(page.locator("#secret pre").inner_text())

    assert Decimal(reply.headers["x-tollbook-credits"]) == Decimal("0.05625")
    page.goto("/admin/")
    expect(page.get_by_text("20.0% of charges")).to_be_visible()
    follow(page, "Lowest margin")
    expect(page.get_by_role("link", name="Lowest margin")).to_have_attribute("aria-current", "true")
    expect(page.get_by_text("20.0% of charges")).to_be_visible()
    follow(page, "Acme")
    expect(page.locator("#balance")).to_have_text("999.94")


def test_a_retune_on_a_phone_applies_what_was_rehearsed(page):
    call(TenantFactory(slug="acme", name="Acme", credits=1000), "2")
    page.set_viewport_size(PHONE)
    sign_in(page, "operator")
    page.goto("/admin/rates/")
    follow(page, "Retune")
    rate = page.get_by_label("Credits per US dollar")

    rate.fill("1,50")
    rate.press("Enter")
    expect(rate).to_have_accessible_description(re.compile("no commas"))
    expect(rate).to_be_focused()
    rate.fill("150")
    rate.press("Enter")

    expect(page.get_by_role("row", name="Acme")).to_contain_text("300.00was 200.00")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    rate.fill("999")
    press(page, "Apply 150 now")
    expect(page.get_by_role("row", name="Every tenant")).to_contain_text("In force")
    assert Rate.objects.get().credits_per_usd == 150
