"""Columns for `list_display` and `fields`. Whatever they return is escaped unless it is marked safe."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import urlencode

from billing.dashboard import formats
from tenants.models import Tenant


@dataclass(frozen=True)
class Column:
    """`source` is a dotted attribute or a function of the row, and `write` formats what it gives."""

    label: str
    source: str | Callable[[Any], Any]
    write: Callable[[Any], str] | None = None
    css: str = ""  # such as num, clip, nowrap or wide-only
    admin_order_field: str | None = None

    def __call__(self, row: Any) -> Any:
        value = attrgetter(self.source)(row) if isinstance(self.source, str) else self.source(row)
        if value is None or value == "":
            return formats.UNKNOWN
        return self.write(value) if self.write else value


def url(name: str, *arguments: Any, **query: Any) -> str:
    given = {key: value for key, value in query.items() if value not in (None, "")}
    return reverse(name, args=arguments) + (f"?{urlencode(given)}" if given else "")


def link(href: str, text: object) -> str:
    return format_html('<a href="{}">{}</a>', href, text)


def code(text: object) -> str:
    return format_html("<code>{}</code>", text)


def two_lines(first: object, second: object) -> str:
    return format_html("{}<small>{}</small>", first, second)


def yes_or_no(truth: bool) -> str:
    return "Yes" if truth else "No"


def tenant_link(tenant: Tenant) -> str:
    return link(url("admin:tenants-detail", tenant.slug), tenant.name)


TENANT = Column("Tenant", "tenant", tenant_link, "clip")
