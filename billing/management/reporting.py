"""What the reporting commands share: a tenant, the filters that the pages and REST have, and their output."""

import sys
from argparse import ArgumentParser
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError
from tqdm import tqdm

from billing.reports import FilterForm, Filters
from billing.text import clean
from tenants.models import Tenant

OPTION_NAMES = {"q": "search", "time_zone": "time-zone"}
ACTIONS = {"pending": "store_true", "tag": "append"}


class ReportCommand(BaseCommand):
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--tenant", metavar="SLUG", help="Only this tenant, with days in its time zone.")
        group = parser.add_argument_group("filters")
        for name, field in FilterForm.base_fields.items():
            choices = ", ".join(value for value, _ in getattr(field, "choices", ()) if value)
            action = ACTIONS.get(name, "store")
            group.add_argument(_option(name), dest=name, action=action, help=str(field.help_text or choices))

    def selection(self, options: dict[str, Any]) -> tuple[Tenant | None, Filters]:
        tenant = None if options["tenant"] is None else tenant_named(options["tenant"])
        form = FilterForm(options, time_zone=tenant.time_zone if tenant else "UTC")
        if not form.is_valid():
            raise CommandError(
                " ".join(f"{_option(name)}: {errors[0]}" for name, errors in form.errors.items())
            )
        return tenant, form.filters


def tenant_named(slug: str) -> Tenant:
    if tenant := Tenant.objects.filter(slug=clean(slug)).first():
        return tenant
    raise CommandError(f"There is no tenant {clean(slug)}. `tollbook top --by tenant` lists those in use.")


def progress_bar(rows: int, output: Path | None) -> tqdm[Any]:
    """Only in a terminal, and not where the rows themselves are printed to it."""
    in_the_way = not output and sys.stdout.isatty()
    return tqdm(total=rows, unit=" rows", leave=False, disable=in_the_way or None)


def write(chunks: Iterable[bytes], output: Path | None) -> None:
    if output:
        _save(chunks, output)
    else:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()


def _save(chunks: Iterable[bytes], output: Path) -> None:
    """An export that fails halfway leaves an earlier file of that name as it was."""
    # A device or a pipe must be written to, not replaced.
    partial = (
        output if output.exists() and not output.is_file() else output.with_name(f"{output.name}.partial")
    )
    try:
        with partial.open("wb") as file:
            file.writelines(chunks)
        if partial != output:
            partial.replace(output)
    except OSError as error:
        raise CommandError(f"{output} cannot be written: {error.strerror}. Choose another file.") from error
    finally:
        if partial != output and partial.is_file():
            partial.unlink()


def _option(name: str) -> str:
    return f"--{OPTION_NAMES.get(name, name)}"
