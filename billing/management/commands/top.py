import json
from argparse import ArgumentParser
from datetime import timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from django.core.management import CommandError

from billing import reports
from billing.management.reporting import ReportCommand
from billing.management.terminal import printable, table
from billing.money import ZERO, plain
from billing.reports.fold import TOKENS
from billing.reports.totals import PERCENTILES

HEADINGS = ["requests", "input", "output", "cache reads", "cache writes", "reasoning", "cache savings"]
MICRODOLLAR = Decimal("1e-6")


class Command(ReportCommand):
    help = "Show where the money went, by model or by anything else."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--by", choices=reports.GROUPINGS, default="model")
        parser.add_argument(
            "--limit", type=int, metavar="N", help="Only the N groups that were charged most."
        )
        parser.add_argument("--json", action="store_true", help="Print exact figures, for a program.")
        parser.add_argument(
            "--no-percentiles",
            action="store_false",
            dest="percentiles",
            help="Percentiles read every row in the range. The rest is quick at any size.",
        )

    def handle(self, *args: Any, by: str, limit: int | None, percentiles: bool, **options: Any) -> None:
        tenant, filters = self.selection(options)
        if limit is not None and limit < 1:
            raise CommandError("--limit: Give 1 or more.")
        if not options["json"]:
            self.stdout.write(
                f"Usage by {by} for {tenant.slug if tenant else 'all tenants'}, {_period(filters)}"
            )
            self.stdout.flush()
        report = reports.usage(tenant, filters, by, limit=limit, percentiles=percentiles)
        bought = reports.purchases(tenant, filters)
        if options["json"]:
            figures = report.json(sees_cost=True) | {"bought": [line.json(sees_cost=True) for line in bought]}
            del figures["next"]
            self.stdout.write(json.dumps(figures | {"omitted": report.omitted}, indent=2))
        elif not report.groups:
            self.stdout.write("No request matches. Widen the dates or the filters, or make a first call.")
        else:
            self._show(report, bought)

    def _show(self, report: reports.Usage, bought: list[reports.Purchase]) -> None:
        total = report.total
        ranks = [f"P{rank}" for rank in PERCENTILES if total.percentiles_usd]
        self._table(
            [report.by[0], *HEADINGS, "cost", "credits", *ranks],
            *([_name(group), *_figures(group.totals)] for group in report.groups),
            ["total", *_figures(total)],
        )
        notes = total.notes()
        if total.floors:
            notes.append(f"Charged at the floor: {total.floors:,}, for {plain(total.floor_credits)} credits.")
        if total.exempt_cost_usd:
            notes.append(f"{_usd(total.exempt_cost_usd)} of the cost is the operator's own spend.")
        if total.runner_saved_usd:
            notes.append(
                f"Runners did work that providers would have billed at {_usd(total.runner_saved_usd)}."
            )
        if report.by == ("tag",):
            notes.append("A request counts under each of its tags, and once in the total.")
        if report.omitted:
            notes.append(f"Smaller groups that only the total counts: {report.omitted:,}.")
        if notes:
            self.stdout.write("\n" + "\n".join(notes))
        if charged := sum((line.credits for line in bought if line.credits > 0), ZERO):
            self._table(
                ["what the money bought", "cost", "credits", "share"],
                *(
                    [b.category, _usd(b.cost_usd), _credits(b.credits), f"{b.credits / charged:.0%}"]
                    for b in bought
                ),
            )

    def _table(self, *lines: list[str]) -> None:
        self.stdout.write("\n".join(table(*lines)))


def _period(filters: reports.Filters) -> str:
    ends = {"from": filters.since, "to": filters.until and filters.until - timedelta.resolution}
    zone = ZoneInfo(filters.time_zone)
    words = [f"{word} {moment.astimezone(zone):%Y-%m-%d %H:%M}" for word, moment in ends.items() if moment]
    return f"{' '.join(words) or 'all time'} ({filters.time_zone})"


def _name(group: reports.Group) -> str:
    name = group.key[0] if group.label == group.key[0] else f"{group.key[0]} ({group.label})"
    return printable(name) or "(none)"


def _figures(totals: reports.Totals) -> list[str]:
    return [
        *(f"{getattr(totals, count):,}" for count in ("requests", *TOKENS)),
        _usd(totals.cache_saved_usd if totals.cost_usd is not None else None),
        _usd(totals.cost_usd),
        _credits(totals.credits),
        *map(_usd, totals.percentiles_usd.values()),
    ]


def _usd(amount: Decimal | None) -> str:
    return "-" if amount is None else f"{'-' * (amount < 0)}${_rounded(abs(amount), MICRODOLLAR)}"


def _credits(amount: Decimal) -> str:
    return _rounded(amount, Decimal("1e-4"))


def _rounded(amount: Decimal, step: Decimal) -> str:
    """An amount that is too small for the step is written in full, so that it never reads as zero."""
    return plain(amount) if 0 < abs(amount) < step else f"{amount.quantize(step):,f}"
