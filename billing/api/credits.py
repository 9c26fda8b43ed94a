from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing import reports
from billing.api import shapes
from billing.api.fields import Body, Credits, Moment, Usd, optional_text
from billing.api.ledger import LedgerView
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import TenantView
from billing.ledger.rows import Kind
from billing.models import Lot
from billing.services import credits
from tenants.models import Scope


class TopUp(Body):
    credits = Credits()
    paid_usd = Usd(zero=True, required=False, help_text="The cash paid for them.")
    source = serializers.ChoiceField(Lot.Source.choices, required=False)  # type: ignore[assignment]
    reference = optional_text()
    expires_at = Moment(required=False)
    priority = serializers.IntegerField(required=False, help_text="The lowest number is spent first.")


class Adjustment(Body):
    credits = Credits(signed=True, help_text="A negative amount takes credits.")
    reason = serializers.CharField(max_length=1000, help_text="The tenant sees it in its ledger.")
    reference = optional_text()


class Balance(TenantView):
    scopes = {"GET": Scope.READ}

    @documented(shapes.Balance)
    def get(self, request: Request, slug: str) -> Response:
        """Read the balance, what is held and what is available."""
        return Response(reports.balance(self.tenant))


class TopUps(LedgerView):
    @documented(page_of(shapes.LedgerRow), query=PageQuery)
    def get(self, request: Request, slug: str) -> Response:
        """List top-ups, newest first."""
        return self.rows(reports.Filters(kind=Kind.TOP_UP), self.query(PageQuery))

    @documented(shapes.LedgerRow, body=TopUp, status=201, idempotent=True)
    def post(self, request: Request, slug: str) -> Response:
        """Add credits."""
        key = self.idempotency_key()
        row = credits.top_up(self.tenant, idempotency_key=key, actor=self.actor, **self.body(TopUp))
        return Response(reports.row_json(row, self.sees_cost), 201)


class Adjustments(LedgerView):
    @documented(page_of(shapes.LedgerRow), query=PageQuery)
    def get(self, request: Request, slug: str) -> Response:
        """List adjustments, newest first."""
        return self.rows(reports.Filters(kind=Kind.ADJUSTMENT), self.query(PageQuery))

    @documented(shapes.LedgerRow, body=Adjustment, status=201, idempotent=True)
    def post(self, request: Request, slug: str) -> Response:
        """Add or take credits by hand, for a stated reason."""
        key = self.idempotency_key()
        row = credits.adjust(self.tenant, idempotency_key=key, actor=self.actor, **self.body(Adjustment))
        return Response(reports.row_json(row, self.sees_cost), 201)
