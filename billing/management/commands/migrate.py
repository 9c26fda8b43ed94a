from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db.migrations.autodetector import MigrationAutodetector

from billing import schema


class Command(BaseCommand):
    help = "Bring the shared tables and every ledger up to date. It is safe to interrupt and to run twice."
    requires_system_checks = []
    autodetector = MigrationAutodetector  # Django checks that `makemigrations` has the same

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--check", action="store_true", help="change nothing; fail if any is behind")
        parser.add_argument("--noinput", "--no-input", action="store_true", help="accepted; nothing is asked")

    def handle(self, *, check: bool, verbosity: int, **options: Any) -> None:
        try:
            if check and (behind := schema.behind()):
                raise CommandError(f"Schemas that are behind: {len(behind):,}. Run `tollbook migrate`.")
            for name in schema.migrate():
                if verbosity:
                    self.stdout.write(f"Migrated {name}")
                    self.stdout.flush()
        except schema.NewerDatabase as error:
            raise CommandError(error) from error
        if verbosity:
            self.stdout.write("The database is up to date.")
