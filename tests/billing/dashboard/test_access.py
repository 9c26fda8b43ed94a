"""Rules that hold for every tenant page, whoever adds it."""

import re
from html import unescape
from urllib.parse import parse_qs, urlsplit

import pytest
from django.test import Client
from django.urls import resolve, reverse

from billing.dashboard.urls import tenant_patterns
from billing.models import AuditEvent
from tests.billing.dashboard.conftest import MARKUP, text_of
from tests.support.books import TenantFactory
from tests.support.pages import client_as


def every_url(slug, **ids):
    ids["month"] = "2026-01"
    return [
        reverse(
            f"dashboard:{page.name}",
            kwargs={"slug": slug} | {name: ids.get(name, 1) for name in page.pattern.converters},
        )
        for page in tenant_patterns
    ]


def ids_of(story):
    return {
        "req_id": story.call.req_id,
        "key_id": story.key.pk,
        "budget_id": story.budget.pk,
        "member_id": client_as("viewer", story.tenant).user.memberships.get().pk,
        "invitation_id": story.invitation.pk,
    }


def crawl(client):
    """Each page that links lead to from the overview, with one example of each choice of filters."""
    pages, seen, waiting = {}, set(), ["/t/acme/"]
    while waiting:
        parts = urlsplit(url := waiting.pop(0))
        query = parse_qs(parts.query)
        shape = parts.path, query.pop("by", [""])[0], query.pop("format", [""])[0]
        if len(query) > (0 if any(shape[1:]) else 1) or (shape, *query) in seen:
            continue
        seen.add((shape, *query))
        response = client.get(url)
        assert response.status_code == 200, url
        pages[url] = response
        links = re.findall(r'href="(/t/acme/[^"]*)"', "" if response.streaming else response.text)
        waiting += map(unescape, links)
    return pages


def test_an_outsider_gets_the_same_404_as_for_no_tenant(story):
    urls, neighbour = every_url("acme", **ids_of(story)), client_as("owner", TenantFactory())
    missing = neighbour.get("/t/nobody/")

    for url in urls:
        for reply in (
            neighbour.get(url),
            neighbour.get(url, headers={"hx-request": "true"}),
            neighbour.post(url),
        ):
            assert (reply.status_code, reply.content) == (404, missing.content), url


def test_another_tenants_ids_are_not_found_under_ones_own(story):
    ids, neighbour = ids_of(story), client_as("owner", TenantFactory(slug="globex"))
    urls = [url for url in every_url("globex", **ids) if resolve(url).kwargs.keys() & ids.keys()]
    urls += [f"/t/globex/records/{hold.req_id}" for hold in (story.in_flight, story.pending_job)]

    assert {url: neighbour.post(url).status_code for url in urls} == dict.fromkeys(urls, 404)


def test_a_stranger_is_sent_to_sign_in_and_back(acme):
    for url in every_url("acme"):
        assert Client().get(url).url == f"/sign-in?next={url}"
    fragment = Client().get("/t/acme/?seen=1", headers={"hx-request": "true", "hx-current-url": "/t/acme/"})
    assert fragment["hx-redirect"] == "/sign-in?next=/t/acme/"


def test_a_viewer_reads_and_changes_nothing(story):
    urls, viewer = every_url("acme", **ids_of(story)), client_as("viewer", story.tenant)
    events = AuditEvent.objects.count()

    assert {viewer.post(url).status_code for url in urls} == {403}
    assert {viewer.get(f"/t/acme/{page}").status_code for page in ("keys", "members", "budgets")} == {403}
    assert AuditEvent.objects.count() == events
    for link in re.findall(r'href="(/t/acme/[^"?]*)"', viewer.get("/t/acme/").text):
        assert viewer.get(link).status_code == 200, link


def test_a_form_without_its_token_is_refused(story):
    owner = client_as("owner", story.tenant)
    owner.handler.enforce_csrf_checks = True

    assert owner.post(f"/t/acme/keys/{story.key.pk}/revoke").status_code == 403


def test_closing_a_tenant_or_removing_a_member_shuts_its_pages_at_once(acme, owner):
    viewer = client_as("viewer", acme)
    viewer.user.memberships.all().delete()
    assert (owner.get("/t/acme/").status_code, viewer.get("/t/acme/").status_code) == (200, 404)

    acme.state = "closed"
    acme.save()

    assert owner.get("/t/acme/").status_code == 404
    assert "this tenant is closed" in text_of(client_as("operator").get("/t/acme/"))


# Dollars, words for them, the rate, the cost of the story's call, and what its top-up paid.
GIVEAWAY = re.compile(
    r"\$ ?\d|usd|per dollar|provider cost|(?<![\w.,:-])137(?![\w.,])|0\.00036\b|\b12\.34\b", re.IGNORECASE
)


def test_every_link_works_and_no_page_shows_cost_or_runs_markup(story):
    pages = crawl(client_as("owner", story.tenant))

    assert {f"/t/acme/records/{story.in_flight.req_id}", "/t/acme/activity/export?format=jsonl"} <= set(pages)
    for url, page in pages.items():
        shown = page.getvalue().decode() if page.streaming else text_of(page)
        assert not GIVEAWAY.search(shown), url
        if not page.streaming:
            assert "<img src=x" not in page.text and MARKUP in shown, url
            assert not GIVEAWAY.search(" ".join(re.findall(r'(?:title|aria-label)="([^"]*)"', page.text))), (
                url
            )


@pytest.mark.parametrize("who", ["operator", "show_cost"])
def test_cost_is_shown_to_those_who_may_see_it(story, who):
    story.tenant.show_cost = who == "show_cost"
    story.tenant.save()
    client = client_as("viewer" if story.tenant.show_cost else "operator", story.tenant)

    for page in ("", "activity", "activity?by=model", "activity?by=purchase", "credits", "prices"):
        assert GIVEAWAY.search(text_of(client.get(f"/t/acme/{page}"))), page
    assert b"cost_usd" in client.get("/t/acme/activity/export").getvalue()


def test_every_page_of_a_new_tenant_opens(database):
    pages = crawl(client_as("owner", TenantFactory(slug="acme")))

    assert "There are no credits yet" in text_of(pages["/t/acme/"])
    assert "No calls yet" in text_of(pages["/t/acme/activity"])
    assert "no provider to call" in text_of(pages["/t/acme/first-call"])
