"""Who changed what."""

from typing import Any

from django.contrib import admin

from billing.admin.cells import TENANT, Column, code, pairs, tenant_link
from billing.admin.site import site
from billing.admin.tables import Table, TenantFilter
from billing.dashboard import formats
from billing.models import AuditEvent


def written(value: Any) -> str:
    """A value from the log's JSON, without the quotes and brackets."""
    match value:
        case None | "" | []:
            return "none"
        case bool():
            return "yes" if value else "no"
        case {"from": before, "to": after}:
            return f"{written(before)} → {written(after)}"
        case list():
            return ", ".join(map(written, value))
        case dict():
            return ", ".join(f"{name} = {written(part)}" for name, part in value.items()) or "none"
    return str(value)


def _changes(event: AuditEvent) -> list[tuple[str, str]]:
    return [(name, written(value)) for name, value in event.changes.items()]


def in_brief(event: AuditEvent) -> str:
    return "; ".join(f"{name}: {value}" for name, value in _changes(event) if value != "none")[:200]


@admin.register(AuditEvent, site=site)
class AuditLog(Table):
    slug, title = "audit", "Audit log"
    summary = "Who changed what, from these pages, the dashboard, the API and the command line."
    empty = (
        "shield",
        "Nothing has changed yet",
        "Each change to a tenant, key, price or rate is recorded here.",
    )
    list_display = [
        Column("Time", "at", formats.moment, "when"),
        Column("Action", "action"),
        Column("Subject", "subject", css="clip short wide-only"),
        Column("By", "actor", css="clip short wide-only"),
        Column("Tenant", "tenant", tenant_link, "clip short wide-only"),
        Column("Changes", in_brief, css="clip long muted roomy-only"),
    ]
    facts = [
        *list_display[:2],
        Column("Subject", "subject", code),
        list_display[3],
        TENANT,
        Column("Changes", _changes, pairs),
    ]
    list_filter = [TenantFilter]
    list_select_related = ["tenant"]
    search_fields = ["action", "actor", "subject"]
    search_help_text = "Action, actor or subject"

    def detail_context(self, request: Any, row: AuditEvent) -> dict[str, Any]:
        return {"heading": row.action}
