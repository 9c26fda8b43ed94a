"""What needs the operator: a line for each thing on the home page, and a page with the figures."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from django.http import HttpResponse
from django.shortcuts import render

from billing import reports
from billing.admin.cells import counted, url
from billing.admin.prices import in_force
from billing.admin.site import OperatorRequest
from billing.dashboard import formats
from billing.money import ZERO
from billing.reports.attention import MAX_LISTED, NEAR_ZERO_DAYS, Listing

FAULTS = {
    "credential": "rejected its API key",
    "balance": "said that your account has run out of funds",
    "throttled": "throttled calls",
}


class Concern(NamedTuple):
    tone: str  # bad, warn or plain
    title: str
    text: str  # what it means, or the next step
    href: str


def _listed(listing: Listing, noun: str) -> str:
    return ("At least " if len(listing) == MAX_LISTED else "") + counted(len(listing), noun)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (" and more" if names[3:] else "")


def _stuck(found: reports.Attention) -> Iterator[Concern]:
    if found.parked_operations:
        title = counted(found.parked_operations, "parked operation")
        yield Concern("bad", title, "Not in the books until the error is removed.", url("admin:parked"))
    if found.stranded_holds:
        text = "Nothing is left to settle them. If they stay, no worker is running."
        href = url("admin:reservations", state="stranded")
        yield Concern("bad", _listed(found.stranded_holds, "stranded hold"), text, href)
    if found.spooled_operations:
        text = "Kept on a gateway’s disk while the database was away, and not yet replayed."
        yield Concern("warn", counted(found.spooled_operations, "spooled operation"), text, "")


def _paused_engines(found: reports.Attention) -> Iterator[Concern]:
    for paused in found.paused_engines:
        tone, how = ("bad", "paused itself") if paused["reason"] else ("warn", "is paused")
        text = f"{paused['reason']} Its calls wait until you resume it.".strip()
        yield Concern(
            tone, f"The engine {paused['engine']} {how}", text, url("admin:engines-detail", paused["engine"])
        )


def _recent(found: reports.Attention) -> Iterator[Concern]:
    page, recently = url("admin:attention"), f"in {found.recent_days} days"
    for fault in found.upstream_faults:
        yield Concern(
            "warn" if fault["fault"] == "throttled" else "bad",
            f"The provider behind {fault['upstream']} {FAULTS[fault['fault']]}",
            f"{counted(fault['count'], 'time')} {recently}, last on {formats.moment(fault['last_at'])}.",
            url("admin:upstreams", q=fault["upstream"]),
        )
    if near := found.tenants_near_zero:
        text = f"Under {NEAR_ZERO_DAYS} days of credits: {_some([tenant['name'] for tenant in near])}."
        yield Concern("warn", f"{_listed(near, 'tenant')} near zero", text, f"{page}#near-zero")
    if unknown := found.unknown_usage:
        text = f"Not charged, and perhaps billable: {_some([usage['field'] for usage in unknown])}."
        yield Concern("warn", _listed(unknown, "unknown usage field"), text, f"{page}#unknown-usage")
    if found.abandoned_jobs:
        title = f"{counted(found.abandoned_jobs, 'abandoned job')} {recently}"
        text = "The provider never said how they ended, so they paid the floor."
        yield Concern("warn", title, text, url("admin:jobs", state__exact="abandoned"))
    if floors := found.floors:
        title = f"{counted(sum(floor['rows'] for floor in floors), 'floor')} {recently}"
        credits = formats.credits(sum((floor["credits"] for floor in floors), ZERO))
        yield Concern("plain", title, f"{credits} credits were charged as estimates.", f"{page}#floors")
    if refusals := found.refusals:
        title = f"{counted(sum(refusal['count'] for refusal in refusals), 'refusal')} {recently}"
        text = _some([f"{r['reason'].replace('_', ' ')} ({formats.count(r['count'])})" for r in refusals])
        yield Concern("plain", title, f"{formats.words(text)}.", f"{page}#refusals")


SOURCES: list[Callable[[reports.Attention], Iterable[Concern]]] = [
    _stuck,
    _paused_engines,
    _recent,
]


def concerns(found: reports.Attention) -> list[Concern]:
    """The gravest first."""
    every = (concern for source in SOURCES for concern in source(found))
    return sorted(every, key=lambda concern: ("bad", "warn", "plain").index(concern.tone))


def unpriced(models: Listing) -> list[dict[str, Any]]:
    prices, lines = in_force(), []
    for model in models:
        name = {"provider": model["provider"], "model": model["model"]}
        lines.append(
            model
            | {
                "has_price": prices.tariff(*name.values()) is not None,
                "url": url("admin:price", **name),
                "form_url": url("admin:price", **name, home=1),
                "rows_url": url("admin:usage", **name, unpriced=model["reason"]),
            }
        )
    return lines


def attention(request: OperatorRequest) -> HttpResponse:
    found = reports.attention()
    since = reports.Filters.last_days(found.recent_days).days()[0]
    context = {
        "found": found,
        "concerns": [concern for concern in concerns(found) if "#" not in concern.href],
        "unpriced": unpriced(found.unpriced_models),
        "floors": [
            (
                floor,
                url(
                    "admin:usage",
                    since=since,
                    upstream=floor["upstream"],
                    unpriced=floor["reason"],
                    basis="floor",
                ),
            )
            for floor in found.floors
        ],
    }
    return render(request, "admin/attention.html", context)
