import getpass
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from billing.dashboard.accounts.links import NoSuchOperator, operator_link


class Command(BaseCommand):
    help = "Print a link that signs an operator in, once, within the hour."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--user", default="", metavar="NAME", help="which operator (default: the oldest)")
        parser.add_argument("--create", action="store_true", help="make that operator if there is none")
        parser.add_argument("--next", default="", metavar="PATH", help="the page to open, such as /t/acme/")

    def handle(self, *, user: str, create: bool, next: str, **_: Any) -> None:
        if len(user) > 150 or not user.isprintable():
            raise CommandError("Give a user name of at most 150 printable characters.")
        try:
            self.stdout.write(operator_link(f"cli:{getpass.getuser()}", user, create=create, next_path=next))
        except NoSuchOperator as error:
            raise CommandError(error) from None
