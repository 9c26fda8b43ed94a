"""All that is known of one request: a page of its own, and the content of the drawer."""

import json
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby
from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.views.decorators.vary import vary_on_headers

from billing import reports
from billing.dashboard import explanations
from billing.dashboard.access import TenantRequest, tenant_page
from billing.dashboard.lines import Line, activity_url, key_names, lines
from billing.ledger import store
from billing.ledger.rows import Kind
from billing.models import Job, JobPoll, Lot, Reservation
from billing.money import ZERO
from tenants.models import Tenant

POLLS_LISTED_SINGLY = 8


@dataclass
class Polls:
    """One poll, or several in a row that found the same."""

    first: JobPoll
    last: JobPoll
    count: int


@vary_on_headers("HX-Request")
@tenant_page
def record(request: TenantRequest, tenant: Tenant, req_id: str) -> HttpResponse:
    # The hold is read first, so a request that settles meanwhile is found in the ledger.
    hold = Reservation.objects.filter(tenant=tenant, pk=req_id).first()
    rows = store.record(tenant.pk, req_id)
    if not rows and not hold:
        raise Http404
    job = Job.objects.filter(tenant=tenant, pk=req_id).defer("manifest", "quote", "handle").first()
    polls = list(job.polls.all()) if job else []
    version = f"{len(rows)}.{len(polls)}"
    if request.htmx and request.GET.get("seen") == version:
        return HttpResponse(status=204)

    entries = lines(request.access, rows)
    by_kind = {line["kind"]: line for line in entries}
    settled = by_kind.get(Kind.SETTLEMENT) or by_kind.get(Kind.CALL)
    correction = by_kind.get(Kind.CORRECTION)
    last = correction or settled or (entries[0] if entries else _in_flight(hold))
    context = {
        "req_id": req_id,
        "version": version,
        "entries": entries,
        "last": last,
        "state": last["status"] if settled else last["state"],
        "hold": None if settled else hold,
        "submit": by_kind.get(Kind.SUBMIT),
        "settled": settled,
        "charges": [_explained(*pair) for pair in ((settled, None), (correction, settled)) if pair[0]],
        "hold_in_words": settled and explanations.hold_in_words(settled),
        "notes": [
            _explained(line) for line in entries if not line["is_request"] or line["kind"] == Kind.REFUND
        ],
        "net": sum((Decimal(line["amount"]) for line in entries), ZERO),
        "job": job,
        "polls": _folded(polls),
        "lot": not last["is_request"] and Lot.objects.filter(tenant=tenant, req_id=req_id).first(),
        "tags": {
            f"{name}={value}": activity_url(tenant, tag=f"{name}={value}")
            for name, value in last["tags"].items()
        },
        "as_json": json.dumps(
            [reports.row_json(row, request.access.sees_cost) for row in rows], indent=2, default=str
        ),
    }
    return render(
        request, "dashboard/record/body.html" if request.htmx else "dashboard/record/page.html", context
    )


def _explained(line: Any, corrects: Line | None = None) -> Line:
    return line | {"words": explanations.in_words(line, corrects), "sum": explanations.as_a_sum(line)}


def _in_flight(hold: Any) -> Line:
    """What a call's row will say, while there is only its hold."""
    known = {
        name: getattr(hold, name) for name in ("upstream", "endpoint", "key_id", "user", "tags", "reference")
    }
    return known | {
        "model": hold.requested_model,
        "started": hold.started_at,
        "state": "in_flight",
        "is_request": True,
        "key_name": key_names([hold.key_id]).get(hold.key_id),
    }


def _folded(polls: list[JobPoll]) -> list[Polls]:
    if len(polls) <= POLLS_LISTED_SINGLY:
        return [Polls(poll, poll, 1) for poll in polls]
    alike = groupby(polls, lambda poll: (poll.by, poll.state, poll.provider_state, poll.http_status))
    runs = [list(run) for _, run in alike]
    return [Polls(run[0], run[-1], len(run)) for run in runs]
