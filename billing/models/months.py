from django.contrib.postgres.fields import ArrayField
from django.db import models

from billing.money import credits_field
from tenants.models import Tenant


class BookedMonth(models.Model):
    """A tenant's rows of one UTC month, summed up to `last_seq` by `billing.reports.months`.

    It depends on those rows alone, so it can be deleted and worked out again. A month with no row has none.
    """

    tenant = models.ForeignKey(
        Tenant, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="booked_months"
    )
    month = models.DateField()  # its first day
    first_seq = models.BigIntegerField()
    last_seq = models.BigIntegerField()
    opening_balance = credits_field()
    closing_balance = credits_field()
    digest = models.TextField()
    lines = models.TextField()  # as JSON
    pending_seqs = ArrayField(models.BigIntegerField())  # submits, of any month, that await settlement
    pending_hold = credits_field()
    exempt = models.BooleanField()  # whether the latest request was
    summed_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(name="a_month_is_summed_once", fields=["tenant", "month"])]
