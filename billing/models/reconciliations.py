"""A comparison with a provider's file and the repairs that it offers, kept so that what is booked is what was seen."""

from django.db import models
from django.db.models.functions import Now

from billing.money import credits_field, usd_field
from tenants.models import Tenant


class Reconciliation(models.Model):
    upstream = models.TextField()  # empty when unpriced rows were looked for everywhere
    file_name = models.TextField()
    comparison = models.JSONField(null=True)  # none without a file
    differences = models.JSONField(default=list)  # the long part of it, which lists leave out
    prices = models.TextField()  # names those that were in force
    actor = models.TextField()
    created_at = models.DateTimeField(db_default=Now())
    booked_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.file_name or (f"File for {self.upstream}" if self.comparison else "Unpriced rows")


class Repair(models.Model):
    """One correction, as it would be booked."""

    class State(models.TextChoices):
        OFFERED = "offered"
        BOOKED = "booked"
        OVERTAKEN = "overtaken"  # something else corrected the request first

    reconciliation = models.ForeignKey(Reconciliation, models.CASCADE, related_name="repairs")
    tenant = models.ForeignKey(Tenant, models.PROTECT, db_index=False, db_constraint=False, related_name="+")
    req_id = models.TextField()
    model = models.TextField()
    started_at = models.DateTimeField()
    ground = models.TextField()
    cost_usd = usd_field()
    floor_credits = credits_field()
    credits = credits_field()
    amount = credits_field()
    state = models.TextField(choices=State, default=State.OFFERED)
    operation = models.BinaryField()

    @property
    def after_a_refund(self) -> bool:
        return self.amount != self.floor_credits - self.credits
