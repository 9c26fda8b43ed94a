"""Lots and draws are worked out from the ledger, off the call path. `book.tend` brings them up to date."""

from django.db import models
from django.db.models.functions import Now

from billing.models.limits import Period
from billing.money import credits_field, usd_field
from tenants.models import Tenant


class Allowance(models.Model):
    """Credits that a plan grants each period. They expire when it ends, except for the rollover."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="allowances")
    credits = credits_field()
    period = models.CharField(max_length=5, choices=Period)
    anchor = models.DateTimeField()  # periods start a whole number of periods from here, in the tenant's zone
    rollover_cap = credits_field(default=0)
    paid_usd = usd_field(default=0)  # for each period
    priority = models.IntegerField(default=0)
    # The end of the last period granted. Only the book writes it, so save other changes with update_fields.
    granted_until = models.DateTimeField(null=True, editable=False)
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    ended_at = models.DateTimeField(null=True, editable=False)
    op_id = models.TextField(
        default="", editable=False
    )  # with the fingerprint, it tells a repeat of its making
    fingerprint = models.TextField(default="", editable=False)

    class Meta:
        ordering = ["id"]


class Lot(models.Model):
    """The credits of one top-up, upward adjustment or rollover."""

    class Source(models.TextChoices):
        PURCHASE = "purchase"
        ALLOWANCE = "allowance"
        GRANT = "grant"

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="lots", db_index=False)
    seq = models.BigIntegerField()  # of the row that made it
    req_id = models.TextField()
    created_at = models.DateTimeField()
    source = models.CharField(max_length=10, choices=Source)
    credits = credits_field()
    remaining = credits_field()
    expired = credits_field(default=0)
    paid_usd = usd_field(default=0)  # for a rollover, its share of what the earlier lot was paid
    priority = models.IntegerField(default=0)
    expires_at = models.DateTimeField(null=True)
    reference = models.TextField(default="")
    allowance_id = models.BigIntegerField(null=True)
    rolled_from = models.BigIntegerField(null=True)  # the seq of the lot that it was carried over from
    reversed_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(name="a_row_makes_one_lot", fields=["tenant", "seq"])]
        indexes = [
            models.Index(name="lot_expiry", fields=["expires_at"], condition=~models.Q(expires_at=None))
        ]


class Draw(models.Model):
    """Credits that left a lot, or came back to it. One draw covers a run of rows that did the same."""

    class Kind(models.TextChoices):
        USE = "use"  # charges
        RETURN = "return"  # refunds and downward corrections; its credits are negative
        REPAYMENT = "repayment"  # of debt, that is, of draws that had no lot
        ADJUSTMENT = "adjustment"
        EXPIRY = "expiry"
        ROLLOVER = "rollover"
        REVERSAL = "reversal"

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="draws", db_index=False)
    lot_seq = models.BigIntegerField(null=True)  # none where no lot covered it, and it became debt
    kind = models.CharField(max_length=10, choices=Kind)
    first_seq = models.BigIntegerField()
    last_seq = models.BigIntegerField()
    split = models.BooleanField()  # its one row drew on other lots too
    month = models.DateField()  # the first day of its rows' month, in UTC
    credits = credits_field()

    class Meta:
        indexes = [models.Index(name="draw_order", fields=["tenant", "last_seq"])]


class DrawMark(models.Model):
    """How far a tenant's lots reflect its ledger. It has its own lock, so catching up never blocks a call."""

    tenant = models.OneToOneField(Tenant, models.PROTECT, primary_key=True, related_name="draw_mark")
    seq = models.BigIntegerField(default=0)
    debt = credits_field(default=0)
    caught_up_at = models.DateTimeField(auto_now=True)
