"""What happened, who wants to hear of it, and whether they have. A row with no tenant is the operator's own."""

from typing import Any

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from tenants.models import Tenant


class Event(models.TextChoices):
    BALANCE_LOW = "balance.low", "Low balance"
    BALANCE_BLOCKED = "balance.blocked", "Blocked for lack of credits"
    BUDGET_NEAR = "budget.near", "Budget nearly used"
    BUDGET_REACHED = "budget.reached", "Budget reached"
    CREDITS_EXPIRING = "credits.expiring", "Credits about to expire"
    JOB_SETTLED = "job.settled", "Job settled"
    JOB_ABANDONED = "job.abandoned", "Job abandoned"
    PENDING_GROWING = "pending.growing", "Pending jobs are piling up"
    MODEL_UNPRICED = "model.unpriced", "Unpriced model"
    UPSTREAM_REJECTED = "upstream.rejected", "Upstream credential rejected"
    UPSTREAM_UNFUNDED = "upstream.unfunded", "Upstream out of funds"
    ENGINE_PAUSED = "engine.paused", "Engine paused"
    TEST = "test", "Test alert"


OPERATOR_EVENTS = [
    Event.PENDING_GROWING,
    Event.MODEL_UNPRICED,
    Event.UPSTREAM_REJECTED,
    Event.UPSTREAM_UNFUNDED,
    Event.ENGINE_PAUSED,
]
TENANT_EVENTS = [event for event in Event if event not in (*OPERATOR_EVENTS, Event.TEST)]


def _link(to: type[models.Model], related_name: str, **options: Any) -> Any:
    # The book writes these tables, and a constraint could make its commit wait or fail.
    return models.ForeignKey(
        to, models.DO_NOTHING, related_name=related_name, db_constraint=False, db_index=False, **options
    )


# While an alert stands, its subject cannot raise its type again.
STANDING = ~Q(subject="") & Q(cleared_at=None)


class Alert(models.Model):
    id = models.TextField(primary_key=True, db_collation="C")
    tenant = _link(Tenant, "alerts", null=True)
    type = models.TextField(choices=Event)
    data = models.JSONField()  # never a cost or a rate
    created_at = models.DateTimeField()
    subject = models.TextField(default="")
    cleared_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-created_at", "-id"]
        constraints = [
            models.UniqueConstraint(
                name="an_alert_fires_once", fields=["type", "subject"], condition=STANDING
            )
        ]
        indexes = [
            models.Index(name="alert_by_tenant", fields=["tenant", "created_at"]),
            models.Index(name="alert_by_time", fields=["created_at"]),
        ]

    def __str__(self) -> str:
        return self.get_type_display()

    @property
    def standing(self) -> bool:
        return bool(self.subject) and self.cleared_at is None


class Subscription(models.Model):
    """An email address or a webhook. The operator's own may also ask for the alerts of every tenant."""

    class Channel(models.TextChoices):
        EMAIL = "email"
        WEBHOOK = "webhook"

    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="subscriptions")
    channel = models.TextField(choices=Channel)
    address = models.CharField(max_length=1000)
    events = ArrayField(models.TextField(), blank=True)
    enabled = models.BooleanField(default=True)
    encrypted_secret = models.TextField(default="", editable=False)
    encrypted_old_secret = models.TextField(default="", editable=False)
    old_secret_until = models.DateTimeField(null=True, editable=False)
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    failing_since = models.DateTimeField(null=True, editable=False)
    last_error = models.TextField(default="", editable=False)
    resting_until = models.DateTimeField(null=True, editable=False)  # nothing is sent to it before then

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.channel} {self.pk}"

    @property
    def state(self) -> str:
        if not self.enabled:
            return "off"
        if self.channel == self.Channel.EMAIL and not settings.MAIL_HOST:
            return "no_mail_server"
        return "failing" if self.failing_since else "active"


class Delivery(models.Model):
    """One alert on its way to one subscription. It commits with the alert."""

    class State(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"

    alert = _link(Alert, "deliveries")
    subscription = _link(Subscription, "deliveries")
    state = models.TextField(choices=State, db_default=State.PENDING)
    due_at = models.DateTimeField(null=True)  # of its next attempt, or the end of a claim; none once ended
    lease_token = models.TextField(db_default="")
    failures = models.IntegerField(db_default=0)  # since it was made or last replayed
    attempts = models.JSONField(
        db_default=[]
    )  # the latest, oldest first: at, http_status, error, duration_ms

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(
                name="delivery_claims", fields=["subscription", "due_at"], condition=Q(due_at__isnull=False)
            ),
            models.Index(name="delivery_log", fields=["subscription", "id"]),
            models.Index(name="delivery_of_alert", fields=["alert"]),
        ]

    def __str__(self) -> str:
        return f"Delivery {self.pk}"
