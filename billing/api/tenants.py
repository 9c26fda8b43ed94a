from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.api.fields import ModelBody
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import TenantView, View, shown
from billing.services import tenants
from tenants.models import Scope, Tenant


class TenantSerializer(ModelBody):
    class Meta:
        model = Tenant
        fields = [*tenants.EDITABLE, "created_at"]
        extra_kwargs: dict[str, dict] = {"slug": {"validators": []}}  # the service says whether it is taken


class TenantQuery(PageQuery):
    state = serializers.ChoiceField(Tenant.State.choices, required=False)


class Tenants(View):
    @documented(page_of(TenantSerializer), query=TenantQuery)
    def get(self, request: Request) -> Response:
        """List tenants."""
        query = self.query(TenantQuery)
        found = Tenant.objects.filter(state=query["state"]) if "state" in query else Tenant.objects.all()
        return self.page(found, TenantSerializer, "slug", query=query)

    @documented(TenantSerializer, body=TenantSerializer, status=201)
    def post(self, request: Request) -> Response:
        """Open a tenant, with no credits."""
        tenant = tenants.create_tenant(actor=self.actor, **self.body(TenantSerializer))
        return Response(shown(TenantSerializer, tenant), 201)


class OneTenant(TenantView):
    scopes = {"GET": Scope.READ}

    @documented(TenantSerializer)
    def get(self, request: Request, slug: str) -> Response:
        """Read a tenant."""
        return Response(shown(TenantSerializer, self.tenant))

    @documented(TenantSerializer, body=TenantSerializer)
    def patch(self, request: Request, slug: str) -> Response:
        """Change a tenant's settings, limits or state.

        A tenant is never deleted. Set `state` to `suspended` or `closed` instead.
        """
        tenant = tenants.update_tenant(self.tenant, actor=self.actor, **self.body(TenantSerializer))
        return Response(shown(TenantSerializer, tenant))
