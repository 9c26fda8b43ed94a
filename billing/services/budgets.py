"""Budgets. A tenant's owner cannot loosen one that the operator set."""

from decimal import Decimal

from django.core.exceptions import PermissionDenied
from django.db import transaction

from billing.models import AuditEvent, Budget
from billing.services.editing import assign, check_amount, edit, invalid, locked
from tenants.models import ApiKey, Tenant

NO_SUCH_KEY = "This tenant has no such key. Give the id of one of its keys."


@transaction.atomic
def create_budget(
    tenant: Tenant,
    *,
    credits: Decimal,
    period: str,
    key: ApiKey | None = None,
    user: str = "",
    actor: str,
    by_operator: bool,
) -> Budget:
    if key and key.tenant_id != tenant.pk:
        raise invalid("key", NO_SUCH_KEY)
    budget = Budget(tenant=tenant, key=key, set_by_operator=by_operator)
    terms = {"credits": check_amount("credits", credits, zero=True), "period": period, "user": user}
    assign(budget, terms, terms)
    budget.save()
    AuditEvent.record(actor, "budget.create", budget.pk, tenant.pk, key=budget.key_id, **terms)
    return budget


@transaction.atomic
def update_budget(budget: Budget, *, credits: Decimal, actor: str, by_operator: bool) -> Budget:
    """Only the credits can change, since the running count is for one key, user and period."""
    _check_authority(budget, by_operator)
    budget = locked(budget)
    if changes := edit(budget, {"credits": check_amount("credits", credits, zero=True)}, ["credits"]):
        budget.save()
        AuditEvent.record(actor, "budget.update", budget.pk, budget.tenant_id, **changes)
    return budget


@transaction.atomic
def delete_budget(budget: Budget, *, actor: str, by_operator: bool) -> None:
    _check_authority(budget, by_operator)
    if Budget.objects.filter(pk=budget.pk).delete()[0]:
        terms = {"credits": budget.credits, "period": budget.period}
        AuditEvent.record(actor, "budget.delete", budget.pk, budget.tenant_id, **terms)


def _check_authority(budget: Budget, by_operator: bool) -> None:
    if budget.set_by_operator and not by_operator:
        raise PermissionDenied("The operator set this budget. Ask the operator to change it.")
