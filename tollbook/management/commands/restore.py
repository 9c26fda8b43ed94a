from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser, call_command
from django.db import connection

from tollbook.local import services
lazy from tenants.models import Tenant
lazy from tollbook import backups


class Command(BaseCommand):
    help = "Load a backup into a new data folder or an empty database. It never overwrites data."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")

    def handle(self, *, file: Path, **options: Any) -> None:
        with services.sole_supervisor():
            try:
                backups.restore(file)
            except OSError as error:
                raise CommandError(f"{error.filename or file} cannot be used: {error.strerror}.") from error
            call_command("migrate", verbosity=0)  # the backup may be an older release's
            with connection.cursor() as cursor:
                cursor.execute("ANALYZE")  # a dump has no statistics
        self.stdout.write(
            f"Restored. Tenants: {Tenant.objects.count():,}. `tollbook verify` checks the books."
        )
