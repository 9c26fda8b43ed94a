from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import Error

from tollbook import database
lazy from tollbook import doctor


class Command(BaseCommand):
    help = "Name what is misconfigured. It exits with 0 unless money or service is at stake."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        problems = 0
        for check in (*doctor.OF_THIS_HOST, *doctor.OF_THE_DATABASE):
            name = check.__name__.replace("_", " ")
            try:
                findings = list(check())
            except Error as error:
                self.stdout.write(f"problem  {name}: {database.explain(error) or error}")
                raise CommandError("The remaining checks need the database.") from error
            for finding in findings:
                self.stdout.write(f"{'problem' if finding.fatal else 'advice':<9}{name}: {finding.text}")
                problems += finding.fatal
            if not findings:
                self.stdout.write(f"ok       {name}")
        if problems:
            raise CommandError(f"Problems: {problems}.")
