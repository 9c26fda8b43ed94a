from django.db import models
from django.db.models.functions import Now

from billing.money import credits_field
from tenants.models import Tenant


class Rate(models.Model):
    """Credits per US dollar from a moment on. One that has taken effect never changes."""

    credits_per_usd = credits_field()
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, blank=True, related_name="rates")
    provider = models.CharField(max_length=40, blank=True)
    model = models.CharField(max_length=200, blank=True)
    effective_at = models.DateTimeField(db_default=Now())
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    actor = models.TextField(default="", editable=False)

    class Meta:
        ordering = ["-effective_at", "-id"]
        constraints = [
            models.CheckConstraint(name="a_rate_is_positive", condition=models.Q(credits_per_usd__gt=0))
        ]
