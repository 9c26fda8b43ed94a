from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from billing import reports
from billing.management.reporting import ReportCommand, progress_bar, write
from billing.reports import exports
from tenants.models import Tenant


class Command(ReportCommand):
    help = "Write ledger rows, or a usage table, as CSV or JSON Lines."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--by", choices=reports.GROUPINGS, help="Write usage in these groups, not rows.")
        parser.add_argument("--format", choices=exports.CONTENT_TYPES, help="By default the file's, or csv.")
        parser.add_argument("--output", "-o", type=Path, metavar="FILE", help="By default, standard output.")
        parser.add_argument(
            "--as-tenant",
            action="store_true",
            help="Leave out cost and rate, unless the tenant may see them.",
        )

    def handle(
        self, *args: Any, by: str | None, output: Path | None, as_tenant: bool, **options: Any
    ) -> None:
        tenant, filters = self.selection(options)
        if as_tenant and not tenant:
            raise CommandError("--as-tenant: Name the tenant too, with --tenant SLUG.")
        sees_cost = tenant.sees_cost if tenant and as_tenant else True
        format = options["format"] or ("jsonl" if output and output.suffix == ".jsonl" else "csv")
        if by:
            chunks = exports.usage(reports.usage(tenant, filters, by), format, sees_cost)
        else:
            chunks = _rows(tenant, filters, format, sees_cost, output)
        write(chunks, output)


def _rows(
    tenant: Tenant | None, filters: reports.Filters, format: str, sees_cost: bool, output: Path | None
) -> Iterator[bytes]:
    tenants = Tenant.objects.filter(pk=tenant.pk) if tenant else Tenant.objects.all()
    total = sum(tenants.values_list("account__seq", flat=True))
    with progress_bar(total, output) as bar:
        yield from exports.ledger(tenant, filters, format, sees_cost, bar.update)
