"""The one door into a tenant's schema.

Every query names its schema, so connections stay on `public`, nothing depends on a search path, and a
transaction pooler is safe. Callers get lists and pages, never a lazy queryset.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import Q, QuerySet
from django.db.models.sql.datastructures import BaseTable

from billing import libpq
from billing.ledger.models import Entry
from billing.ledger.rows import Row

TEMPLATE_SCHEMA = "ledger_template"  # migrated like a tenant's, and copied to make a new one
EVERY_ROW = Q()


_decode_rows = msgspec.json.Decoder(list[Row]).decode


def schema_name(tenant_id: int) -> str:
    return f"tenant_{tenant_id:d}"


def table(tenant_id: int) -> str:
    """The tenant's ledger, for SQL that the ORM cannot express."""
    return f"{schema_name(tenant_id)}.{Entry._meta.db_table}"


def create(tenant_id: int) -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT ledger_create(%s)", [schema_name(tenant_id)])


def append_call(tenant_id: int, rows_literal: bytes) -> bytes:
    """The SQL call that appends rows given as JSON. The book sends it along with its other writes."""
    return b"%b.ledger_append(%b)" % (schema_name(tenant_id).encode(), rows_literal)


def rows(
    tenant_id: int, where: Q = EVERY_ROW, *, newest_first: bool = False, limit: int | None = None
) -> list[Row]:
    order = "-seq" if newest_first else "seq"
    try:
        sql, parameters = _entries(tenant_id).filter(where).order_by(order)[:limit].query.sql_with_params()
    except EmptyResultSet:
        return []
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT coalesce(json_agg(page), '[]')::text FROM ({sql}) page", parameters)
        return _decode_rows(cursor.fetchone()[0])


def select(
    tenant_id: int, condition: str, *, limit: int, newest_first: bool = False, columns: Iterable[str] = ()
) -> list[Row]:
    """Like `rows`, for a condition in SQL with its values already quoted. It may call the table `entry`.

    Naming `columns` is faster, and leaves a row's other fields at their defaults.
    """
    with connection.cursor() as cursor:
        cursor.execute(_page(tenant_id, condition, limit, "DESC" if newest_first else "ASC", columns))
        return _decode_rows(cursor.fetchone()[0])


def stream[T](
    tenant_id: int, condition: str, size: int, work: Callable[[list[Row]], T], columns: Iterable[str] = ()
) -> Iterator[T]:
    """Some work's result for each page, oldest first. The server reads the next page while the work runs."""
    page = select(tenant_id, condition, limit=size, columns=columns)
    while page:
        with connection.cursor() as cursor:
            with connection.wrap_database_errors, connection.connection.pipeline():
                cursor.execute(
                    _page(tenant_id, f"seq > {page[-1].seq} AND {condition}", size, "ASC", columns)
                )
                result = work(page)
            page = _decode_rows(cursor.fetchone()[0])
        yield result


def _page(tenant_id: int, condition: str, limit: int, order: str, columns: Iterable[str]) -> str:
    names = ", ".join(f'"{name}"' for name in columns) or "*"
    page = (
        f"SELECT {names} FROM {table(tenant_id)} entry WHERE {condition} ORDER BY seq {order} LIMIT {limit:d}"
    )
    return f"SELECT coalesce(json_agg(page), '[]')::text FROM ({page}) page"


def record(tenant_id: int, req_id: str) -> list[Row]:
    """All rows of one request, oldest first."""
    return _decode_rows(libpq.first_row(f"SELECT {schema_name(tenant_id)}.ledger_record(%b)", req_id)[0])


def totals(tenant_id: int, where: Q = EVERY_ROW, **aggregates: Any) -> dict[str, Any]:
    return _entries(tenant_id).filter(where).aggregate(**aggregates)


def grouped(
    tenant_id: int, by: Sequence[str], where: Q = EVERY_ROW, **aggregates: Any
) -> list[dict[str, Any]]:
    return list(_entries(tenant_id).filter(where).values(*by).annotate(**aggregates))


class _InSchema(BaseTable):
    schema = ""

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        sql, parameters = super().as_sql(compiler, connection)
        return f"{self.schema}.{sql}", parameters

    def relabeled_clone(self, change_map: Any) -> _InSchema:
        clone = _InSchema(self.table_name, change_map.get(self.table_alias, self.table_alias))
        clone.schema = self.schema
        return clone


def _entries(tenant_id: int) -> QuerySet[Entry]:
    entries = Entry.objects.all()
    alias = entries.query.get_initial_alias()
    entries.query.alias_map[alias] = source = _InSchema(alias, alias)
    source.schema = schema_name(tenant_id)
    return entries
