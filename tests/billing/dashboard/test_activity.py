import csv
import json
import re
from datetime import UTC, datetime
from html import unescape

from billing import book
from billing.book import clock
from tests.billing.dashboard.conftest import MARKUP, text_of
from tests.billing.reports.history import call, tokens
from tests.support.books import TenantFactory, reserving, settling, top_up
from tests.support.pages import client_as

URL = "/t/acme/activity"


def listed(page):
    return re.findall(r'id="row-\d+" href="/t/acme/records/([^"]+)"', page.text)


def link(page, pattern):
    return unescape(re.search(rf'href="([^"]+)"[^>]*>{pattern}', page.text)[1])


def test_filters_and_search_find_their_rows(story):
    viewer, mine = client_as("viewer", story.tenant), [story.error, story.call]
    expected = [
        ({"key": story.key.pk}, mine),
        ({"user": MARKUP}, mine),
        ({"tag": f"team={MARKUP}", "status": "provider_error"}, [story.error]),
        ({"tag": ["team=other", f"team={MARKUP}"]}, []),
        ({"model": MARKUP, "upstream": "openai"}, [story.no_price]),
        ({"kind": "top_up"}, [story.top_up]),
        ({"q": f" {story.floor.req_id} "}, [story.floor]),
        ({"q": "job_settled"}, [story.settled_job] * 2),
        ({"until": "2020-01-01"}, []),
    ]
    for query, rows in expected:
        assert listed(viewer.get(URL, query)) == [row.req_id for row in rows], query
    assert "still in flight" in text_of(viewer.get(URL, {"q": story.in_flight.req_id}))


def test_a_total_says_what_it_leaves_out_and_each_part_opens_its_rows(story):
    viewer = client_as("viewer", story.tenant)
    page = viewer.get(URL)

    for words, request in {
        "1 awaiting settlement": story.pending_job,
        "1 with no price": story.no_price,
        "1 with no known outcome": story.floor,
        "1 job that did not finish": story.failed_job,
        "0.082 credits refunded": story.refunded,
    }.items():
        assert listed(viewer.get(link(page, words))) == [request.req_id], words


def test_each_group_opens_the_rows_that_it_counted(story):
    viewer = client_as("viewer", story.tenant)

    for by in ("model", "upstream", "key", "user", "tag", "status", "kind", "day"):
        groups = [(group, url) for group, url in viewer.get(URL, {"by": by}).context["groups"] if url]
        assert groups, by
        for group, url in groups:
            assert viewer.get(url).context["total"] == group.totals, url


def test_days_are_the_tenants_own(database):
    tenant = TenantFactory(slug="acme", time_zone="Asia/Tokyo")
    with clock.set_to(datetime(2026, 3, 1, 16, tzinfo=UTC)):
        top_up(tenant, 10)
        call(tenant, tokens(1000, 0))
    viewer = client_as("viewer", tenant)

    assert not listed(viewer.get(URL, {"until": "2026-03-01"}))
    page = text_of(viewer.get(URL, {"since": "2026-03-02", "until": "2026-03-02"}))
    assert "01:00:00" in page and "Times are in Asia/Tokyo" in page
    assert "from Mar 2, 2026" in text_of(viewer.get(URL, {"by": "day", "until": "2026-03-09"}))


def test_older_pages_keep_the_filters_and_the_export_has_every_page(acme, owner):
    holds = book.apply([reserving(acme, "0.01", caller=book.Caller(user=f"={n % 2}")) for n in range(120)])
    book.apply([settling(hold, "0.001") for hold in holds])
    wanted = [hold.req_id for hold in holds[1::2]]

    first = owner.get(URL, {"user": "=1"})
    second = owner.get(link(first, "Older"))
    table = [*csv.DictReader(owner.get(link(second, "CSV")).getvalue().decode().splitlines())]
    records = map(json.loads, owner.get(link(second, "JSON Lines")).getvalue().splitlines())

    assert listed(first) + listed(second) == wanted[::-1]
    assert [row["req_id"] for row in table] == [row["req_id"] for row in records] == wanted
    assert table[0]["user"] == "'=1"
    for by, figures in {"user": {"'=0": "6", "'=1": "6"}, "purchase": {"not itemised": "12"}}.items():
        export = owner.get(link(owner.get(URL, {"by": by}), "CSV"))
        rows = [*csv.DictReader(export.getvalue().decode().splitlines())]
        assert {row.get("user") or row["category"]: row["credits"] for row in rows} == figures


def test_a_bad_filter_gets_a_message_and_keeps_what_was_typed(owner):
    for query, message in [
        ({"since": "2027-13-45"}, "Write a date as"),
        ({"until": "yesterday"}, "Write a date as"),
        ({"since": "2027-02-01", "until": "2027-01-01"}, "The end is before the start"),
        ({"since": "0001-01-01"}, "Give a year from"),
        ({"status": "lost"}, "Choose one of: succeeded"),
        ({"tag": "team"}, "as name=value"),
        ({"venue": "moon"}, "Choose one of: gateway"),
        ({"user": "x" * 201}, "at most 200 characters"),
    ]:
        page = owner.get(URL, query)
        assert message in text_of(page) and all(f'value="{typed}"' in page.text for typed in query.values())
        refused = owner.get(f"{URL}/export", query)
        assert refused.status_code == 400 and message in refused.text
    assert "Group by one of: model" in text_of(owner.get(URL, {"by": "colour"}))
    assert "Enter a whole number" in text_of(owner.get(URL, {"before": "x"}))


def test_odd_values_break_no_page(story):
    owner = client_as("owner", story.tenant)
    odd = "\0'%\\ 9"
    names = ("q", "key", "user", "model", "page", "days", "provider", "upstream", "language")

    for page in ("", "activity", "prices", "first-call", "holds", "credits", "keys", "budgets", "members"):
        assert owner.get(f"/t/acme/{page}", dict.fromkeys(names, odd)).status_code == 200, page
    for query in (
        "before=" + "9" * 30,
        "by=day&until=2999-12-31",
        "by=model&until=1970-01-01",
        "by=day&since=2999-01-01",
    ):
        assert owner.get(f"{URL}?{query}").status_code == 200, query
    for page in ("records/%00", "records/none", "budgets/" + "9" * 30):
        assert owner.get(f"/t/acme/{page}").status_code == 404, page
