from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandParser

from tollbook import server


class Command(BaseCommand):
    help = "Run only the HTTP server. Migrate first, and run `worker` and `beat` beside it."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        server.add_arguments(parser)
        parser.add_argument(
            "--role",
            choices=settings.ROLES,
            default=settings.ROLE,
            help="gateway serves /p/, web serves the pages and the API (default: all)",
        )

    def handle(self, *, host: str, port: int, workers: int, role: str, **options: Any) -> None:
        host, port = server.free_address(host, port)
        server.remember_address(host, port)
        settings.ROLE = role
        server.serve(host, port, workers)
