from django.db.models import QuerySet
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing import reports
from billing.api import shapes
from billing.api.fields import Credits, ModelBody, Moment, TenantSlug, optional_text
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import View, shown
from billing.models import Rate
from billing.services import rates


class RateSerializer(ModelBody):
    credits_per_usd = Credits()
    tenant = TenantSlug(required=False, allow_null=True, help_text="A slug. Without one, every tenant.")
    effective_at = Moment(required=False, help_text="Now, unless a later time is given.")
    state = serializers.CharField(read_only=True, help_text="`scheduled`, `in_force` or `superseded`.")

    class Meta:
        model = Rate
        fields = ["id", "credits_per_usd", "tenant", "provider", "model", "effective_at", "state"]
        fields += ["created_at", "actor"]


class RateQuery(PageQuery):
    tenant = TenantSlug(required=False)
    provider = optional_text()
    model = optional_text()


def _rates() -> QuerySet[Rate]:
    return rates.with_states().select_related("tenant")


class Rates(View):
    @documented(page_of(RateSerializer), query=RateQuery)
    def get(self, request: Request) -> Response:
        """List rates: those to come, those in force and the history.

        Where none applies, a US dollar is 100 credits.
        """
        query = self.query(RateQuery)
        scope = {name: query[name] for name in ("tenant", "provider", "model") if name in query}
        return self.page(_rates().filter(**scope), RateSerializer, "-effective_at", "-id", query=query)

    @documented(RateSerializer, body=RateSerializer, status=201)
    def post(self, request: Request) -> Response:
        """Set a rate, now or from a later time. Open reservations keep the one that they captured."""
        rate = rates.set_rate(rates.draft_rate(**self.body(RateSerializer)), actor=self.actor)
        return Response(shown(RateSerializer, _rates().get(pk=rate.pk)), 201)


class OneRate(View):
    @documented(RateSerializer)
    def get(self, request: Request, id: int) -> Response:
        """Read a rate."""
        return Response(shown(RateSerializer, self.find(_rates(), id=id)))

    @documented()
    def delete(self, request: Request, id: int) -> Response:
        """Cancel a rate that is still to come."""
        rates.cancel_rate(self.find(_rates(), id=id), actor=self.actor)
        return Response(status=204)


class Rehearsal(View):
    @documented(shapes.Rehearsal, body=RateSerializer)
    def post(self, request: Request) -> Response:
        """Replay the last 30 days at a rate, without saving it."""
        return Response(reports.rehearse(rates.draft_rate(**self.body(RateSerializer))).json())
