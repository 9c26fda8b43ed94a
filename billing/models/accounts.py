from decimal import Decimal

from django.db import models

from billing.money import credits_field, usd_field
from tenants.models import Tenant


class Account(models.Model):
    """Where a tenant's ledger stands. Its row lock orders everything that moves the tenant's money."""

    tenant = models.OneToOneField(Tenant, models.PROTECT, primary_key=True, related_name="account")
    balance = credits_field(default=0)
    held = credits_field(default=0)
    held_by_jobs = credits_field(default=0)
    seq = models.BigIntegerField(default=0)  # of the last row
    ts = models.DateTimeField(null=True)  # of the last row
    in_flight = models.JSONField(default=dict)  # open calls, by limit scope
    due_at = models.DateTimeField(null=True)  # when a lot next expires or an allowance next renews
    lapsing_before = models.DateTimeField(null=True)  # holds older than this keep expired credits alive
    low_balance = credits_field(default=0)  # a setting: alert at or below this, unless it is 0
    alerted = models.JSONField(null=True)

    class Meta:
        indexes = [models.Index(name="account_due", fields=["due_at"], condition=~models.Q(due_at=None))]

    @property
    def available(self) -> Decimal:
        return self.balance - self.held


class Reservation(models.Model):
    """An open hold. Settling deletes it, so finished work never hides unfinished work."""

    req_id = models.TextField(primary_key=True, db_collation="C")
    # A foreign key would cost a lookup on every call, and tenants are never deleted.
    tenant = models.ForeignKey(
        Tenant, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="reservations"
    )
    started_at = models.DateTimeField()
    deadline = models.DateTimeField(null=True)  # none while a job's poller has it
    process_id = models.TextField()
    job_id = models.TextField()
    submit_seq = models.BigIntegerField(null=True)
    fingerprint = models.TextField()
    hold = credits_field()
    estimate_usd = usd_field()
    credits_per_usd = credits_field()
    exempt = models.BooleanField()
    price_stamp = models.JSONField()
    key_id = models.TextField()
    user = models.TextField()
    tags = models.JSONField()
    upstream = models.TextField()
    provider = models.TextField()
    endpoint = models.TextField()
    requested_model = models.TextField()
    venue = models.TextField()
    actor = models.TextField()
    reference = models.TextField()

    class Meta:
        indexes = [models.Index(name="reservation_deadline", fields=["deadline"])]
