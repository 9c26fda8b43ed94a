from django.db import models
from django.db.models.functions import Now


class PriceSnapshot(models.Model):
    """An imported price table. The newest is in force; the older ones stay for what captured them."""

    name = models.CharField(max_length=100, unique=True)
    data = models.BinaryField()
    imported_at = models.DateTimeField(db_default=Now())


class PriceOverride(models.Model):
    """The operator's price for a model from a moment on. Never changed: a later one takes its place."""

    provider = models.CharField(max_length=40, blank=True)
    model = models.CharField(max_length=200)
    prices = models.JSONField(null=True)
    canceled = models.BooleanField(
        default=False
    )  # before it began; the row stays, as price stamps name its id
    effective_at = models.DateTimeField(db_default=Now())
    created_at = models.DateTimeField(db_default=Now())
