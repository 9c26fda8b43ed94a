import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="PriceOverride",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("provider", models.CharField(blank=True, max_length=40)),
                ("model", models.CharField(max_length=200)),
                ("prices", models.JSONField(null=True)),
                ("canceled", models.BooleanField(default=False)),
                ("effective_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
        ),
        migrations.CreateModel(
            name="PriceSnapshot",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100, unique=True)),
                ("data", models.BinaryField()),
                ("imported_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
        ),
        migrations.CreateModel(
            name="Upstream",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.SlugField(max_length=60)),
                ("provider", models.CharField(max_length=40)),
                ("base_url", models.CharField(blank=True, max_length=500)),
                ("encrypted_credential", models.TextField(editable=False)),
                (
                    "model_names",
                    models.JSONField(blank=True, default=dict, help_text="Azure deployment → model."),
                ),
                (
                    "timeout_seconds",
                    models.FloatField(default=600, help_text="The longest silence from the provider."),
                ),
                ("poll", models.JSONField(blank=True, default=dict)),
                (
                    "hold_ceilings_usd",
                    models.JSONField(
                        blank=True,
                        default=dict,
                        help_text="By endpoint: the hold for a request whose size cannot be known.",
                    ),
                ),
                (
                    "tenant_max_concurrent",
                    models.PositiveIntegerField(
                        blank=True,
                        default=2500,
                        help_text="The most calls that one tenant may have in flight.",
                        null=True,
                    ),
                ),
                (
                    "tenant_requests_per_minute",
                    models.PositiveIntegerField(
                        blank=True, help_text="One tenant's share of the provider's rate limit.", null=True
                    ),
                ),
                (
                    "created_at",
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
                        name="a_live_upstream_has_its_own_name",
                    )
                ],
            },
        ),
    ]
