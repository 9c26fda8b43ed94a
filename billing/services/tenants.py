"""Tenants. One is never deleted: it is suspended or closed."""

from typing import Any

from django.db import transaction

from billing.models import AuditEvent
from billing.services.editing import assign, edit, invalid, locked, save_unique
from billing.tenancy import open_tenant
from tenants.models import Limited, Scope, Tenant

LIMITS = ("scopes", "upstreams", "models", "expires_at", "requests_per_minute", "max_concurrent")
EDITABLE = ("slug", "name", "operator_exempt", "show_cost", "time_zone", "state", *LIMITS)
TENANT_SCOPES = (Scope.CALL, Scope.QUEUE, Scope.READ, Scope.METER)
MAX_LISTED = 500


@transaction.atomic
def create_tenant(*, actor: str, **fields: Any) -> Tenant:
    tenant = Tenant()
    assign(tenant, fields, EDITABLE)
    check_limits(tenant)
    save_unique(tenant, "slug", open_tenant)
    AuditEvent.record(actor, "tenant.create", tenant.slug, tenant.pk, **fields)
    return tenant


@transaction.atomic
def update_tenant(tenant: Tenant, *, actor: str, **fields: Any) -> Tenant:
    tenant = locked(tenant)
    if changes := edit(tenant, fields, EDITABLE):
        check_limits(tenant)
        save_unique(tenant, "slug")
        AuditEvent.record(actor, "tenant.update", tenant.slug, tenant.pk, **changes)
    return tenant


def check_limits(holder: Limited, scopes: tuple[Scope, ...] = TENANT_SCOPES) -> None:
    if not set(holder.scopes) <= set(scopes):
        raise invalid("scopes", f"Choose from: {', '.join(scopes)}.")
    for name in ("scopes", "upstreams", "models"):
        if len(getattr(holder, name)) > MAX_LISTED:
            raise invalid(name, f"List at most {MAX_LISTED}. An empty list allows all.")
