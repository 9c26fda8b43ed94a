"""API keys. A tenant's owner manages its ordinary keys; only the operator makes the other kinds."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.utils import timezone

from billing.models import AuditEvent
from billing.services.editing import assign, edit, invalid, locked
from billing.services.tenants import LIMITS, check_limits
from tenants.models import DEFAULT_SCOPES, ApiKey, Scope, Tenant

EDITABLE = ("name", *LIMITS)


@transaction.atomic
def create_key(tenant: Tenant | None, *, actor: str, by_operator: bool, **fields: Any) -> tuple[ApiKey, str]:
    """The key and its secret, which is kept nowhere. Operator and runner keys have no tenant."""
    draft = ApiKey(tenant=tenant)
    assign(draft, fields, EDITABLE)
    _check(draft, by_operator)
    key, secret = ApiKey.issue(tenant=tenant, **{name: getattr(draft, name) for name in EDITABLE})
    AuditEvent.record(actor, "key.create", key.id, key.tenant_id, **{**fields, "scopes": key.scopes})
    return key, secret


@transaction.atomic
def update_key(key: ApiKey, *, actor: str, by_operator: bool, **fields: Any) -> ApiKey:
    key = locked(key)
    _check_authority(key, by_operator)
    if key.revoked_at:
        raise invalid("id", "This key is revoked and cannot change. Make a new one.")
    if "scopes" in fields and not fields["scopes"]:
        fields["scopes"] = DEFAULT_SCOPES
    if changes := edit(key, fields, EDITABLE):
        _check(key, by_operator)
        key.save()
        AuditEvent.record(actor, "key.update", key.id, key.tenant_id, **changes)
    return key


@transaction.atomic
def revoke_key(key: ApiKey, *, actor: str) -> ApiKey:
    key = locked(key)
    if not key.revoked_at:
        key.revoked_at = timezone.now()
        key.save()
        AuditEvent.record(actor, "key.revoke", key.id, key.tenant_id, name=key.name)
    return key


def _check(key: ApiKey, by_operator: bool) -> None:
    _check_authority(key, by_operator)
    if key.tenant_id:
        check_limits(key)
    elif key.scopes in ([Scope.OPERATOR], [Scope.RUNNER]):
        check_limits(key, (Scope.OPERATOR, Scope.RUNNER))
    else:
        raise invalid("scopes", "A key with no tenant has one scope: operator or runner.")


def _check_authority(key: ApiKey, by_operator: bool) -> None:
    if not by_operator and not set(key.scopes) <= set(DEFAULT_SCOPES):
        raise PermissionDenied("Only the operator can make or change a meter, runner or operator key.")
