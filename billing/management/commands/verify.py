from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from tqdm import tqdm

from billing.book.verify import CHECKS, verify
from billing.models import Account


class Command(BaseCommand):
    help = "Recompute every balance, hold and charge from the ledger. Exits with 0 when the books hold."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--tenant", metavar="SLUG", help="check only this tenant")

    def handle(self, *args: Any, tenant: str | None, **options: Any) -> None:
        accounts = Account.objects.select_related("tenant").order_by("tenant__slug")
        if tenant and not (accounts := accounts.filter(tenant__slug=tenant)):
            raise CommandError(f"There is no tenant {tenant}.")
        rows, problems = sum(account.seq for account in accounts), 0
        with tqdm(total=rows, unit=" rows", leave=False, disable=None) as bar:
            for account in accounts:
                for problem in verify(account.tenant_id, CHECKS, bar.update):
                    problems += 1
                    self.stdout.write(f"{account.tenant.slug}: {problem}")
        if problems:
            raise CommandError(f"The books do not hold. Problems: {problems:,}.")
        self.stdout.write(f"The books hold. Tenants: {len(accounts):,}. Rows: {rows:,}.")
