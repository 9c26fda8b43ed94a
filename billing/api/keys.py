from django.db.models import QuerySet
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.api.fields import ModelBody
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import TenantView, View, shown
from billing.services import keys
from tenants.models import ApiKey, Tenant


class KeySerializer(ModelBody):
    class Meta:
        model = ApiKey
        fields = ["id", *keys.EDITABLE, "hint", "created_at", "revoked_at"]


class NewKey(KeySerializer):
    secret = serializers.CharField(read_only=True, help_text="Shown this once, and kept nowhere.")

    class Meta(KeySerializer.Meta):
        fields = [*KeySerializer.Meta.fields, "secret"]


class KeyQuery(PageQuery):
    revoked = serializers.BooleanField(required=False, help_text="Only revoked keys, or only the others.")


class _KeyView(View):
    """Keys of one tenant or, with no tenant in the path, the operator's and the runners'."""

    tenant: Tenant | None = None

    @property
    def keys(self) -> QuerySet[ApiKey]:
        return ApiKey.objects.filter(tenant=self.tenant)


class OwnKeys(_KeyView):
    @documented(page_of(KeySerializer), query=KeyQuery)
    def get(self, request: Request, **path: str) -> Response:
        """List keys, newest first."""
        query = self.query(KeyQuery)
        found = self.keys.filter(revoked_at__isnull=not query["revoked"]) if "revoked" in query else self.keys
        return self.page(found, KeySerializer, "-created_at", "id", query=query)

    @documented(NewKey, body=KeySerializer, status=201)
    def post(self, request: Request, **path: str) -> Response:
        """Make a key.

        A tenant's key may `call`, `queue` and `read`, unless `scopes` says otherwise; `meter` lets it reserve
        and settle. A key with no tenant has the one scope `operator` or `runner`.
        """
        key, secret = keys.create_key(
            self.tenant, actor=self.actor, by_operator=True, **self.body(KeySerializer)
        )
        return Response(shown(KeySerializer, key) | {"secret": secret}, 201)


class OwnKey(_KeyView):
    @documented(KeySerializer)
    def get(self, request: Request, id: str, **path: str) -> Response:
        """Read a key, without its secret."""
        return Response(shown(KeySerializer, self.find(self.keys, id=id)))

    @documented(KeySerializer, body=KeySerializer)
    def patch(self, request: Request, id: str, **path: str) -> Response:
        """Change a key's name or limits."""
        key = self.find(self.keys, id=id)
        key = keys.update_key(key, actor=self.actor, by_operator=True, **self.body(KeySerializer))
        return Response(shown(KeySerializer, key))

    @documented()
    def delete(self, request: Request, id: str, **path: str) -> Response:
        """Revoke a key, from its very next call on."""
        keys.revoke_key(self.find(self.keys, id=id), actor=self.actor)
        return Response(status=204)


class TenantKeys(TenantView, OwnKeys):  # type: ignore[misc]
    pass


class TenantKey(TenantView, OwnKey):  # type: ignore[misc]
    pass
