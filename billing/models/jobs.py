"""Work that a provider ends later. No row here holds a credential, a prompt or a reply."""

from django.db import models
from django.db.models import Q

from billing.models.leases import Leased
from billing.money import credits_field
from providers.models import Upstream


class Job(Leased):
    """It commits with its submit row, and ends with its settlement row."""

    class State(models.TextChoices):
        PENDING = "pending"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELED = "canceled"
        EXPIRED = "expired"
        ABANDONED = "abandoned"

    req_id = models.TextField(primary_key=True, db_collation="C")
    # An upstream is only ever retired, so this always leads to a credential.
    upstream = models.ForeignKey(Upstream, models.PROTECT, db_constraint=False, db_index=False)
    provider = models.TextField()
    endpoint = models.TextField()
    model = models.TextField()
    kind = models.TextField(default="")  # of its id, such as batch or response
    job_id = models.TextField()  # the provider's
    # JSON, kept as text: `jsonb` would refuse a NUL in a tenant's words, and the job would go unrecorded.
    handle = models.TextField()
    quote = models.TextField()
    manifest = models.TextField(default="")  # the sizes of a batch's lines, while they may still be needed
    hold = credits_field()
    submitted_at = models.DateTimeField()

    state = models.TextField(choices=State, default=State.PENDING)
    provider_state = models.TextField(default="")  # in the provider's own word
    attempts = models.IntegerField(default=0)
    unknown_states = models.IntegerField(default=0)  # how many polls found a state that is new to us
    last_unknown_state = models.TextField(default="")
    last_error = models.TextField(default="")
    refused_since = models.DateTimeField(null=True)  # each poll since was throttled or had its key rejected
    output_seen = models.BigIntegerField(default=0)  # tokens that were streamed to the tenant, for the floor

    ended_at = models.DateTimeField(null=True)
    credits = credits_field(null=True)  # as charged by its settlement, or by the correction of that
    basis = models.TextField(default="")

    class Meta:
        indexes = [
            models.Index(
                name="job_claims", fields=["upstream", "tenant", "due_at"], condition=Q(due_at__isnull=False)
            ),
            # Claims do not name the state, so the planner cannot choose this index for them.
            models.Index(name="job_due", fields=["upstream", "due_at"], condition=Q(state="pending")),
            models.Index(name="job_by_provider_id", fields=["job_id"]),
            models.Index(name="job_by_tenant", fields=["tenant", "req_id"]),
            models.Index(name="job_ended", fields=["ended_at"], condition=Q(ended_at__isnull=False)),
        ]

    def __str__(self) -> str:
        return self.req_id

    @property
    def pending(self) -> bool:
        return self.state == self.State.PENDING

    @property
    def correctable(self) -> bool:
        """Whether a reply could still change what it is charged."""
        return self.pending or self.basis == "floor"


class JobPoll(models.Model):
    """One look at a job: each of the poller's, and those of a tenant's that found something new."""

    class By(models.TextChoices):
        POLLER = "poller"
        TENANT = "tenant"

    job = models.ForeignKey(Job, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="polls")
    at = models.DateTimeField()
    by = models.TextField(choices=By)
    attempt = models.IntegerField(null=True)  # none where it used no attempt
    http_status = models.IntegerField(null=True)
    state = models.TextField()  # as we read it: running, an ending, unknown or garbled
    provider_state = models.TextField()
    error = models.TextField()
    duration_ms = models.IntegerField()

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(name="polls_of_job", fields=["job"])]


class UpstreamPolling(models.Model):
    """One poller at a time has an upstream, which makes its limit of polls at once exact across workers."""

    upstream = models.OneToOneField(
        Upstream, models.DO_NOTHING, db_constraint=False, primary_key=True, related_name="polling"
    )
    lease_token = models.TextField(default="")
    leased_until = models.DateTimeField(null=True)
    after_tenant_id = models.BigIntegerField(default=0)  # whose turn came last
    paused_until = models.DateTimeField(null=True)
    refused_since = models.DateTimeField(null=True)  # each poll since was throttled or had its key rejected
    fault = models.TextField(default="")
