"""Fair claims on waiting work, for jobs and queued calls alike.

A claim moves a row's `due_at` to the end of its lease and gives it a token. So a lease that runs out needs
no sweep, because the row is simply due again, and a write that names the token cannot land once another
worker has the row.
"""

from collections.abc import Collection
from datetime import datetime, timedelta
from itertools import zip_longest
from typing import Any

from django.db import connection, transaction
from django.db.models import QuerySet

from billing.ids import new_id


def now() -> datetime:
    """The database's time, which all hosts share."""
    return _column("SELECT clock_timestamp()", [])[0]


class Claimer:
    """Takes turns between tenants, and remembers whose turn is next."""

    def __init__(self, after_tenant_id: int = 0) -> None:
        self.after_tenant_id = after_tenant_id

    @transaction.atomic(savepoint=False)
    def claim(
        self,
        waiting: QuerySet[Any],
        limit: int,
        until: datetime,
        at: datetime,
        *,
        only: Collection[int] | None = None,
        but: Collection[int] = (),
    ) -> tuple[str, list[Any]]:
        """Lease up to `limit` of the rows that are due `at`: their token, and their keys in turn.

        Tenants get equal shares, each its oldest first. The cost is a step down the index for each tenant
        that has open work, until `limit` of them have some due, and one for each row that is claimed.
        Choose among tenants with `only` and `but`: a filter on `waiting` would read every row of the others.
        """
        token, claimed, rows = new_id("lease"), list[Any](), Waiting(waiting, only, but)
        keep_to_indexes()
        tenants = rows.due_turns(self.after_tenant_id, limit, at)
        if len(tenants) < limit and self.after_tenant_id:
            tenants = list(dict.fromkeys(tenants + rows.due_turns(0, limit, at)))[:limit]
        while tenants := tenants[: limit - len(claimed)]:
            share = (limit - len(claimed)) // len(tenants)
            taken = rows.lease(tenants, share, token, until, at)
            turns = zip_longest(*(taken.get(tenant_id, ()) for tenant_id in tenants))
            claimed += [key for turn in turns for key in turn if key is not None]
            self.after_tenant_id = tenants[-1]
            tenants = [tenant_id for tenant_id in tenants if len(taken.get(tenant_id, ())) == share]
        return token, claimed


def renew(rows: QuerySet[Any], tokens: Collection[str], until: datetime) -> int:
    """Extend the leases on those of the rows that still have one of the tokens. Returns how many do."""
    held = rows.filter(lease_token__in=tokens, due_at__isnull=False)
    # Whoever writes several rows locks them in this order, so that no two wait for each other.
    locked = held.order_by("pk").select_for_update(no_key=True).values("pk")
    with transaction.atomic(savepoint=False):
        return rows.model._default_manager.filter(pk__in=locked).update(due_at=until)


def keep_to_indexes() -> None:
    """For the rest of the transaction. Work comes in bursts, which the planner's statistics lag behind."""
    settings = ("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit")
    _column("SELECT set_config(name, 'off', true) FROM unnest(%s::text[]) name", [list(settings)])


def after(at: datetime, seconds: float) -> datetime:
    return at + timedelta(seconds=seconds)


class Waiting:
    """The rows of a claim. They take turns by tenant, unless `by` names another column to stand in for it."""

    def __init__(
        self,
        waiting: QuerySet[Any],
        only: Collection[int] | None = None,
        but: Collection[int] = (),
        by: str = "tenant_id",
    ) -> None:
        self.chosen = [None if only is None else list(only), list(but)]
        meta = waiting.model._meta
        self.table, self.key = meta.db_table, meta.pk.column
        self.by = by
        columns = waiting.filter(due_at__isnull=False).order_by().values("pk", by, "due_at")
        sql, self.parameters = columns.query.sql_with_params()
        self.sql = f"({sql}) AS waiting (key, tenant_id, due_at)"

    def due_turns(self, after_tenant_id: int, limit: int, at: datetime) -> list[int]:
        first = f"SELECT tenant_id, due_at FROM {self.sql} WHERE tenant_id > {{}} ORDER BY 1, 2 LIMIT 1"
        return _column(
            f"""
            WITH RECURSIVE oldest AS (
                ({first.replace("{}", "%s")})
                UNION ALL
                SELECT next.* FROM oldest, LATERAL ({first.replace("{}", "oldest.tenant_id")}) next
            )
            SELECT tenant_id FROM oldest
            WHERE due_at <= %s AND coalesce(tenant_id = ANY (%s::bigint[]), true) AND tenant_id <> ALL (%s::bigint[])
            LIMIT %s
            """,
            [*self.parameters, after_tenant_id, *self.parameters, at, *self.chosen, limit],
        )

    def lease(
        self, tenants: list[int], share: int, token: str, until: datetime, at: datetime
    ) -> dict[int, list[Any]]:
        with connection.cursor() as cursor:
            cursor.execute(
                f"""
                WITH taken AS (
                    UPDATE {self.table} SET lease_token = %s, due_at = %s WHERE {self.key} = ANY (ARRAY(
                        SELECT key FROM unnest(%s::bigint[]) AS turn, LATERAL (
                            SELECT key FROM {self.sql} WHERE tenant_id = turn AND due_at <= %s
                            ORDER BY due_at LIMIT %s FOR NO KEY UPDATE SKIP LOCKED
                        ) share
                    )) RETURNING {self.by} AS tenant_id, {self.key} AS key
                )
                SELECT tenant_id, array_agg(key) FROM taken GROUP BY tenant_id
                """,
                [token, until, tenants, *self.parameters, at, share],
            )
            return dict(cursor.fetchall())


def _column(sql: str, parameters: list[Any]) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return [value for (value,) in cursor.fetchall()]
