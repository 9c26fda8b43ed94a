from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandParser, call_command

from billing.management.terminal import actor
from billing.services.keys import create_key
from billing.text import clean
from tenants.models import Scope

NAME = "Command line"


class Command(BaseCommand):
    help = "Print a new operator API key. It is shown this once."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--name", default=NAME, help="what the key is for")

    def handle(self, *, name: str, **options: Any) -> None:
        if settings.LOCAL_DATABASE:
            call_command("migrate", verbosity=0)  # this may run before `up`, or beside its first start
        _, secret = create_key(
            None, actor=actor(), by_operator=True, name=clean(name, 200) or NAME, scopes=[Scope.OPERATOR]
        )
        self.stdout.write(secret)
