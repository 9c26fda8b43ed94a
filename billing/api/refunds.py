from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing import reports
from billing.api import shapes
from billing.api.fields import Body, Credits, Moment, TenantSlug, optional_text
from billing.api.ledger import LedgerView
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import View, shown
from billing.models import OutageRefund
from billing.reports.outages import Outage
from billing.services import refunds


class Reasoned(Body):
    reason = serializers.CharField(max_length=1000, help_text="The tenant sees it in its ledger.")


class Reversal(Reasoned):
    reference = optional_text()


class Refund(Reversal):
    credits = Credits(required=False, help_text="By default, all that is left of the charge.")


class OutageBody(Body):
    since = Moment(help_text="A request counts if it was open at any time from here to `until`.")
    until = Moment()
    upstream = optional_text()
    model = optional_text()
    tenant = TenantSlug(required=False, allow_null=True)


class NewOutageRefund(OutageBody, Reasoned):
    expected_credits = Credits(
        zero=True, required=False, help_text="A preview's total. If it has changed since, nothing is booked."
    )


class OutageRefundSerializer(OutageBody, Reasoned):
    id = serializers.CharField()
    actor = serializers.CharField()
    floors = serializers.IntegerField()
    credits = Credits()
    created_at = Moment()
    finished_at = Moment(allow_null=True)


class Floors(serializers.Serializer):
    floors = serializers.IntegerField()
    credits = Credits()


class TenantFloors(Floors):
    tenant = serializers.CharField()
    name = serializers.CharField()


class OutageFloors(Floors):
    tenants = TenantFloors(many=True)


class RefundRecord(LedgerView):
    @documented(shapes.LedgerRow, body=Refund, status=201, idempotent=True)
    def post(self, request: Request, slug: str, req_id: str) -> Response:
        """Refund a request's charge, to the lots that it drew."""
        key = self.idempotency_key()
        row = refunds.refund(self.tenant, req_id, idempotency_key=key, actor=self.actor, **self.body(Refund))
        return Response(reports.row_json(row, self.sees_cost), 201)


class ReverseTopUp(LedgerView):
    @documented(shapes.LedgerRow, body=Reversal, status=201)
    def post(self, request: Request, slug: str, req_id: str) -> Response:
        """Take back a top-up, as after a chargeback.
        A repeat returns the first result."""
        row = refunds.reverse(self.tenant, req_id, actor=self.actor, **self.body(Reversal))
        return Response(reports.row_json(row, self.sees_cost), 201)


class OutagePreview(View):
    @documented(OutageFloors, body=OutageBody)
    def post(self, request: Request) -> Response:
        """Count the floors of an outage, and book nothing."""
        return Response(refunds.preview_outage(Outage(**self.body(OutageBody))))


class OutageRefunds(View):
    @documented(page_of(OutageRefundSerializer), query=PageQuery)
    def get(self, request: Request) -> Response:
        """List refunds of outages, newest first."""
        orders = OutageRefund.objects.select_related("tenant")
        return self.page(orders, OutageRefundSerializer, "-created_at", "id")

    @documented(OutageRefundSerializer, body=NewOutageRefund, status=201, idempotent=True)
    def post(self, request: Request) -> Response:
        """Refund all floors of an outage.
        If it is cut short, a repeat books the rest."""
        key, body = self.idempotency_key(), self.body(NewOutageRefund)
        terms = {name: body.pop(name, None) for name in ("reason", "expected_credits")}
        order = refunds.refund_outage(Outage(**body), idempotency_key=key, actor=self.actor, **terms)
        return Response(shown(OutageRefundSerializer, order), 201)


class OneOutageRefund(View):
    @documented(OutageRefundSerializer)
    def get(self, request: Request, id: str) -> Response:
        """Read the refund of an outage."""
        return Response(shown(OutageRefundSerializer, self.find(OutageRefund.objects.all(), id=id)))
