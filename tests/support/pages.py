"""People who are signed in: through Django's test client, and in a real browser."""

import shutil
from itertools import count

import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client

from tenants.models import Membership

PHONE = {"width": 375, "height": 740}

_numbers = count(1)


def person(role, tenant=None, password=None):
    """A new operator, owner, viewer or outsider. An outsider is a member of nothing."""
    email = f"{role}{next(_numbers)}@example.com"
    make = User.objects.create_superuser if role == "operator" else User.objects.create_user
    user = make(email, email, password)
    if role in Membership.Role.values:
        Membership.objects.create(tenant=tenant, user=user, role=role)
    return user


def client_as(role, tenant=None):
    """A client that is signed in as a new `person`, who is its `user`."""
    client = Client()
    client.user = person(role, tenant)
    client.force_login(client.user)
    return client


def sign_in(page, role, tenant=None):
    """Sign the browser in as a new `person`, without the form."""
    client = client_as(role, tenant)
    name = settings.SESSION_COOKIE_NAME
    page.context.add_cookies(
        [{"name": name, "value": client.cookies[name].value, "url": settings.PUBLIC_URL}]
    )
    return client.user


@pytest.fixture(scope="module")
def browser():
    # Playwright keeps an event loop running in this thread, which must not outlast the tests that use it.
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


@pytest.fixture
def page(browser, server):
    """A browser tab on `server`. A script error or a breach of the content security policy fails the test."""
    context = browser.new_context(base_url=server.url, viewport={"width": 1360, "height": 900})
    page = context.new_page()
    faults = []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    context.close()
    assert faults == []
