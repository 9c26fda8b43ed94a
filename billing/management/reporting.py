"""What `top` and `export` share: a tenant, and the filters that the pages and REST have."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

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
        tenant = None
        if (slug := options["tenant"]) is not None:
            tenant = Tenant.objects.filter(slug=clean(slug)).first()
            if tenant is None:
                raise CommandError(
                    f"There is no tenant {clean(slug)}. `tollbook top --by tenant` lists those in use."
                )
        form = FilterForm(options, time_zone=tenant.time_zone if tenant else "UTC")
        if not form.is_valid():
            raise CommandError(
                " ".join(f"{_option(name)}: {errors[0]}" for name, errors in form.errors.items())
            )
        return tenant, form.filters


def _option(name: str) -> str:
    return f"--{OPTION_NAMES.get(name, name)}"
