from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Entry",
            fields=[
                ("seq", models.BigIntegerField(primary_key=True, serialize=False)),
                ("kind", models.TextField(db_collation="C")),
                ("req_id", models.TextField(db_collation="C")),
                ("op_id", models.TextField(db_collation="C")),
                ("fingerprint", models.TextField()),
                ("supersedes", models.BigIntegerField(null=True)),
                ("ts", models.DateTimeField()),
                ("started_at", models.DateTimeField()),
                ("duration_ms", models.BigIntegerField(null=True)),
                ("key_id", models.TextField()),
                ("user", models.TextField()),
                ("tags", models.JSONField()),
                ("actor", models.TextField()),
                ("reference", models.TextField()),
                ("exempt", models.BooleanField()),
                ("upstream", models.TextField()),
                ("provider", models.TextField()),
                ("endpoint", models.TextField()),
                ("venue", models.TextField()),
                ("provider_request_id", models.TextField()),
                ("requested_model", models.TextField()),
                ("model", models.TextField()),
                ("service_tier", models.TextField()),
                ("http_status", models.IntegerField(null=True)),
                ("job_id", models.TextField()),
                ("status", models.TextField()),
                ("attempts", models.IntegerField(null=True)),
                ("detail", models.TextField()),
                ("input_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cache_read_tokens", models.BigIntegerField()),
                ("cache_write_tokens", models.BigIntegerField()),
                ("reasoning_tokens", models.BigIntegerField()),
                ("usage_source", models.TextField()),
                ("cost_usd", models.DecimalField(decimal_places=12, max_digits=40, null=True)),
                ("cache_saved_usd", models.DecimalField(decimal_places=12, max_digits=40)),
                ("pricing_key", models.TextField()),
                ("pricing_snapshot", models.TextField()),
                ("price_stamp", models.JSONField(null=True)),
                ("estimated", models.BooleanField()),
                ("unpriced_reason", models.TextField(null=True)),
                ("items", models.JSONField()),
                ("credits", models.DecimalField(decimal_places=9, max_digits=40)),
                ("basis", models.TextField(null=True)),
                ("credits_per_usd", models.DecimalField(decimal_places=9, max_digits=40, null=True)),
                ("hold", models.DecimalField(decimal_places=9, max_digits=40, null=True)),
                ("estimate", models.DecimalField(decimal_places=9, max_digits=40, null=True)),
                ("amount", models.DecimalField(decimal_places=9, max_digits=40)),
                ("balance_after", models.DecimalField(decimal_places=9, max_digits=40)),
                ("extra", models.JSONField()),
            ],
            options={
                "indexes": [
                    models.Index(fields=["ts"], name="entry_ts"),
                    models.Index(
                        condition=models.Q(("job_id", ""), _negated=True), fields=["job_id"], name="entry_job"
                    ),
                    models.Index(
                        condition=models.Q(
                            ("unpriced_reason__isnull", False), ("supersedes__isnull", False), _connector="OR"
                        ),
                        fields=["seq"],
                        name="entry_unusual",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        models.F("req_id"),
                        models.Case(
                            models.When(kind="settlement", then=models.Value("call")),
                            default="kind",
                            output_field=models.TextField(),
                        ),
                        models.F("op_id"),
                        name="a_request_settles_once",
                    )
                ],
            },
        ),
    ]
