from django.db import models

from tenants.models import Tenant


class Leased(models.Model):
    """Work that waits for a worker, and is claimed through `billing.leases`.

    A table needs an index on (the columns that its claims fix, `tenant`, `due_at`) where `due_at` is set.
    """

    # A foreign key would cost a lookup on every write, and tenants are never deleted.
    tenant = models.ForeignKey(Tenant, models.DO_NOTHING, db_constraint=False, db_index=False)
    due_at = models.DateTimeField(null=True)  # when it may next be claimed; none once it has ended
    lease_token = models.TextField(default="")  # of the last claim, until its holder lets go

    class Meta:
        abstract = True
