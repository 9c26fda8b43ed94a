import getpass
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from billing.dashboard.accounts.links import find_user, password_link
from billing.models import AuditEvent
from billing.text import clean


class Command(BaseCommand):
    help = "Print a link that lets a person choose a new password. It needs no mail server."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="their email address or user name")

    def handle(self, *, name: str, **_: Any) -> None:
        if not (user := find_user(clean(name))):
            raise CommandError(f"Nobody signs in as {clean(name)}. Check the address, or invite them.")
        AuditEvent.record(f"cli:{getpass.getuser()}", "user.password_link", user.username)
        self.stdout.write(password_link(user))
