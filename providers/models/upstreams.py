from decimal import Decimal

from django.db import models
from django.db.models.functions import Now

from providers import credentials
from providers.upstreams import Target


class Upstream(models.Model):
    """One account with a provider. Deleting it only retires it, so that its jobs can still finish."""

    name = models.SlugField(max_length=60)
    provider = models.CharField(max_length=40)
    base_url = models.CharField(max_length=500, blank=True)
    encrypted_credential = models.TextField(editable=False)
    model_names = models.JSONField(default=dict, blank=True, help_text="Azure deployment → model.")
    timeout_seconds = models.FloatField(default=600, help_text="The longest silence from the provider.")
    poll = models.JSONField(default=dict, blank=True)
    hold_ceilings_usd = models.JSONField(
        default=dict, blank=True, help_text="By endpoint: the hold for a request whose size cannot be known."
    )
    tenant_max_concurrent = models.PositiveIntegerField(
        null=True, blank=True, default=2500, help_text="The most calls that one tenant may have in flight."
    )
    tenant_requests_per_minute = models.PositiveIntegerField(
        null=True, blank=True, help_text="One tenant's share of the provider's rate limit."
    )
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    retired_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                name="a_live_upstream_has_its_own_name", fields=["name"], condition=models.Q(retired_at=None)
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def credential(self) -> str:
        return credentials.decrypt(self.encrypted_credential)

    @credential.setter
    def credential(self, secret: str) -> None:
        self.encrypted_credential = credentials.encrypt(secret)

    def target(self) -> Target:
        return Target(
            id=self.pk,
            name=self.name,
            provider=self.provider,
            base_url=self.base_url.rstrip("/"),
            credential=self.credential,
            model_names=self.model_names,
            timeout_seconds=self.timeout_seconds,
            poll=self.poll,
            hold_ceilings_usd={name: Decimal(str(usd)) for name, usd in self.hold_ceilings_usd.items()},
            tenant_max_concurrent=self.tenant_max_concurrent,
            tenant_requests_per_minute=self.tenant_requests_per_minute,
        )
