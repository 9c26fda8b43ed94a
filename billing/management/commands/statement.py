from argparse import ArgumentParser
from collections.abc import Iterator
from datetime import date
from typing import Any

from django.core.management import CommandError

from billing.management.monthly import MonthCommand, as_json
from billing.management.reporting import progress_bar, tenant_named
from billing.reports import statements


class Command(MonthCommand):
    help = (
        "Write a tenant's statement of a month. It has only what that tenant may see, and is CSV by default."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--tenant", metavar="SLUG", required=True)
        parser.add_argument("--rows", action="store_true", help="Write the rows that it sums.")

    def chunks(self, month: date, format: str, options: dict[str, Any]) -> Iterator[bytes]:
        if options["rows"] and format == "json":
            raise CommandError("--rows: Rows are written as csv or jsonl. Choose one of them.")
        tenant = tenant_named(options["tenant"])
        statement = statements.statement(tenant, month)
        if options["rows"]:
            with progress_bar(statement.rows, options["output"]) as bar:
                yield from statements.rows(tenant, statement, format or "csv", tenant.sees_cost, bar.update)
        elif format == "json":
            yield as_json(statement.json(tenant.sees_cost))
        else:
            yield from statement.table(format or "csv", tenant.sees_cost)
