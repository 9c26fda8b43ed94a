import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models

import billing.models.audit


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("providers", "0001_initial"),
        ("tenants", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Attempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(db_index=True, max_length=64)),
                (
                    "at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now(), db_index=True),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Budget",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("user", models.CharField(blank=True, max_length=200)),
                (
                    "period",
                    models.CharField(
                        choices=[("day", "Day"), ("week", "Week"), ("month", "Month")], max_length=5
                    ),
                ),
                ("credits", models.DecimalField(decimal_places=9, max_digits=40)),
                ("set_by_operator", models.BooleanField(default=False, editable=False)),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                (
                    "key",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="budgets",
                        to="tenants.apikey",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="budgets",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="CatalogVersion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("access", models.BigIntegerField()),
                ("pricing", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="DrawMark",
            fields=[
                (
                    "tenant",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="draw_mark",
                        serialize=False,
                        to="tenants.tenant",
                    ),
                ),
                ("seq", models.BigIntegerField(default=0)),
                ("debt", models.DecimalField(decimal_places=9, default=0, max_digits=40)),
                ("caught_up_at", models.DateTimeField(auto_now=True)),
            ],
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                ("process_id", models.TextField(primary_key=True, serialize=False)),
                ("seen_at", models.DateTimeField()),
                ("awake_since", models.DateTimeField()),
                ("spooled", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Reconciliation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("upstream", models.TextField()),
                ("file_name", models.TextField()),
                ("comparison", models.JSONField(null=True)),
                ("differences", models.JSONField(default=list)),
                ("prices", models.TextField()),
                ("actor", models.TextField()),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("booked_at", models.DateTimeField(null=True)),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="RollupMark",
            fields=[
                (
                    "tenant",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="tenants.tenant",
                    ),
                ),
                ("seq", models.BigIntegerField()),
                ("time_zone", models.TextField()),
                ("rolled_at", models.DateTimeField()),
                ("unpriced_rows", models.BigIntegerField()),
                ("pending_settlement_rows", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="UnprovenAddress",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UpstreamPolling",
            fields=[
                (
                    "upstream",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="polling",
                        serialize=False,
                        to="providers.upstream",
                    ),
                ),
                ("lease_token", models.TextField(default="")),
                ("leased_until", models.DateTimeField(null=True)),
                ("after_tenant_id", models.BigIntegerField(default=0)),
                ("paused_until", models.DateTimeField(null=True)),
                ("refused_since", models.DateTimeField(null=True)),
                ("fault", models.TextField(default="")),
            ],
        ),
        migrations.CreateModel(
            name="Account",
            fields=[
                (
                    "tenant",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="account",
                        serialize=False,
                        to="tenants.tenant",
                    ),
                ),
                ("balance", models.DecimalField(decimal_places=9, default=0, max_digits=40)),
                ("held", models.DecimalField(decimal_places=9, default=0, max_digits=40)),
                ("held_by_jobs", models.DecimalField(decimal_places=9, default=0, max_digits=40)),
                ("seq", models.BigIntegerField(default=0)),
                ("ts", models.DateTimeField(null=True)),
                ("in_flight", models.JSONField(default=dict)),
                ("due_at", models.DateTimeField(null=True)),
                ("lapsing_before", models.DateTimeField(null=True)),
                ("low_balance", models.DecimalField(decimal_places=9, default=0, max_digits=40)),
                ("alerted", models.JSONField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at", None), _negated=True),
                        fields=["due_at"],
                        name="account_due",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.TextField(db_collation="C", primary_key=True, serialize=False)),
                (
                    "type",
                    models.TextField(
                        choices=[
                            ("balance.low", "Low balance"),
                            ("balance.blocked", "Blocked for lack of credits"),
                            ("budget.near", "Budget nearly used"),
                            ("budget.reached", "Budget reached"),
                            ("credits.expiring", "Credits about to expire"),
                            ("job.settled", "Job settled"),
                            ("job.abandoned", "Job abandoned"),
                            ("pending.growing", "Pending jobs are piling up"),
                            ("model.unpriced", "Unpriced model"),
                            ("upstream.rejected", "Upstream credential rejected"),
                            ("upstream.unfunded", "Upstream out of funds"),
                            ("engine.paused", "Engine paused"),
                            ("test", "Test alert"),
                        ]
                    ),
                ),
                ("data", models.JSONField()),
                ("created_at", models.DateTimeField()),
                ("subject", models.TextField(default="")),
                ("cleared_at", models.DateTimeField(null=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="alerts",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at", "-id"],
            },
        ),
        migrations.CreateModel(
            name="Allowance",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("credits", models.DecimalField(decimal_places=9, max_digits=40)),
                (
                    "period",
                    models.CharField(
                        choices=[("day", "Day"), ("week", "Week"), ("month", "Month")], max_length=5
                    ),
                ),
                ("anchor", models.DateTimeField()),
                ("rollover_cap", models.DecimalField(decimal_places=9, default=0, max_digits=40)),
                ("paid_usd", models.DecimalField(decimal_places=12, default=0, max_digits=40)),
                ("priority", models.IntegerField(default=0)),
                ("granted_until", models.DateTimeField(editable=False, null=True)),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("ended_at", models.DateTimeField(editable=False, null=True)),
                ("op_id", models.TextField(default="", editable=False)),
                ("fingerprint", models.TextField(default="", editable=False)),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="allowances",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="AuditEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("actor", models.TextField()),
                ("action", models.TextField()),
                ("subject", models.TextField()),
                ("changes", models.JSONField(default=dict, encoder=billing.models.audit.ChangesEncoder)),
                (
                    "tenant",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="BookedMonth",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("month", models.DateField()),
                ("first_seq", models.BigIntegerField()),
                ("last_seq", models.BigIntegerField()),
                ("opening_balance", models.DecimalField(decimal_places=9, max_digits=40)),
                ("closing_balance", models.DecimalField(decimal_places=9, max_digits=40)),
                ("digest", models.TextField()),
                ("lines", models.TextField()),
                (
                    "pending_seqs",
                    django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField()),
                ),
                ("pending_hold", models.DecimalField(decimal_places=9, max_digits=40)),
                ("exempt", models.BooleanField()),
                ("summed_at", models.DateTimeField(auto_now=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="booked_months",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="BudgetUse",
            fields=[
                (
                    "budget",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="use",
                        serialize=False,
                        to="billing.budget",
                    ),
                ),
                ("counted_from", models.DateTimeField(null=True)),
                ("spent", models.DecimalField(decimal_places=9, max_digits=40)),
                ("held", models.DecimalField(decimal_places=9, max_digits=40)),
                ("alerted", models.JSONField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Draw",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("lot_seq", models.BigIntegerField(null=True)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("use", "Use"),
                            ("return", "Return"),
                            ("repayment", "Repayment"),
                            ("adjustment", "Adjustment"),
                            ("expiry", "Expiry"),
                            ("rollover", "Rollover"),
                            ("reversal", "Reversal"),
                        ],
                        max_length=10,
                    ),
                ),
                ("first_seq", models.BigIntegerField()),
                ("last_seq", models.BigIntegerField()),
                ("split", models.BooleanField()),
                ("month", models.DateField()),
                ("credits", models.DecimalField(decimal_places=9, max_digits=40)),
                (
                    "tenant",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="draws",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Engine",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.SlugField(max_length=60)),
                (
                    "upstream",
                    models.CharField(help_text="The name of the upstream that serves it.", max_length=60),
                ),
                (
                    "model",
                    models.CharField(
                        help_text="Every call uses this model. On Azure, the deployment.", max_length=200
                    ),
                ),
                (
                    "endpoint",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("chat", "Chat"),
                            ("responses", "Responses"),
                            ("messages", "Messages"),
                            ("generate_content", "Generate Content"),
                            ("embeddings", "Embeddings"),
                            ("images", "Images"),
                        ],
                        help_text="Left empty, it is told from the shape of each input.",
                    ),
                ),
                (
                    "max_output_tokens",
                    models.IntegerField(
                        help_text="An input may ask for fewer, and never gets more.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000000000),
                        ],
                    ),
                ),
                (
                    "timeout_seconds",
                    models.FloatField(
                        help_text="For each attempt.",
                        validators=[
                            django.core.validators.MinValueValidator(0.01),
                            django.core.validators.MaxValueValidator(7000),
                        ],
                    ),
                ),
                (
                    "attempts",
                    models.IntegerField(
                        help_text="Counting the first.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(20),
                        ],
                    ),
                ),
                (
                    "backoff_seconds",
                    models.FloatField(
                        default=1,
                        help_text="The wait before the first retry. It doubles for each one after, up to 60 s.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(60),
                        ],
                    ),
                ),
                (
                    "deadline_seconds",
                    models.FloatField(
                        help_text="For all attempts together, from the first at the provider.",
                        validators=[
                            django.core.validators.MinValueValidator(0.01),
                            django.core.validators.MaxValueValidator(604800),
                        ],
                    ),
                ),
                (
                    "runner_wait_seconds",
                    models.FloatField(
                        default=0,
                        help_text="How long a new call is left to runners before the cloud takes it. With 0 they get none.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(604800),
                        ],
                    ),
                ),
                (
                    "pause_after",
                    models.IntegerField(
                        default=5,
                        help_text="It pauses itself when this many attempts in a row go unanswered.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000),
                        ],
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("paused_at", models.DateTimeField(editable=False, null=True)),
                ("pause_reason", models.TextField(default="", editable=False)),
                (
                    "resumed_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("retired_at", models.DateTimeField(editable=False, null=True)),
            ],
            options={
                "ordering": ["name"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("retired_at", None)),
                        fields=("name",),
                        name="a_live_engine_has_its_own_name",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Invitation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("email", models.EmailField(max_length=150)),
                ("role", models.CharField(choices=[("owner", "Owner"), ("viewer", "Viewer")], max_length=10)),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("expires_at", models.DateTimeField()),
                ("vouched", models.BooleanField()),
                (
                    "tenant",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="invitations",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "ordering": ["email"],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("due_at", models.DateTimeField(null=True)),
                ("lease_token", models.TextField(default="")),
                ("req_id", models.TextField(db_collation="C", primary_key=True, serialize=False)),
                ("provider", models.TextField()),
                ("endpoint", models.TextField()),
                ("model", models.TextField()),
                ("kind", models.TextField(default="")),
                ("job_id", models.TextField()),
                ("handle", models.TextField()),
                ("quote", models.TextField()),
                ("manifest", models.TextField(default="")),
                ("hold", models.DecimalField(decimal_places=9, max_digits=40)),
                ("submitted_at", models.DateTimeField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("pending", "Pending"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("canceled", "Canceled"),
                            ("expired", "Expired"),
                            ("abandoned", "Abandoned"),
                        ],
                        default="pending",
                    ),
                ),
                ("provider_state", models.TextField(default="")),
                ("attempts", models.IntegerField(default=0)),
                ("unknown_states", models.IntegerField(default=0)),
                ("last_unknown_state", models.TextField(default="")),
                ("last_error", models.TextField(default="")),
                ("refused_since", models.DateTimeField(null=True)),
                ("output_seen", models.BigIntegerField(default=0)),
                ("ended_at", models.DateTimeField(null=True)),
                ("credits", models.DecimalField(decimal_places=9, max_digits=40, null=True)),
                ("basis", models.TextField(default="")),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="tenants.tenant",
                    ),
                ),
                (
                    "upstream",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        to="providers.upstream",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="JobPoll",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("by", models.TextField(choices=[("poller", "Poller"), ("tenant", "Tenant")])),
                ("attempt", models.IntegerField(null=True)),
                ("http_status", models.IntegerField(null=True)),
                ("state", models.TextField()),
                ("provider_state", models.TextField()),
                ("error", models.TextField()),
                ("duration_ms", models.IntegerField()),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="polls",
                        to="billing.job",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Lot",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("seq", models.BigIntegerField()),
                ("req_id", models.TextField()),
                ("created_at", models.DateTimeField()),
                (
                    "source",
                    models.CharField(
                        choices=[("purchase", "Purchase"), ("allowance", "Allowance"), ("grant", "Grant")],
                        max_length=10,
                    ),
                ),
                ("credits", models.DecimalField(decimal_places=9, max_digits=40)),
                ("remaining", models.DecimalField(decimal_places=9, max_digits=40)),
                ("expired", models.DecimalField(decimal_places=9, default=0, max_digits=40)),
                ("paid_usd", models.DecimalField(decimal_places=12, default=0, max_digits=40)),
                ("priority", models.IntegerField(default=0)),
                ("expires_at", models.DateTimeField(null=True)),
                ("reference", models.TextField(default="")),
                ("allowance_id", models.BigIntegerField(null=True)),
                ("rolled_from", models.BigIntegerField(null=True)),
                ("reversed_at", models.DateTimeField(null=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="lots",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="OperatorLink",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("expires_at", models.DateTimeField()),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="OutageRefund",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("fingerprint", models.TextField()),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField()),
                ("upstream", models.TextField(default="")),
                ("model", models.TextField(default="")),
                ("reason", models.TextField()),
                ("actor", models.TextField()),
                ("floors", models.BigIntegerField(default=0)),
                ("credits", models.DecimalField(decimal_places=9, default=0, max_digits=40)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at"],
            },
        ),
        migrations.CreateModel(
            name="OwnedId",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("upstream", models.TextField()),
                ("kind", models.TextField()),
                ("provider_id", models.TextField()),
                ("req_id", models.TextField(default="")),
                ("input_tokens", models.BigIntegerField(default=0)),
                ("facts", models.JSONField(default=dict)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ParkedOperation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("req_id", models.TextField()),
                ("operation", models.BinaryField()),
                ("error", models.TextField()),
                ("parked_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rate",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("credits_per_usd", models.DecimalField(decimal_places=9, max_digits=40)),
                ("provider", models.CharField(blank=True, max_length=40)),
                ("model", models.CharField(blank=True, max_length=200)),
                ("effective_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("actor", models.TextField(default="", editable=False)),
                (
                    "tenant",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="rates",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "ordering": ["-effective_at", "-id"],
            },
        ),
        migrations.CreateModel(
            name="Repair",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("req_id", models.TextField()),
                ("model", models.TextField()),
                ("started_at", models.DateTimeField()),
                ("ground", models.TextField()),
                ("cost_usd", models.DecimalField(decimal_places=12, max_digits=40)),
                ("floor_credits", models.DecimalField(decimal_places=9, max_digits=40)),
                ("credits", models.DecimalField(decimal_places=9, max_digits=40)),
                ("amount", models.DecimalField(decimal_places=9, max_digits=40)),
                (
                    "state",
                    models.TextField(
                        choices=[("offered", "Offered"), ("booked", "Booked"), ("overtaken", "Overtaken")],
                        default="offered",
                    ),
                ),
                ("operation", models.BinaryField()),
                (
                    "reconciliation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="repairs",
                        to="billing.reconciliation",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="RequestWindow",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tenant_id", "scope", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("scope", models.TextField()),
                ("second", models.BigIntegerField()),
                ("counts", django.contrib.postgres.fields.ArrayField(base_field=models.IntegerField())),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Reservation",
            fields=[
                ("req_id", models.TextField(db_collation="C", primary_key=True, serialize=False)),
                ("started_at", models.DateTimeField()),
                ("deadline", models.DateTimeField(null=True)),
                ("process_id", models.TextField()),
                ("job_id", models.TextField()),
                ("submit_seq", models.BigIntegerField(null=True)),
                ("fingerprint", models.TextField()),
                ("hold", models.DecimalField(decimal_places=9, max_digits=40)),
                ("estimate_usd", models.DecimalField(decimal_places=12, max_digits=40)),
                ("credits_per_usd", models.DecimalField(decimal_places=9, max_digits=40)),
                ("exempt", models.BooleanField()),
                ("price_stamp", models.JSONField()),
                ("key_id", models.TextField()),
                ("user", models.TextField()),
                ("tags", models.JSONField()),
                ("upstream", models.TextField()),
                ("provider", models.TextField()),
                ("endpoint", models.TextField()),
                ("requested_model", models.TextField()),
                ("venue", models.TextField()),
                ("actor", models.TextField()),
                ("reference", models.TextField()),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="reservations",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tenant_id",
                        "started_at",
                        "digest",
                        "grain",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("grain", models.TextField(db_collation="C")),
                ("started_at", models.DateTimeField()),
                ("digest", models.UUIDField()),
                ("value", models.TextField(db_collation="C")),
                ("model", models.TextField(null=True)),
                ("provider", models.TextField(null=True)),
                ("upstream", models.TextField(null=True)),
                ("status", models.TextField(null=True)),
                ("kind", models.TextField(null=True)),
                ("venue", models.TextField(null=True)),
                ("basis", models.TextField(null=True)),
                ("unpriced_reason", models.TextField(null=True)),
                ("requested_model", models.TextField(null=True)),
                ("credits_per_usd", models.DecimalField(decimal_places=9, max_digits=40, null=True)),
                ("requests", models.BigIntegerField(null=True)),
                ("input_tokens", models.DecimalField(decimal_places=0, max_digits=40, null=True)),
                ("output_tokens", models.DecimalField(decimal_places=0, max_digits=40, null=True)),
                ("cache_read_tokens", models.DecimalField(decimal_places=0, max_digits=40, null=True)),
                ("cache_write_tokens", models.DecimalField(decimal_places=0, max_digits=40, null=True)),
                ("reasoning_tokens", models.DecimalField(decimal_places=0, max_digits=40, null=True)),
                ("cache_saved_usd", models.DecimalField(decimal_places=12, max_digits=40, null=True)),
                ("cache_saved_credits", models.DecimalField(decimal_places=9, max_digits=40, null=True)),
                ("runner_saved_usd", models.DecimalField(decimal_places=12, max_digits=40, null=True)),
                ("cost_usd", models.DecimalField(decimal_places=30, max_digits=70, null=True)),
                ("credits", models.DecimalField(decimal_places=30, max_digits=70, null=True)),
                ("refunded_credits", models.DecimalField(decimal_places=9, max_digits=40, null=True)),
                ("floors", models.BigIntegerField(null=True)),
                ("floor_credits", models.DecimalField(decimal_places=9, max_digits=40, null=True)),
                ("exempt_cost_usd", models.DecimalField(decimal_places=12, max_digits=40, null=True)),
                ("exempt_credits", models.DecimalField(decimal_places=9, max_digits=40, null=True)),
                ("unit_missing", models.BigIntegerField(null=True)),
                ("model_unknown", models.BigIntegerField(null=True)),
                ("outcome_unknown", models.BigIntegerField(null=True)),
                ("settlement_pending", models.BigIntegerField(null=True)),
                ("settlement_terminal", models.BigIntegerField(null=True)),
                ("facts", models.BigIntegerField()),
                ("first_seq", models.BigIntegerField()),
                ("last_seq", models.BigIntegerField()),
                ("seqs", models.TextField(null=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Runner",
            fields=[
                (
                    "key",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="runner",
                        serialize=False,
                        to="tenants.apikey",
                    ),
                ),
                ("all_tenants", models.BooleanField(default=False)),
                ("after_tenant_id", models.BigIntegerField(default=0)),
                ("seen_at", models.DateTimeField(null=True)),
                ("engines", models.ManyToManyField(related_name="runners", to="billing.engine")),
                ("tenants", models.ManyToManyField(related_name="+", to="tenants.tenant")),
            ],
        ),
        migrations.CreateModel(
            name="Subscription",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("channel", models.TextField(choices=[("email", "Email"), ("webhook", "Webhook")])),
                ("address", models.CharField(max_length=1000)),
                (
                    "events",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), blank=True),
                ),
                ("enabled", models.BooleanField(default=True)),
                ("encrypted_secret", models.TextField(default="", editable=False)),
                ("encrypted_old_secret", models.TextField(default="", editable=False)),
                ("old_secret_until", models.DateTimeField(editable=False, null=True)),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("failing_since", models.DateTimeField(editable=False, null=True)),
                ("last_error", models.TextField(default="", editable=False)),
                ("resting_until", models.DateTimeField(editable=False, null=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="subscriptions",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "state",
                    models.TextField(
                        choices=[("pending", "Pending"), ("delivered", "Delivered"), ("failed", "Failed")],
                        db_default="pending",
                    ),
                ),
                ("due_at", models.DateTimeField(null=True)),
                ("lease_token", models.TextField(db_default="")),
                ("failures", models.IntegerField(db_default=0)),
                ("attempts", models.JSONField(db_default=[])),
                (
                    "alert",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="deliveries",
                        to="billing.alert",
                    ),
                ),
                (
                    "subscription",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="deliveries",
                        to="billing.subscription",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.DateField()),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("refusal", "Refusal"),
                            ("upstream_fault", "Upstream Fault"),
                            ("unknown_usage", "Unknown Usage"),
                        ]
                    ),
                ),
                ("name", models.TextField()),
                ("subject", models.TextField()),
                ("count", models.BigIntegerField()),
                ("last_at", models.DateTimeField()),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                ("due_at", models.DateTimeField(null=True)),
                ("lease_token", models.TextField(default="")),
                ("id", models.TextField(db_collation="C", primary_key=True, serialize=False)),
                ("fingerprint", models.TextField()),
                ("key_id", models.TextField()),
                ("actor", models.TextField()),
                ("user", models.TextField(default="")),
                ("tags", models.JSONField(default=dict)),
                ("created_at", models.DateTimeField()),
                ("input_bytes", models.IntegerField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("canceled", "Canceled"),
                        ],
                        default="queued",
                    ),
                ),
                (
                    "offered_to",
                    models.TextField(choices=[("cloud", "Cloud"), ("runner", "Runner")], null=True),
                ),
                ("waiting_for", models.TextField(default="")),
                ("waiting_message", models.TextField(default="")),
                ("attempts", models.IntegerField(default=0)),
                ("req_id", models.TextField(default="")),
                ("venue", models.TextField(choices=[("cloud", "Cloud"), ("runner", "Runner")], default="")),
                ("deadline_at", models.DateTimeField(null=True)),
                ("give_up_at", models.DateTimeField()),
                ("cancel_requested", models.BooleanField(default=False)),
                ("ended_at", models.DateTimeField(null=True)),
                ("error", models.TextField(default="")),
                ("message", models.TextField(default="")),
                ("http_status", models.IntegerField(null=True)),
                ("input", models.TextField(null=True)),
                ("output", models.TextField(null=True)),
                ("erased_at", models.DateTimeField(null=True)),
                (
                    "engine",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="billing.engine",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "verbose_name": "queued call",
            },
        ),
        migrations.CreateModel(
            name="TaskAttempt",
            fields=[
                ("req_id", models.TextField(db_collation="C", primary_key=True, serialize=False)),
                ("number", models.IntegerField()),
                ("venue", models.TextField(choices=[("cloud", "Cloud"), ("runner", "Runner")])),
                ("model", models.TextField()),
                ("runner_id", models.TextField(default="")),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("duration_ms", models.IntegerField(null=True)),
                ("status", models.TextField(default="")),
                ("error", models.TextField(default="")),
                ("credits", models.DecimalField(decimal_places=9, max_digits=40, null=True)),
                ("usd", models.DecimalField(decimal_places=12, max_digits=40, null=True)),
                (
                    "engine",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="billing.engine",
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="history",
                        to="billing.task",
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
            },
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["tenant", "created_at"], name="alert_by_tenant"),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["created_at"], name="alert_by_time"),
        ),
        migrations.AddConstraint(
            model_name="alert",
            constraint=models.UniqueConstraint(
                condition=models.Q(models.Q(("subject", ""), _negated=True), ("cleared_at", None)),
                fields=("type", "subject"),
                name="an_alert_fires_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="bookedmonth",
            constraint=models.UniqueConstraint(fields=("tenant", "month"), name="a_month_is_summed_once"),
        ),
        migrations.AddIndex(
            model_name="budget",
            index=models.Index(fields=["tenant", "user"], name="budget_scope"),
        ),
        migrations.AddIndex(
            model_name="draw",
            index=models.Index(fields=["tenant", "last_seq"], name="draw_order"),
        ),
        migrations.AddConstraint(
            model_name="invitation",
            constraint=models.UniqueConstraint(fields=("tenant", "email"), name="one_open_invitation"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["upstream", "tenant", "due_at"],
                name="job_claims",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("state", "pending")), fields=["upstream", "due_at"], name="job_due"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["job_id"], name="job_by_provider_id"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["tenant", "req_id"], name="job_by_tenant"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)), fields=["ended_at"], name="job_ended"
            ),
        ),
        migrations.AddIndex(
            model_name="jobpoll",
            index=models.Index(fields=["job"], name="polls_of_job"),
        ),
        migrations.AddIndex(
            model_name="lot",
            index=models.Index(
                condition=models.Q(("expires_at", None), _negated=True),
                fields=["expires_at"],
                name="lot_expiry",
            ),
        ),
        migrations.AddConstraint(
            model_name="lot",
            constraint=models.UniqueConstraint(fields=("tenant", "seq"), name="a_row_makes_one_lot"),
        ),
        migrations.AddIndex(
            model_name="ownedid",
            index=models.Index(fields=["tenant", "upstream", "kind", "id"], name="owned_by_tenant"),
        ),
        migrations.AddConstraint(
            model_name="ownedid",
            constraint=models.UniqueConstraint(
                fields=("provider_id", "upstream", "kind"), name="an_id_has_one_owner"
            ),
        ),
        migrations.AddConstraint(
            model_name="rate",
            constraint=models.CheckConstraint(
                condition=models.Q(("credits_per_usd__gt", 0)), name="a_rate_is_positive"
            ),
        ),
        migrations.AddIndex(
            model_name="reservation",
            index=models.Index(fields=["deadline"], name="reservation_deadline"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["subscription", "due_at"],
                name="delivery_claims",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["subscription", "id"], name="delivery_log"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["alert"], name="delivery_of_alert"),
        ),
        migrations.AddConstraint(
            model_name="tally",
            constraint=models.UniqueConstraint(
                fields=("day", "kind", "name", "subject", "tenant"),
                name="one_tally_a_day",
                nulls_distinct=False,
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False), ("offered_to__isnull", False)),
                fields=["engine", "offered_to", "tenant", "due_at"],
                name="task_claims",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("state", "queued")),
                fields=["engine", "offered_to", "due_at"],
                name="task_due",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("state", "queued")), fields=["give_up_at"], name="task_given_up"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("state", "running")), fields=["due_at"], name="task_leases"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("offered_to", "runner"), ("state", "queued")),
                fields=["engine", "created_at"],
                name="task_handover",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["tenant", "created_at"], name="task_by_tenant"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)),
                fields=["erased_at", "ended_at"],
                name="task_ended",
            ),
        ),
        migrations.AddIndex(
            model_name="taskattempt",
            index=models.Index(fields=["task"], name="attempts_of_task"),
        ),
        migrations.AddIndex(
            model_name="taskattempt",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)),
                fields=["engine", "ended_at"],
                name="attempts_of_engine",
            ),
        ),
        migrations.AddIndex(
            model_name="taskattempt",
            index=models.Index(
                condition=models.Q(("error", "provider_timeout")),
                fields=["engine", "ended_at"],
                name="timeouts_of_engine",
            ),
        ),
    ]
