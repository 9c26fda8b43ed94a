"""Columns for `list_display` and `fields`. Whatever they return is escaped unless it is marked safe."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.http import urlencode

from billing.dashboard import formats, tags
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


def pairs(named: Iterable[tuple[str, str]]) -> str:
    return format_html_join("", '<div><span class="muted">{}:</span> {}</div>', named)


def counted(number: int, noun: str) -> str:
    return f"{formats.count(number)} {noun}{pluralize(number)}"


def yes_or_no(truth: bool) -> str:
    return "Yes" if truth else "No"


def own_slugs() -> set[str]:
    """The tenants that are the operator's own spend, and so have no margin."""
    return set(Tenant.objects.filter(operator_exempt=True).values_list("slug", flat=True))


def tenant_link(tenant: Tenant) -> str:
    return link(url("admin:tenants-detail", tenant.slug), tenant.name)


TENANT = Column("Tenant", "tenant", tenant_link, "clip")
STATE = Column(  # of a dated row, such as a rate
    "State",
    "state",
    lambda state: tags.badge(state, {"scheduled": "busy", "in_force": "good"}.get(state, "plain")),
)
