"""Writes alerts and their deliveries in the caller's transaction. `billing.alerts` sends them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from django.db import connection

from billing.ids import new_id
from billing.models import Event

# As many as there are jobs, so these are kept only where somebody subscribes to them.
ROUTINE = [Event.JOB_SETTLED]
# Of one type, for one tenant, which can cross a line at will and give any address.
MAX_MAILED_AN_HOUR = 10


class Notice(msgspec.Struct):
    """An alert that has yet to be written. One with a subject is dropped while another like it stands."""

    type: Event
    tenant_id: int | None
    data: dict[str, Any]
    created_at: datetime | None = None
    subject: str = ""
    id: str = msgspec.field(default_factory=lambda: new_id("alert"))


def write(notices: Sequence[Notice]) -> None:
    wants = """s.enabled AND a.type = ANY (s.events) AND (s.tenant_id = a.tenant_id OR s.tenant_id IS NULL)"""
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            WITH written AS (
                INSERT INTO billing_alert (id, tenant_id, type, data, created_at, subject)
                SELECT id, tenant_id, type, data, coalesce(created_at, clock_timestamp()), subject
                FROM json_populate_recordset(NULL::billing_alert, %s) a
                WHERE type <> ALL (%s) OR EXISTS (SELECT FROM billing_subscription s WHERE {wants})
                ORDER BY type, subject
                ON CONFLICT DO NOTHING RETURNING id, tenant_id, type
            ), counted AS (
                SELECT *, row_number() OVER (PARTITION BY tenant_id, type ORDER BY id) AS nth FROM written
            )
            INSERT INTO billing_delivery (alert_id, subscription_id, due_at)
            SELECT a.id, s.id, now() FROM counted a JOIN billing_subscription s ON {wants}
            WHERE s.channel <> 'email' OR a.tenant_id IS NULL OR {MAX_MAILED_AN_HOUR:d} >= nth + (
                SELECT count(*) FROM (
                    SELECT FROM billing_alert
                    WHERE tenant_id = a.tenant_id AND type = a.type AND created_at > now() - interval '1 hour'
                    LIMIT {MAX_MAILED_AN_HOUR:d}
                ) earlier
            )
            """,
            [msgspec.json.encode(notices).decode(), [event.value for event in ROUTINE]],
        )
