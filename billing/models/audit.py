from decimal import Decimal
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.db.models.functions import Now

from billing.money import plain
from tenants.models import Tenant


class ChangesEncoder(DjangoJSONEncoder):
    def default(self, o: Any) -> Any:
        return plain(o) if isinstance(o, Decimal) else super().default(o)


class AuditEvent(models.Model):
    """Who changed what, whether from a page, the API or the command line."""

    at = models.DateTimeField(db_default=Now())
    actor = models.TextField()  # user:<name>, key:<id>, cli:<system user> or system
    action = models.TextField()  # such as tenant.create
    subject = models.TextField()
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="+")
    changes = models.JSONField(default=dict, encoder=ChangesEncoder)

    class Meta:
        ordering = ["-id"]

    @classmethod
    def record(
        cls, actor: str, action: str, subject: object, tenant_id: int | None = None, /, **changes: Any
    ) -> None:
        """Call this in the transaction that makes the change, and pass no secret."""
        cls.objects.create(
            actor=actor, action=action, subject=str(subject), tenant_id=tenant_id, changes=changes
        )
