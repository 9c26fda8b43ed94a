"""An attempt at a queued call ends in the transaction that settles it, and so does the call, with its output."""

import msgspec
from django.db import connection

from billing.book import rules
from billing.book.operations import EndAttempt
from billing.book.state import Account, Books
from billing.ledger.rows import Row
from billing.models import TaskAttempt
from billing.money import round_usd
from providers.outcomes import total_usd


def end(op: EndAttempt, account: Account, books: Books) -> Row:
    """The money is booked whoever reports it. Only the holder of the lease moves the call."""
    row = rules.settle(op, account, books)
    ending = {
        "req_id": op.req_id,
        "task_id": op.task_id,
        "lease_token": op.lease_token,
        "retry_seconds": op.retry_seconds,
        "error": op.error,
        "answer": op.answer,
        "at": books.now,
        **_figures(row),
    }
    books.changes.attempts.append(ending)
    return row


def write_correction(row: Row) -> None:
    """Inside the correcting transaction, whoever brought the truth."""
    TaskAttempt.objects.filter(pk=row.req_id).update(**_figures(row))


def _figures(row: Row) -> dict[str, object]:
    usd = round_usd(total_usd(row.items))
    return {"status": row.status, "duration_ms": row.duration_ms, "credits": row.credits, "usd": usd}


def write_endings(endings: list[dict[str, object]]) -> None:
    """Inside the settling transaction. Of two endings of one attempt the first counts, and a correction stays."""
    with connection.cursor() as cursor:
        cursor.execute(
            """
            WITH ending AS (
                SELECT *, at + retry_seconds * interval '1 s' AS retry_at FROM ROWS FROM (json_to_recordset(%s) AS (
                    req_id text, task_id text, lease_token text, retry_seconds float8, error text, answer json,
                    at timestamptz, status text, duration_ms int, credits numeric, usd numeric
                )) WITH ORDINALITY
            ), first AS (
                SELECT DISTINCT ON (req_id) * FROM ending ORDER BY req_id, ordinality
            ), recorded AS (
                UPDATE billing_taskattempt attempt
                SET ended_at = first.at, error = first.error,
                    status = coalesce(nullif(attempt.status, ''), first.status),
                    duration_ms = coalesce(attempt.duration_ms, first.duration_ms),
                    credits = coalesce(attempt.credits, first.credits), usd = coalesce(attempt.usd, first.usd)
                FROM first
                WHERE attempt.req_id = first.req_id AND attempt.req_id = ANY (ARRAY(SELECT req_id FROM first))
                    AND ended_at IS NULL
            ), held AS MATERIALIZED (
                SELECT first.*, CASE
                    WHEN first.error = '' THEN 'succeeded'
                    WHEN task.cancel_requested THEN 'canceled'
                    WHEN retry_at <= task.give_up_at THEN 'queued'
                    ELSE 'failed'
                END AS next
                FROM first JOIN (
                    SELECT id, req_id, lease_token, cancel_requested, give_up_at FROM billing_task
                    WHERE id = ANY (ARRAY(SELECT task_id FROM first))
                        AND lease_token = ANY (ARRAY(SELECT lease_token FROM first))
                    ORDER BY id FOR NO KEY UPDATE
                ) task USING (req_id, lease_token)
            )
            UPDATE billing_task task
            SET state = next, lease_token = '',
                offered_to = CASE WHEN next = 'queued' THEN 'cloud' END,
                due_at = CASE WHEN next = 'queued' THEN retry_at END,
                ended_at = CASE WHEN next <> 'queued' THEN at END,
                error = CASE WHEN answer IS NULL THEN task.error ELSE held.error END,
                message = coalesce(answer->>'message', message),
                http_status = CASE WHEN answer IS NULL THEN http_status ELSE (answer->>'http_status')::int END,
                output = CASE WHEN answer IS NULL THEN output ELSE answer->>'output' END
            FROM held WHERE id = task_id AND id = ANY (ARRAY(SELECT task_id FROM held))
            """,
            [msgspec.json.encode(endings).decode()],
        )
