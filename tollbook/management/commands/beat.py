from typing import Any

from django.core.management import BaseCommand

lazy from tollbook.celery import app


class Command(BaseCommand):
    help = "Send the ticks that wake the workers. A second one does no harm."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        app.Beat(quiet=True, redirect_stdouts=False).run()
