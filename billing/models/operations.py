"""What the installation knows about its own running."""

from django.db import models
from django.db.models.functions import Now

from tenants.models import Tenant


class CatalogVersion(models.Model):
    """One row. Triggers move these whenever a table behind the catalog changes."""

    access = models.BigIntegerField()  # tenants, keys and rates
    pricing = models.BigIntegerField()  # upstreams and prices


class Heartbeat(models.Model):
    """The last sign of life from a process that holds reservations."""

    process_id = models.TextField(primary_key=True)
    seen_at = models.DateTimeField()
    awake_since = models.DateTimeField()  # when its present unbroken run of beats began
    spooled = models.BigIntegerField(default=0)  # operations waiting in its host's spool


class ParkedOperation(models.Model):
    """A money operation that failed even when it was tried alone, kept whole so that it can be retried."""

    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, db_constraint=False, related_name="+")
    req_id = models.TextField()
    operation = models.BinaryField()
    error = models.TextField()
    parked_at = models.DateTimeField(db_default=Now())


class Tally(models.Model):
    """A daily count of something that leaves no row of its own, such as a refusal."""

    class Kind(models.TextChoices):
        REFUSAL = "refusal"  # `name` is the reason, and `subject` the model where it has no price
        UPSTREAM_FAULT = "upstream_fault"  # `name` is the fault, and `subject` the upstream
        UNKNOWN_USAGE = "unknown_usage"  # `name` is the field, and `subject` provider/model

    day = models.DateField()
    kind = models.TextField(choices=Kind)
    name = models.TextField()
    subject = models.TextField()
    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, null=True, db_constraint=False, related_name="+")
    count = models.BigIntegerField()
    last_at = models.DateTimeField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                name="one_tally_a_day",
                fields=["day", "kind", "name", "subject", "tenant"],
                nulls_distinct=False,
            )
        ]
