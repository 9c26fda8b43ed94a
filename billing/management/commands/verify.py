from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections
from tqdm import tqdm

from billing.book.verify import CHECKS, verify
from billing.models import Account
from billing.reports import months, rollups


@contextmanager
def verifier(progress: Callable[[int], object]) -> Iterator[Callable[[int], list[str]]]:
    """Gives each tenant's problems. The server checks its rollups on a second connection while we check its rows."""

    def problems_of(tenant_id: int) -> list[str]:
        of_rollups = aside.apply_async(verify, (tenant_id, [rollups.RollupsAgree]))
        return verify(tenant_id, [*CHECKS, months.MonthsAgree], progress) + of_rollups.get()

    with ThreadPool(1) as aside:  # unlike an executor, it does not make Ctrl-C wait for a long query
        yield problems_of
        aside.apply(connections.close_all)


class Command(BaseCommand):
    help = (
        "Recompute every balance, hold, charge and rollup from the ledger. Exits with 0 when the books hold."
    )
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--tenant", metavar="SLUG", help="check only this tenant")
        parser.add_argument(
            "--rebuild-rollups",
            action="store_true",
            help="first work out the rollups and the months' sums afresh from the ledger",
        )

    def handle(self, *args: Any, tenant: str | None, rebuild_rollups: bool, **options: Any) -> None:
        accounts = Account.objects.select_related("tenant").order_by("tenant__slug")
        if tenant and not (accounts := accounts.filter(tenant__slug=tenant)):
            raise CommandError(f"There is no tenant {tenant}.")
        rows, problems = sum(account.seq for account in accounts), 0
        self.stdout.write(f"Checking {rows:,} rows.")
        self.stdout.flush()
        with (
            tqdm(total=rows, unit=" rows", leave=False, disable=None) as bar,
            verifier(bar.update) as problems_of,
        ):
            for account in accounts:
                if rebuild_rollups:
                    account.tenant.booked_months.all().delete()
                    rollups.discard(account.tenant_id)
                    rollups.catch_up(account.tenant_id)
                for problem in problems_of(account.tenant_id):
                    problems += 1
                    self.stdout.write(f"{account.tenant.slug}: {problem}")
        if problems:
            raise CommandError(f"The books do not hold. Problems: {problems:,}.")
        self.stdout.write(f"The books hold. Tenants: {len(accounts):,}. Rows: {rows:,}.")
