"""Who may do what: tenants, their members and API keys."""

import hashlib
import secrets
import zoneinfo
from typing import Any

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import CharField, DateTimeField, PositiveIntegerField
from django.db.models.functions import Now
from django_tenants.models import TenantMixin


class Scope(models.TextChoices):
    CALL = "call", "Call providers"
    QUEUE = "queue", "Queue calls"
    READ = "read", "Read the balance and rows"
    METER = "meter", "Reserve and settle outside the gateway"
    RUNNER = "runner", "Run queued calls"
    OPERATOR = "operator", "Everything but calling providers"


DEFAULT_SCOPES = [Scope.CALL, Scope.QUEUE, Scope.READ]


def granted(scopes: list[str]) -> frozenset[str]:
    """All that a key with these scopes may do."""
    return frozenset(
        [*scopes, Scope.QUEUE, Scope.READ] if Scope.METER in scopes else scopes or DEFAULT_SCOPES
    )


def validate_time_zone(name: str) -> None:
    if name not in zoneinfo.available_timezones():
        raise ValidationError("There is no such time zone. Use a name such as Europe/Paris or UTC.")


class Limited(models.Model):
    """The limits that a tenant and a key can both have. An empty one does not limit."""

    scopes = ArrayField(CharField(max_length=20, choices=Scope), default=list, blank=True)
    upstreams = ArrayField(CharField(max_length=60), default=list, blank=True)
    models = ArrayField(
        CharField(max_length=200), default=list, blank=True, help_text="Model names; * matches any text."
    )
    expires_at = DateTimeField(null=True, blank=True)
    requests_per_minute = PositiveIntegerField(null=True, blank=True)
    max_concurrent = PositiveIntegerField(null=True, blank=True)

    class Meta:
        abstract = True


class Tenant(TenantMixin, Limited):
    class State(models.TextChoices):
        ACTIVE = "active"
        SUSPENDED = "suspended"
        CLOSED = "closed"

    auto_create_schema = False  # billing opens the ledger and the account together

    slug = models.SlugField(max_length=60, unique=True)
    name = models.CharField(max_length=200)
    operator_exempt = models.BooleanField(
        default=False, help_text="The operator's own spend: metered, but never stopped by the meter."
    )
    show_cost = models.BooleanField(default=False, help_text="Let the tenant see provider cost and the rate.")
    time_zone = models.CharField(max_length=60, default="UTC", validators=[validate_time_zone])
    state = models.CharField(max_length=10, choices=State, default=State.ACTIVE)
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    class Meta:
        ordering = ["slug"]

    def __str__(self) -> str:
        return self.name

    @property
    def sees_cost(self) -> bool:
        return self.show_cost or self.operator_exempt


class Membership(models.Model):
    class Role(models.TextChoices):
        OWNER = "owner"
        VIEWER = "viewer"

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="memberships")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=10, choices=Role)
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(name="a_member_joins_once", fields=["tenant", "user"])]


def digest(secret: str) -> str:
    # A secret has 256 random bits, so a fast hash is as safe as a slow one.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class ApiKey(Limited):
    """A bearer key. Operator and runner keys have no tenant."""

    id = models.CharField(primary_key=True, max_length=30, editable=False)
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="keys")
    name = models.CharField(max_length=200)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    hint = models.CharField(max_length=4, editable=False, help_text="The secret's last characters.")
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def issue(cls, **fields: Any) -> tuple[ApiKey, str]:
        """Make a key. Its secret is returned here and kept nowhere."""
        secret = f"tb_{secrets.token_hex(32)}"
        fields["scopes"] = fields.get("scopes") or DEFAULT_SCOPES
        key = cls.objects.create(
            id=f"key_{secrets.token_hex(8)}", digest=digest(secret), hint=secret[-4:], **fields
        )
        return key, secret
