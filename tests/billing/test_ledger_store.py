import pytest
from django.db import DatabaseError, connection

from billing.ledger import store
from billing.ledger.models import Entry
from billing.ledger.rows import Row
from billing.tenancy import open_tenant
from tenants.models import Tenant


def test_a_row_has_the_columns_of_the_table():
    assert set(Row.__struct_fields__) == {field.name for field in Entry._meta.fields}


@pytest.mark.parametrize("statement", ["UPDATE {} SET amount = 0", "DELETE FROM {}", "TRUNCATE {}"])
def test_the_database_refuses_to_change_a_ledger(database, statement):
    tenant = open_tenant(Tenant(slug="acme", name="Acme"))

    with pytest.raises(DatabaseError, match="append-only"), connection.cursor() as cursor:
        cursor.execute(statement.format(store.table(tenant.pk)))
    assert store.rows(tenant.pk) == []
