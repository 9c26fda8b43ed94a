from django.db import models
from django.db.models.functions import Now

from billing.money import credits_field
from tenants.models import Tenant


class OutageRefund(models.Model):
    """One order to refund the floors of an outage. Its id is the `op_id` of each refund row that it booked."""

    id = models.TextField(primary_key=True)
    fingerprint = models.TextField()
    since = models.DateTimeField()
    until = models.DateTimeField()
    upstream = models.TextField(default="")
    model = models.TextField(default="")
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="+")
    reason = models.TextField()
    actor = models.TextField()
    floors = models.BigIntegerField(default=0)  # refunded so far
    credits = credits_field(default=0)
    created_at = models.DateTimeField(db_default=Now())
    finished_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at"]
