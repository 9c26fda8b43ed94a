"""A tenant's months: as a list, as a page that prints, and as files."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

from django.http import Http404, HttpResponse, HttpResponseBase, JsonResponse
from django.shortcuts import render
from django.utils import timezone

from billing.api.ledger import download
from billing.book import Refused
from billing.dashboard import formats
from billing.dashboard.access import TenantRequest, tenant_page
from billing.reports import exports, months, statements
from tenants.models import Tenant

HEADINGS = {"added": "Credits added", "floors": "Floors: charged at an estimate"}


@contextmanager
def a_real_month() -> Iterator[None]:
    try:
        yield
    except Refused:
        raise Http404 from None


@tenant_page
def months_listed(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    listed = [(months.parse(summary.month), summary) for summary in statements.summaries(tenant)]
    return render(request, "dashboard/statements.html", {"months": listed})


@tenant_page
def statement(request: TenantRequest, tenant: Tenant, month: str) -> HttpResponseBase:
    with a_real_month():
        found = statements.statement(tenant, months.parse(month))
    format, name = request.GET.get("format", ""), f"{tenant.slug}-statement-{month}"
    # A statement is what an operator prints or forwards, so it never shows more than its tenant may see.
    if format in exports.CONTENT_TYPES:
        return download(found.table(format, tenant.sees_cost), name, format)
    if format == "json":
        headers = {"Content-Disposition": f'attachment; filename="{name}.json"'}
        return JsonResponse(found.json(tenant.sees_cost), headers=headers)

    amounts = [found.opening_balance, *(line.amount for line in found.lines)]
    context = {
        "statement": found,
        "places": max(2, *map(formats.places_in, amounts)),
        "sections": [
            (HEADINGS.get(name, formats.words(name)), found.totals[name], list(lines))
            for name, lines in groupby(found.lines, lambda line: statements.SECTIONS[line.kind])
        ],
    }
    with timezone.override("UTC"):
        return render(request, "dashboard/statement.html", context)


@tenant_page
def rows(request: TenantRequest, tenant: Tenant, month: str) -> HttpResponseBase:
    with a_real_month():
        found = statements.statement(tenant, months.parse(month))
    format = "jsonl" if request.GET.get("format") == "jsonl" else "csv"
    return download(
        statements.rows(tenant, found, format, tenant.sees_cost), f"{tenant.slug}-rows-{month}", format
    )
