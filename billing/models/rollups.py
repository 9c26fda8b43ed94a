"""Sums over the ledger, kept by `billing.reports.rollups`. They can be deleted and worked out again."""

from django.db import models
from django.db.models import BigIntegerField, TextField

from billing.money import credits_field, usd_field
from tenants.models import Tenant


class RollupMark(models.Model):
    """How far a tenant's rollups have come."""

    tenant = models.OneToOneField(
        Tenant, models.DO_NOTHING, primary_key=True, db_constraint=False, related_name="+"
    )
    seq = BigIntegerField()
    time_zone = TextField()  # in which its days were cut
    rolled_at = models.DateTimeField()
    # Over the whole ledger up to `seq`, for the balance.
    unpriced_rows = BigIntegerField()
    pending_settlement_rows = BigIntegerField()


class Rollup(models.Model):
    """The sum of the facts that share a stretch of time and some dimensions. `reports.fold` names the columns.

    A stretch ends at every midnight, both in UTC and in the tenant's time zone, so either's days add up.
    A weekly one ends only at Monday's.
    The table is partitioned by grain, and the migration that does so gives each partition its indexes.
    """

    pk = models.CompositePrimaryKey("tenant_id", "started_at", "digest", "grain")
    grain = TextField(db_collation="C")  # a facet or "all", alone or with "_details" or "_weeks"
    tenant = models.ForeignKey(
        Tenant, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+"
    )
    started_at = models.DateTimeField()
    digest = models.UUIDField()  # of the value and the details, which together are too long for an index
    value = TextField(db_collation="C")  # the facet's

    model = TextField(null=True)
    provider = TextField(null=True)
    upstream = TextField(null=True)
    status = TextField(null=True)
    kind = TextField(null=True)
    venue = TextField(null=True)
    basis = TextField(null=True)
    unpriced_reason = TextField(null=True)
    requested_model = TextField(null=True)
    credits_per_usd = credits_field(null=True)

    # An empty measure is zero. It takes no room, and no time to add.
    requests = BigIntegerField(null=True)
    input_tokens = models.DecimalField(max_digits=40, decimal_places=0, null=True)
    output_tokens = models.DecimalField(max_digits=40, decimal_places=0, null=True)
    cache_read_tokens = models.DecimalField(max_digits=40, decimal_places=0, null=True)
    cache_write_tokens = models.DecimalField(max_digits=40, decimal_places=0, null=True)
    reasoning_tokens = models.DecimalField(max_digits=40, decimal_places=0, null=True)
    cache_saved_usd = usd_field(null=True)
    cache_saved_credits = credits_field(null=True)
    runner_saved_usd = usd_field(null=True)
    cost_usd = models.DecimalField(max_digits=70, decimal_places=30, null=True)  # items are not rounded
    credits = models.DecimalField(max_digits=70, decimal_places=30, null=True)
    refunded_credits = credits_field(null=True)
    floors = BigIntegerField(null=True)
    floor_credits = credits_field(null=True)
    exempt_cost_usd = usd_field(null=True)
    exempt_credits = credits_field(null=True)
    unit_missing = BigIntegerField(null=True)
    model_unknown = BigIntegerField(null=True)
    outcome_unknown = BigIntegerField(null=True)
    settlement_pending = BigIntegerField(null=True)
    settlement_terminal = BigIntegerField(null=True)

    # Where its rows are. This finds a rare user or tag without an index that every call would pay for.
    facts = BigIntegerField()
    first_seq = BigIntegerField()
    last_seq = BigIntegerField()
    seqs = TextField(null=True)  # all of them, with commas, while they are few
