from importlib.resources import files
from typing import Any

from django.db import connection
from django_tenants.management.commands.migrate_schemas import MigrateSchemasCommand

from billing.ledger.store import TEMPLATE_SCHEMA


class Command(MigrateSchemasCommand):
    help = "Bring the shared tables and every tenant's ledger up to date."

    def handle(self, *args: Any, **options: Any) -> None:
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {TEMPLATE_SCHEMA}")
            cursor.execute(files("billing.ledger").joinpath("functions.sql").read_text())
        super().handle(*args, **options)
        super().handle(*args, **{**options, "schema_name": TEMPLATE_SCHEMA})
        with connection.cursor() as cursor:
            cursor.execute(files("billing.book").joinpath("functions.sql").read_text())
