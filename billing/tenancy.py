"""Opening a tenant: its row, its ledger and its account, all or nothing."""

from uuid import uuid4

from django.db import transaction

from billing.ledger import store
from billing.models import Account
from tenants.models import Tenant


@transaction.atomic
def open_tenant(tenant: Tenant) -> Tenant:
    """Save a new tenant."""
    tenant.schema_name = uuid4().hex  # until there is an id to name it from
    tenant.save()
    tenant.schema_name = store.schema_name(tenant.pk)
    tenant.save(update_fields=["schema_name"])
    store.create(tenant.pk)
    Account.objects.create(tenant=tenant)
    return tenant
