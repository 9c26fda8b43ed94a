from django.db import models
from django.db.models.functions import Now

from tenants.models import Tenant

MAX_ID_LENGTH = 600  # an index entry has room for no more


class OwnedId(models.Model):
    """Whose a provider's id is. Tenants share the provider's account, so only we can keep them apart."""

    upstream = models.TextField()
    kind = models.TextField()
    provider_id = models.TextField()
    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, db_constraint=False, db_index=False)
    req_id = models.TextField(default="")
    input_tokens = models.BigIntegerField(default=0)  # what passing this id adds to a request
    facts = models.JSONField(default=dict)
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [
            models.UniqueConstraint(name="an_id_has_one_owner", fields=["provider_id", "upstream", "kind"])
        ]
        indexes = [models.Index(name="owned_by_tenant", fields=["tenant", "upstream", "kind", "id"])]
