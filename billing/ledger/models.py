from django.db import models
from django.db.models import Case, F, Q, Value, When

from billing.money import credits_field, usd_field


class Entry(models.Model):
    """The ledger, in each tenant's schema. `rows.Row` explains the columns, and `store` is the way in.

    A trigger refuses UPDATE, DELETE and TRUNCATE, so a migration can only add.
    """

    seq = models.BigIntegerField(primary_key=True)
    kind = models.TextField(db_collation="C")
    req_id = models.TextField(db_collation="C")
    op_id = models.TextField(db_collation="C")
    fingerprint = models.TextField()
    supersedes = models.BigIntegerField(null=True)
    ts = models.DateTimeField()
    started_at = models.DateTimeField()
    duration_ms = models.BigIntegerField(null=True)

    key_id = models.TextField()
    user = models.TextField()
    tags = models.JSONField()
    actor = models.TextField()
    reference = models.TextField()
    exempt = models.BooleanField()

    upstream = models.TextField()
    provider = models.TextField()
    endpoint = models.TextField()
    venue = models.TextField()
    provider_request_id = models.TextField()
    requested_model = models.TextField()
    model = models.TextField()
    service_tier = models.TextField()
    http_status = models.IntegerField(null=True)
    job_id = models.TextField()
    status = models.TextField()
    attempts = models.IntegerField(null=True)
    detail = models.TextField()

    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cache_read_tokens = models.BigIntegerField()
    cache_write_tokens = models.BigIntegerField()
    reasoning_tokens = models.BigIntegerField()
    usage_source = models.TextField()

    cost_usd = usd_field(null=True)
    cache_saved_usd = usd_field()
    pricing_key = models.TextField()
    pricing_snapshot = models.TextField()
    price_stamp = models.JSONField(null=True)
    estimated = models.BooleanField()
    unpriced_reason = models.TextField(null=True)
    items = models.JSONField()

    credits = credits_field()
    basis = models.TextField(null=True)
    credits_per_usd = credits_field(null=True)
    hold = credits_field(null=True)
    estimate = credits_field(null=True)

    amount = credits_field()
    balance_after = credits_field()
    extra = models.JSONField()

    class Meta:
        constraints = [
            # A call and a settlement count as one kind here. The same index finds a request's rows.
            models.UniqueConstraint(
                F("req_id"),
                Case(
                    When(kind="settlement", then=Value("call")),
                    default="kind",
                    output_field=models.TextField(),
                ),
                F("op_id"),
                name="a_request_settles_once",
            )
        ]
        indexes = [
            models.Index(name="entry_ts", fields=["ts"]),
            models.Index(name="entry_job", fields=["job_id"], condition=~Q(job_id="")),
            # An ordinary call is in neither of the partial indexes.
            models.Index(
                name="entry_unusual",
                fields=["seq"],
                condition=Q(unpriced_reason__isnull=False) | Q(supersedes__isnull=False),
            ),
        ]
