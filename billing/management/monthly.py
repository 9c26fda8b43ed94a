"""What `statement` and `close` share: a month, and where its figures go."""

from argparse import ArgumentParser
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

import msgspec
from django.core.management import BaseCommand, CommandError

from billing.book import Refused
from billing.management.reporting import write
from billing.reports import exports, months

FORMATS = ("json", *exports.CONTENT_TYPES)


class MonthCommand(BaseCommand):
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("month", nargs="?", help="Such as 2027-01. By default, the last that is over.")
        parser.add_argument("--format", choices=FORMATS, help="By default the file's.")
        parser.add_argument("--output", "-o", type=Path, metavar="FILE", help="By default, standard output.")

    def handle(self, *args: Any, month: str | None, format: str | None, **options: Any) -> None:
        suffix = options["output"] and options["output"].suffix.lower()[1:]
        try:
            chosen = months.parse(month) if month else months.shifted(months.current(), -1)
            write(
                self.chunks(chosen, format or (suffix if suffix in FORMATS else ""), options),
                options["output"],
            )
        except Refused as refusal:
            raise CommandError(refusal.message) from None

    def chunks(self, month: date, format: str, options: dict[str, Any]) -> Iterable[bytes]:
        raise NotImplementedError


def as_json(figures: dict[str, Any]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(figures)) + b"\n"
