from decimal import Decimal

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Now

from billing.money import credits_field
from tenants.models import ApiKey, Tenant

NEARLY_USED = Decimal("0.8")  # of a budget


class Period(models.TextChoices):
    DAY = "day"
    WEEK = "week"
    MONTH = "month"


class Budget(models.Model):
    """A cap on the charges and holds of the calls that start in one period, in the tenant's time zone.

    Only its credits may change: the running count is for one key, user and period.
    """

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="budgets", db_index=False)
    key = models.ForeignKey(ApiKey, models.PROTECT, null=True, blank=True, related_name="budgets")
    user = models.CharField(max_length=200, blank=True)
    period = models.CharField(max_length=5, choices=Period)
    credits = credits_field()
    set_by_operator = models.BooleanField(default=False, editable=False)  # then the tenant cannot change it
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(name="budget_scope", fields=["tenant", "user"])]


class BudgetUse(models.Model):
    """The book's running count for a budget. It is apart from the budget, so that an edit cannot undo it."""

    # No constraint, so that deleting a budget cannot fail a transaction that is counting in it.
    budget = models.OneToOneField(
        Budget, models.CASCADE, primary_key=True, db_constraint=False, related_name="use"
    )
    counted_from = models.DateTimeField(null=True)  # if this is not the period's start, it is counted afresh
    spent = credits_field()
    held = credits_field()
    alerted = models.JSONField(null=True)


class RequestWindow(models.Model):
    """The last minute's requests under one rate limit."""

    pk = models.CompositePrimaryKey("tenant_id", "scope")
    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, db_constraint=False, db_index=False)
    scope = models.TextField()
    second = models.BigIntegerField()  # since the epoch
    counts = ArrayField(models.IntegerField())  # for that second, then for each one before it
