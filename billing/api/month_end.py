from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import (
    BooleanField,
    CharField,
    ChoiceField,
    DictField,
    IntegerField,
    Serializer,
)

from billing.api.fields import Body, Credits, Moment, Usd
from billing.api.ledger import LedgerView, download
from billing.api.schema import documented, page_of
from billing.api.shapes import COST_ONLY
from billing.api.views import View
from billing.reports import close, exports, months, statements


class FormatQuery(Body):
    format = ChoiceField(["json", *exports.CONTENT_TYPES], default="json")


class RowsQuery(Body):
    format = ChoiceField(list(exports.CONTENT_TYPES), default="jsonl")


class CloseQuery(FormatQuery):
    table = ChoiceField(close.TABLES, default="tenants", help_text="Which to export as `csv` or `jsonl`.")


class OfAMonth(Serializer):
    month = CharField()
    final = BooleanField(help_text="The month is over, and this will never change.")


class Pending(Serializer):
    pending_settlement_rows = IntegerField(help_text="Jobs that had not ended when the month did.")
    pending_hold = Credits()


class StatementSummary(OfAMonth):
    opening_balance = Credits()
    closing_balance = Credits()
    rows = IntegerField()
    first_seq = IntegerField(allow_null=True)
    last_seq = IntegerField(allow_null=True)
    digest = CharField()


class StatementLine(Serializer):
    kind = ChoiceField(list(map(str, statements.SECTIONS)))
    model = CharField()
    source = CharField()  # type: ignore[assignment]
    reference = CharField()
    concerns = CharField(help_text="The earlier month, if any, of the charge that it corrects or refunds.")
    exempt = BooleanField()
    last_booked_at = Moment()
    rows = IntegerField()
    unpriced_rows = IntegerField()
    amount = Credits()
    cost_usd = Usd(allow_null=True, **COST_ONLY)
    paid_usd = Usd(**COST_ONLY)


class PendingJob(Serializer):
    req_id = CharField()
    job_id = CharField()
    model = CharField()
    started_at = Moment()
    hold = Credits()


class Statement(StatementSummary, Pending):
    tenant = CharField()
    since = Moment()
    until = Moment()
    totals = DictField(child=Credits())
    lines = StatementLine(many=True)
    pending_jobs = PendingJob(many=True, help_text=f"The oldest {statements.JOBS_LISTED}.")


class Margin(Serializer):
    key = CharField()
    label = CharField()  # type: ignore[assignment]
    requests = IntegerField()
    credits = Credits()
    revenue_usd = Usd()
    cost_usd = Usd(allow_null=True)
    margin_usd = Usd(allow_null=True)
    margin_percent = Credits(allow_null=True)
    unpriced_rows = IntegerField()
    exempt_cost_usd = Usd()


class RolledForward(Pending):
    credits = DictField(child=Credits(), help_text=close.Credits.__doc__)
    usd = DictField(child=Usd(), help_text=close.Dollars.__doc__)
    margin = Margin()
    by_model = Margin(many=True)


class TenantClose(RolledForward):
    tenant = CharField()
    digest = CharField()


class Close(OfAMonth, RolledForward):
    balanced = BooleanField()
    by_tenant = TenantClose(many=True)


class Statements(LedgerView):
    @documented(page_of(StatementSummary))
    def get(self, request: Request, slug: str) -> Response:
        """List a tenant's months, newest first."""
        return Response({"results": statements.summaries(self.tenant), "next": None})


class OneStatement(LedgerView):
    @documented(Statement, query=FormatQuery)
    def get(self, request: Request, slug: str, month: str) -> HttpResponseBase:
        """Read the statement of a month, such as 2027-01."""
        format = self.query(FormatQuery)["format"]
        statement = statements.statement(self.tenant, months.parse(month))
        if format == "json":
            return Response(statement.json(self.sees_cost))
        return download(statement.table(format, self.sees_cost), f"{slug}-statement-{month}", format)


class StatementRows(LedgerView):
    @documented(str, query=RowsQuery)
    def get(self, request: Request, slug: str, month: str) -> HttpResponseBase:
        """Export the rows that a statement sums."""
        format = self.query(RowsQuery)["format"]
        statement = statements.statement(self.tenant, months.parse(month))
        rows = statements.rows(self.tenant, statement, format, self.sees_cost)
        return download(rows, f"{slug}-rows-{month}", format)


class MonthsClose(View):
    @documented(Close, query=CloseQuery)
    def get(self, request: Request, month: str) -> HttpResponseBase:
        """Read the operator's close of a month, such as 2027-01."""
        query = self.query(CloseQuery)
        closed, format, table = close.close(months.parse(month)), query["format"], query["table"]
        if format == "json":
            return Response(closed.json())
        return download(closed.table(table, format), f"close-{month}-{table}", format)
