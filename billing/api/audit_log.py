from rest_framework.request import Request
from rest_framework.response import Response

from billing.api.fields import ModelBody, Moment, TenantSlug, optional_text
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import View
from billing.models import AuditEvent

LOOKUPS = {"action": "action__startswith", "since": "at__gte", "until": "at__lt"}


class AuditEventSerializer(ModelBody):
    tenant = TenantSlug(allow_null=True)

    class Meta:
        model = AuditEvent
        fields = ["id", "at", "actor", "action", "subject", "tenant", "changes"]


class AuditQuery(PageQuery):
    tenant = TenantSlug(required=False)
    actor = optional_text()
    action = optional_text(help_text="An action or its start, such as `key.revoke` or `key`.")
    subject = optional_text()
    since = Moment(required=False)
    until = Moment(required=False)


class AuditLog(View):
    @documented(page_of(AuditEventSerializer), query=AuditQuery)
    def get(self, request: Request) -> Response:
        """List who changed what, newest first."""
        query = self.query(AuditQuery)
        wanted = {LOOKUPS.get(name, name): query[name] for name in query if name not in ("limit", "cursor")}
        events = AuditEvent.objects.filter(**wanted).select_related("tenant")
        return self.page(events, AuditEventSerializer, "-id", query=query)
