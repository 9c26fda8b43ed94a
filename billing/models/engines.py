"""Our own queued calls. Alone among the tables, `Task` holds prompts and replies, and only for a set time."""

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from billing.models.leases import Leased
from billing.money import credits_field, usd_field
from tenants.models import ApiKey, Tenant

MAX_BACKOFF_SECONDS = 60
_WEEK = 7 * 24 * 3600


def _between(least: float, most: float) -> list[MinValueValidator | MaxValueValidator]:
    return [MinValueValidator(least), MaxValueValidator(most)]


class Venue(models.TextChoices):
    CLOUD = "cloud"
    RUNNER = "runner"


class Engine(models.Model):
    """A model, with the limits that were fitted to it. Deleting it only retires it."""

    class Endpoint(models.TextChoices):
        CHAT = "chat"
        RESPONSES = "responses"
        MESSAGES = "messages"
        GENERATE_CONTENT = "generate_content"
        EMBEDDINGS = "embeddings"
        IMAGES = "images"

    name = models.SlugField(max_length=60)
    upstream = models.CharField(max_length=60, help_text="The name of the upstream that serves it.")
    model = models.CharField(
        max_length=200, help_text="Every call uses this model. On Azure, the deployment."
    )
    endpoint = models.TextField(
        choices=Endpoint, blank=True, help_text="Left empty, it is told from the shape of each input."
    )
    max_output_tokens = models.IntegerField(
        validators=_between(1, 10**9), help_text="An input may ask for fewer, and never gets more."
    )
    timeout_seconds = models.FloatField(validators=_between(0.01, 7000), help_text="For each attempt.")
    attempts = models.IntegerField(validators=_between(1, 20), help_text="Counting the first.")
    backoff_seconds = models.FloatField(
        default=1,
        validators=_between(0, MAX_BACKOFF_SECONDS),
        help_text=f"The wait before the first retry. It doubles for each one after, up to {MAX_BACKOFF_SECONDS} s.",
    )
    deadline_seconds = models.FloatField(
        validators=_between(0.01, _WEEK),
        help_text="For all attempts together, from the first at the provider.",
    )
    runner_wait_seconds = models.FloatField(
        default=0,
        validators=_between(0, _WEEK),
        help_text="How long a new call is left to runners before the cloud takes it. With 0 they get none.",
    )
    pause_after = models.IntegerField(
        default=5,
        validators=_between(1, 1000),
        help_text="It pauses itself when this many attempts in a row go unanswered.",
    )

    created_at = models.DateTimeField(db_default=Now(), editable=False)
    paused_at = models.DateTimeField(null=True, editable=False)
    pause_reason = models.TextField(default="", editable=False)  # empty where a person paused it
    resumed_at = models.DateTimeField(db_default=Now(), editable=False)
    retired_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                name="a_live_engine_has_its_own_name", fields=["name"], condition=Q(retired_at=None)
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def paused(self) -> bool:
        return self.paused_at is not None

    def backoff_after(self, attempt: int) -> float:
        return min(self.backoff_seconds * 2 ** (attempt - 1), MAX_BACKOFF_SECONDS)


class Task(Leased):
    """A queued call. While it is queued it holds no credits, and while it runs its attempt does."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELED = "canceled"

    id = models.TextField(primary_key=True, db_collation="C")
    engine = models.ForeignKey(Engine, models.DO_NOTHING, db_constraint=False, db_index=False)
    fingerprint = models.TextField()
    key_id = models.TextField()  # whose limits and budgets apply; empty for an operator or a signed-in owner
    actor = models.TextField()
    user = models.TextField(default="")
    tags = models.JSONField(default=dict)
    created_at = models.DateTimeField()
    input_bytes = models.IntegerField()

    state = models.TextField(choices=State, default=State.QUEUED)
    offered_to = models.TextField(choices=Venue, null=True)  # set only while it is queued
    waiting_for = models.TextField(default="")  # the code of the refusal that its last claim met
    waiting_message = models.TextField(default="")
    attempts = models.IntegerField(default=0)
    req_id = models.TextField(default="")  # of its last attempt
    venue = models.TextField(choices=Venue, default="")  # of its last attempt
    deadline_at = models.DateTimeField(null=True)  # set by its first attempt in the cloud
    give_up_at = models.DateTimeField()  # no attempt starts after this
    cancel_requested = models.BooleanField(default=False)
    ended_at = models.DateTimeField(null=True)

    # The last answer.
    error = models.TextField(default="")
    message = models.TextField(default="")
    http_status = models.IntegerField(null=True)
    # JSON, kept as text, since `jsonb` would refuse a NUL. After an error, `output` is the provider's body.
    input = models.TextField(null=True)
    output = models.TextField(null=True)
    erased_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "queued call"
        indexes = [
            models.Index(
                name="task_claims",
                fields=["engine", "offered_to", "tenant", "due_at"],
                condition=Q(offered_to__isnull=False, due_at__isnull=False),
            ),
            # Claims do not name the state, so the planner cannot choose these for them.
            models.Index(
                name="task_due", fields=["engine", "offered_to", "due_at"], condition=Q(state="queued")
            ),
            models.Index(name="task_given_up", fields=["give_up_at"], condition=Q(state="queued")),
            models.Index(name="task_leases", fields=["due_at"], condition=Q(state="running")),
            models.Index(
                name="task_handover",
                fields=["engine", "created_at"],
                condition=Q(state="queued", offered_to="runner"),
            ),
            models.Index(name="task_by_tenant", fields=["tenant", "created_at"]),
            models.Index(
                name="task_ended", fields=["erased_at", "ended_at"], condition=Q(ended_at__isnull=False)
            ),
        ]

    def __str__(self) -> str:
        return self.id

    @property
    def open(self) -> bool:
        return self.ended_at is None


class TaskAttempt(models.Model):
    """It commits with its reservation, and ends with its ledger row."""

    req_id = models.TextField(primary_key=True, db_collation="C")
    task = models.ForeignKey(
        Task, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="history"
    )
    engine = models.ForeignKey(
        Engine, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+"
    )
    number = models.IntegerField()
    venue = models.TextField(choices=Venue)
    model = models.TextField()
    runner_id = models.TextField(default="")
    started_at = models.DateTimeField()

    ended_at = models.DateTimeField(null=True)
    duration_ms = models.IntegerField(null=True)
    status = models.TextField(default="")  # the outcome, as its ledger row spells it
    error = models.TextField(default="")
    credits = credits_field(null=True)
    usd = usd_field(null=True)  # what the charge was worked out from: the cost, or else the floor

    class Meta:
        ordering = ["number"]
        indexes = [
            models.Index(name="attempts_of_task", fields=["task"]),
            models.Index(
                name="attempts_of_engine", fields=["engine", "ended_at"], condition=Q(ended_at__isnull=False)
            ),
            models.Index(
                name="timeouts_of_engine",
                fields=["engine", "ended_at"],
                condition=Q(error="provider_timeout"),
            ),
        ]


class Runner(models.Model):
    """What a runner's key may see. A key without this row sees nothing."""

    key = models.OneToOneField(ApiKey, models.CASCADE, primary_key=True, related_name="runner")
    tenants = models.ManyToManyField(Tenant, related_name="+")
    all_tenants = models.BooleanField(default=False)
    engines = models.ManyToManyField(Engine, related_name="runners")
    after_tenant_id = models.BigIntegerField(default=0)  # whose turn came last
    seen_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.key.name
