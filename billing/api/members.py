from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.api.fields import Body, ModelBody
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import TenantView, shown
from billing.services import members
from tenants.models import Membership


class MemberSerializer(ModelBody):
    email = serializers.EmailField(source="user.email")

    class Meta:
        model = Membership
        fields = ["id", "email", "role", "created_at"]


class RoleChange(Body):
    role = serializers.ChoiceField(Membership.Role.choices)


class Members(TenantView):
    @documented(page_of(MemberSerializer), query=PageQuery)
    def get(self, request: Request, slug: str) -> Response:
        """List the people who may sign in to a tenant's pages."""
        return self.page(self.tenant.memberships.select_related("user"), MemberSerializer, "id")

    @documented(MemberSerializer, body=MemberSerializer, status=201)
    def post(self, request: Request, slug: str) -> Response:
        """Add a member."""
        body = self.body(MemberSerializer)
        member = members.add_member(
            self.tenant, email=body["user"]["email"], role=body["role"], actor=self.actor
        )
        return Response(shown(MemberSerializer, member), 201)


class Member(TenantView):
    @documented(MemberSerializer)
    def get(self, request: Request, slug: str, id: int) -> Response:
        """Read a member."""
        return Response(shown(MemberSerializer, self._member(id)))

    @documented(MemberSerializer, body=RoleChange)
    def patch(self, request: Request, slug: str, id: int) -> Response:
        """Change a member's role."""
        member = self._member(id)
        role = self.body(RoleChange).get("role", member.role)
        member = members.change_role(member, role=role, actor=self.actor, by_operator=True)
        return Response(shown(MemberSerializer, member))

    @documented()
    def delete(self, request: Request, slug: str, id: int) -> Response:
        """Remove a member."""
        members.remove_member(self._member(id), actor=self.actor, by_operator=True)
        return Response(status=204)

    def _member(self, id: int) -> Membership:
        return self.find(self.tenant.memberships.all(), id=id)
