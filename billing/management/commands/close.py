from argparse import ArgumentParser
from collections.abc import Iterator
from datetime import date
from typing import Any

from django.core.management import CommandError

from billing.dashboard import formats
from billing.dashboard.roll_forwards import roll_forwards
from billing.management.monthly import MonthCommand, as_json
from billing.reports import close


class Command(MonthCommand):
    help = (
        "Show or export the operator's close of a month. It books nothing, and exits with 0 if it balances."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--table", choices=close.TABLES, help="Which to export. By default, tenants.")

    def chunks(self, month: date, format: str, options: dict[str, Any]) -> Iterator[bytes]:
        closed = close.close(month)
        if format == "json":
            yield as_json(closed.json())
        elif format or options["table"]:
            yield from closed.table(options["table"] or "tenants", format or "csv")
        else:
            yield "".join(f"{line}\n" for line in _in_words(closed)).encode()
        self.balanced = closed.balanced

    def handle(self, *args: Any, **options: Any) -> None:
        super().handle(*args, **options)
        if not self.balanced:
            raise CommandError("The close does not balance. Run `tollbook verify` to find the rows.")


def _in_words(closed: close.Close) -> Iterator[str]:
    yield f"{closed.month}, in UTC: {'final' if closed.final else 'not over yet'}"
    for table in roll_forwards(closed):
        yield f"\n{table.title}"
        places = max(formats.places_in(line.amount) for line in table.lines if line.amount is not None)
        for line in table.lines:
            label = f"  {line.label}" if line.style == "part" else line.label
            yield f"  {label:<32}{formats.exact(line.amount, max(places, 2)):>26}"
    yield (
        f"\nThe cost leaves out {closed.margin.unpriced_rows:,} unpriced requests "
        f"and {closed.pending_settlement_rows:,} pending jobs."
    )
