from collections.abc import Iterable
from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpResponseBase, StreamingHttpResponse
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing import reports
from billing.api import paging, shapes
from billing.api.fields import Body
from billing.api.schema import documented, page_of
from billing.api.views import TenantView, View
from billing.book import Reason, Refused
from billing.ledger import store
from billing.ledger.rows import Row
from billing.reports import exports
from tenants.models import Scope, Tenant

MAX_GROUPINGS = 3


class FilterQuery(Body):
    """The filters of the reports, which parse them too."""

    format = serializers.ChoiceField(
        ["json", *exports.CONTENT_TYPES], default="json", help_text="`csv` and `jsonl` export every match."
    )

    def get_fields(self) -> dict[str, serializers.Field]:
        fields = super().get_fields()
        for name, field in reports.FilterForm.base_fields.items():
            choices = ", ".join(value for value, _ in getattr(field, "choices", ()) if value)
            fields[name] = serializers.CharField(required=False, help_text=field.help_text or choices)
        return fields


class LedgerQuery(FilterQuery, paging.PageQuery):
    pass


class UsageQuery(FilterQuery):
    by = serializers.CharField(
        default="model", help_text=f"Up to {MAX_GROUPINGS} of {', '.join(reports.GROUPINGS)}, with commas."
    )
    limit = serializers.IntegerField(
        min_value=1, max_value=10**6, required=False, help_text="Keep only the groups charged most."
    )
    percentiles = serializers.BooleanField(
        default=False, help_text="Add P50, P90 and P99 of a request's cost."
    )

    def validate_by(self, text: str) -> list[str]:
        by = list(dict.fromkeys(name.strip() for name in text.split(",")))
        if len(by) > MAX_GROUPINGS or not set(by) <= set(reports.GROUPINGS):
            raise serializers.ValidationError(str(self.fields["by"].help_text).replace("Up", "Name up", 1))
        return by


class AllUsageQuery(UsageQuery):
    tenant = serializers.CharField(required=False, help_text="A slug.")


class LedgerView(TenantView):
    scopes = {"GET": Scope.READ}

    def rows(self, filters: reports.Filters, query: dict[str, Any]) -> Response:
        def fetch(before: int | None, count: int) -> list[Row]:
            return reports.ledger_page(self.tenant, filters, before, count).rows

        rows, following = paging.cut(self.request, query, fetch, lambda row: row.seq)
        return Response(
            {"results": [reports.row_json(row, self.sees_cost) for row in rows], "next": following}
        )


class Ledger(LedgerView):
    @documented(page_of(shapes.LedgerRow), query=LedgerQuery)
    def get(self, request: Request, slug: str) -> HttpResponseBase:
        """List a tenant's rows, newest first, or export them oldest first."""
        query = self.query(LedgerQuery)
        filters = _filters(query, self.tenant)
        if (format := query["format"]) == "json":
            return self.rows(filters, query)
        return download(
            exports.ledger(self.tenant, filters, format, self.sees_cost), f"{slug}-ledger", format
        )


class Record(LedgerView):
    @documented(shapes.Record)
    def get(self, request: Request, slug: str, req_id: str) -> Response:
        """Read all rows of one request, oldest first."""
        if not (rows := store.record(self.tenant.pk, req_id)):
            raise Refused(
                Reason.NOT_FOUND,
                "This tenant has no row with that id. A call in flight is under reservations.",
            )
        return Response({"req_id": req_id, "rows": [reports.row_json(row, self.sees_cost) for row in rows]})


class TenantUsage(LedgerView):
    @documented(shapes.UsageReport, query=UsageQuery)
    def get(self, request: Request, slug: str) -> HttpResponseBase:
        """Sum a tenant's usage in groups."""
        return _usage(self.tenant, self.query(UsageQuery), self.sees_cost)


class Usage(View):
    @documented(shapes.UsageReport, query=AllUsageQuery)
    def get(self, request: Request) -> HttpResponseBase:
        """Sum all tenants' usage in groups."""
        query = self.query(AllUsageQuery)
        return _usage(self.bearer.tenant(query["tenant"]) if "tenant" in query else None, query, True)


def download(chunks: Iterable[bytes], name: str, format: str) -> StreamingHttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{format}"'}
    return StreamingHttpResponse(chunks, content_type=exports.CONTENT_TYPES[format], headers=headers)


def _filters(query: dict[str, Any], tenant: Tenant | None) -> reports.Filters:
    form = reports.FilterForm(query, time_zone=tenant.time_zone if tenant else "UTC")
    if not form.is_valid():
        raise ValidationError(form.errors.as_data())
    return form.filters


def _usage(tenant: Tenant | None, query: dict[str, Any], sees_cost: bool) -> HttpResponseBase:
    percentiles = query["percentiles"] and sees_cost
    report = reports.usage(
        tenant, _filters(query, tenant), query["by"], limit=query.get("limit"), percentiles=percentiles
    )
    if (format := query["format"]) == "json":
        return Response(report.json(sees_cost))
    return download(exports.usage(report, format, sees_cost), "usage", format)
