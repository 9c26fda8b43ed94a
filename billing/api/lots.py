from typing import Any

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.api.fields import Body, Credits, ModelBody, Moment, Usd
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.shapes import COST_ONLY
from billing.api.views import TenantView, shown
from billing.book import upkeep
from billing.models import Allowance, Lot, Period
from billing.services import allowances
from tenants.models import Scope


class LotSerializer(ModelBody):
    credits = Credits()
    remaining = Credits()
    expired = Credits()
    paid_usd = Usd(**COST_ONLY)
    allowance = serializers.IntegerField(source="allowance_id", allow_null=True)

    class Meta:
        model = Lot
        exclude = ["id", "tenant", "allowance_id"]


class LotQuery(PageQuery):
    unspent = serializers.BooleanField(default=False, help_text="Only lots that have credits left.")


class AllowanceChange(Body):
    credits = Credits(help_text="For each period.")
    rollover_cap = Credits(zero=True, required=False, help_text="The most that moves on to the next period.")
    paid_usd = Usd(zero=True, required=False, help_text="The cash paid for each period.")
    priority = serializers.IntegerField(required=False, help_text="The lowest number is spent first.")


class NewAllowance(AllowanceChange):
    period = serializers.ChoiceField(Period.choices)
    anchor = Moment(required=False, help_text="When a period starts. By default, now.")


class AllowanceSerializer(NewAllowance):
    id = serializers.IntegerField()
    granted_until = Moment(allow_null=True, help_text="When the current period ends.")
    created_at = Moment()
    ended_at = Moment(allow_null=True)


class CreditsView(TenantView):
    scopes = {"GET": Scope.READ}
    shape: type[serializers.BaseSerializer]

    def show(self, instance: Lot | Allowance) -> dict[str, Any]:
        fields = shown(self.shape, instance)
        return {name: value for name, value in fields.items() if self.sees_cost or name != "paid_usd"}


class Lots(CreditsView):
    shape = LotSerializer

    @documented(page_of(LotSerializer), query=LotQuery)
    def get(self, request: Request, slug: str) -> Response:
        """List lots, newest first, with what is left of each."""
        query = self.query(LotQuery)
        upkeep.refresh(self.tenant.pk)
        lots = self.tenant.lots.filter(remaining__gt=0) if query["unspent"] else self.tenant.lots.all()
        return self.page(lots, self.show, "-seq", query=query)


class OneLot(CreditsView):
    shape = LotSerializer

    @documented(LotSerializer)
    def get(self, request: Request, slug: str, seq: int) -> Response:
        """Read the lot that a row made."""
        upkeep.refresh(self.tenant.pk)
        return Response(self.show(self.find(self.tenant.lots.all(), seq=seq)))


class Allowances(CreditsView):
    shape = AllowanceSerializer

    @documented(page_of(AllowanceSerializer), query=PageQuery)
    def get(self, request: Request, slug: str) -> Response:
        """List allowances, stopped ones too."""
        return self.page(self.tenant.allowances.all(), self.show, "id")

    @documented(AllowanceSerializer, body=NewAllowance, status=201, idempotent=False)
    def post(self, request: Request, slug: str) -> Response:
        """Grant credits now and in each period to come."""
        key, terms = self.idempotency_key(required=False), self.body(NewAllowance)
        allowance = allowances.create_allowance(self.tenant, idempotency_key=key, actor=self.actor, **terms)
        return Response(self.show(allowance), 201)


class OneAllowance(CreditsView):
    shape = AllowanceSerializer

    @documented(AllowanceSerializer)
    def get(self, request: Request, slug: str, id: int) -> Response:
        """Read an allowance."""
        return Response(self.show(self._allowance(id)))

    @documented(AllowanceSerializer, body=AllowanceChange)
    def patch(self, request: Request, slug: str, id: int) -> Response:
        """Change an allowance from its next period on."""
        allowance, terms = self._allowance(id), self.body(AllowanceChange)
        return Response(self.show(allowances.update_allowance(allowance, actor=self.actor, **terms)))

    @documented()
    def delete(self, request: Request, slug: str, id: int) -> Response:
        """Stop an allowance.
        What it has granted lasts until the period ends."""
        allowances.stop_allowance(self._allowance(id), actor=self.actor)
        return Response(status=204)

    def _allowance(self, id: int) -> Allowance:
        return self.find(self.tenant.allowances.all(), id=id)
