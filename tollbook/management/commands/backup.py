from contextlib import closing
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser

lazy from billing.book.spool import Spool
lazy from tollbook import backups


class Command(BaseCommand):
    help = "Write the database and its keys to one file. Calls go on meanwhile."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")

    def handle(self, *, file: Path, **options: Any) -> None:
        if (folder := settings.DATA_DIR / "spool").is_dir():
            with closing(Spool(folder)) as spool:
                spool.replay()  # or what waits there would be in no backup
        if file.exists() and not file.is_file():
            raise CommandError(f"{file} is not an ordinary file. Give the name of the file to write.")
        try:
            backups.write(file)
        except OSError as error:
            raise CommandError(f"{file} cannot be written: {error.strerror}.") from error
        self.stdout.write(
            f"Wrote {file} ({file.stat().st_size:,} bytes). "
            "It holds the key to your provider credentials, so keep it as you keep them."
        )
