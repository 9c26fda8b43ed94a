"""Ways in. A link's secret is stored only as a digest."""

from django.conf import settings
from django.db import models
from django.db.models.functions import Now

from tenants.models import Membership, Tenant


class Invitation(models.Model):
    """Whoever opens its link may join as this address. Accepting deletes it."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="invitations", db_index=False)
    email = models.EmailField(max_length=150)
    role = models.CharField(max_length=10, choices=Membership.Role)
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()
    vouched = models.BooleanField()  # the link went only to that address, or to an operator

    class Meta:
        ordering = ["email"]
        constraints = [models.UniqueConstraint(name="one_open_invitation", fields=["tenant", "email"])]


class UnprovenAddress(models.Model):
    """An account made from a link that a tenant's owner saw, so its address may be somebody else's."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True, related_name="+")


class OperatorLink(models.Model):
    """Signs an operator in. Opening it deletes it."""

    digest = models.CharField(primary_key=True, max_length=64)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    expires_at = models.DateTimeField()


class Attempt(models.Model):
    """A recent try at something that is throttled, such as a password."""

    subject = models.CharField(max_length=64, db_index=True)  # a digest: people type passwords as names
    at = models.DateTimeField(db_default=Now(), db_index=True)
