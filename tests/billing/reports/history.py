"""Requests booked through the book, for reports to read."""

from decimal import Decimal

from billing import book
from providers.outcomes import Cost, Item, Outcome, Status
from providers.usage import Usage
from tests.support.books import reserve, settle


def tokens(read, written, model=""):
    """At gpt-4o-mini's prices."""
    items = [
        Item("input_tokens", Decimal(read), Decimal("0.00000015")),
        Item("output_tokens", Decimal(written), Decimal("0.0000006")),
    ]
    return Outcome(
        status=Status.SUCCEEDED,
        cost=Cost(items=items, pricing_key="openai/gpt-4o-mini"),
        usage=Usage(input_tokens=read, output_tokens=written),
        usage_source="provider",
        model=model,
    )


def call(tenant, outcome, model="gpt-4o-mini", **caller):
    hold = reserve(tenant, "0.01", model=model, caller=book.Caller(**caller))
    settle(hold, outcome)
    return hold


def job(tenant, job_id="job_1", ending=None):
    hold = reserve(tenant, "0.01")
    acknowledged = Outcome(status=Status.SUCCEEDED)
    book.apply_one(book.Submit(tenant_id=tenant.pk, req_id=hold.req_id, job_id=job_id, outcome=acknowledged))
    if ending:
        settle(hold, ending)
    return hold


def five_requests(tenant):
    """Three calls, a settled job and a pending one."""
    for _ in range(3):
        call(tenant, tokens(1200, 300))
    job(tenant, "job_settled", tokens(1000, 500))
    return job(tenant, "job_pending")
