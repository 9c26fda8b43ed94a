"""A job's row begins with its submit row and ends with its settlement row, in the same transactions."""

from datetime import timedelta

import msgspec
from django.db import connection

from billing import outbox
from billing.book import crossings, rules
from billing.book.operations import Correct, EndJob, Submit
from billing.book.state import Account, Books, Ending
from billing.ledger.rows import Kind, Row
from billing.models import Job
from billing.models.ownership import MAX_ID_LENGTH
from billing.text import clean


def submit(op: Submit, account: Account, books: Books) -> Row:
    row = rules.submit(op, account, books)
    if terms := op.terms:
        job = Job(
            req_id=op.req_id,
            tenant_id=op.tenant_id,
            upstream_id=terms.upstream_id,
            provider=row.provider,
            endpoint=row.endpoint,
            model=row.model,
            job_id=clean(op.job_id, MAX_ID_LENGTH),
            kind=terms.ref.kind,
            handle=terms.handle,
            quote=msgspec.json.encode(terms.quote).decode(),
            manifest=terms.manifest,
            hold=row.hold,
            submitted_at=row.started_at,
            provider_state=clean(terms.provider_state),
            due_at=books.now + timedelta(seconds=terms.first_poll_seconds),
        )
        books.changes.created.append(job)
        # A provider that hands out an id again has given it to this job: its last owner must not read it.
        books.disown_others(account, row.upstream, terms.ref, row.started_at)
    return row


def end(op: EndJob, account: Account, books: Books) -> Row:
    """Every ending passes through here, whoever saw it. All but the first change nothing, or correct a floor."""
    row = rules.settle(op, account, books)
    # Where the reaper came before the submit, the row is a call's and knows of no job.
    row.job_id = row.job_id or clean(op.job_id)
    state = op.outcome.status if row.kind is Kind.CALL else row.status
    size = row.input_tokens + row.cache_read_tokens + row.cache_write_tokens + row.output_tokens
    alert = crossings.job_ended(books, account, row, state)
    books.changes.endings[op.req_id] = Ending(
        op.req_id, state, books.now, row.credits, row.basis, size, alert
    )
    return row


def correct(op: Correct, account: Account, books: Books) -> list[Row]:
    return [
        end(one, account, books) if isinstance(one, EndJob) else rules.settle(one, account, books)
        for one in op.settlements
    ]


def write_endings(endings: list[Ending]) -> None:
    """Inside the settling transaction. Only a job that has just ended, or been corrected, raises its alert."""
    with connection.cursor() as cursor:
        cursor.execute(
            """
            WITH ended AS (
                UPDATE billing_job job
                SET state = ending.state, credits = ending.credits, basis = ending.basis, due_at = NULL,
                    ended_at = coalesce(job.ended_at, ending.at),
                    manifest = CASE WHEN ending.basis = 'floor' THEN manifest ELSE '' END
                FROM json_to_recordset(%s)
                    AS ending (req_id text, state text, at timestamptz, credits numeric, basis text, tokens bigint)
                WHERE job.req_id = ending.req_id AND job.basis IN ('', 'floor') AND job.basis <> ending.basis
                    AND job.req_id = ANY (ARRAY(
                        SELECT req_id FROM billing_job WHERE req_id = ANY (%s) ORDER BY req_id FOR NO KEY UPDATE
                    ))
                RETURNING job.req_id, job.job_id, ending.tokens
            ), sized AS (
                -- A later request that continues from this one reads all of it as input.
                UPDATE billing_ownedid owned SET input_tokens = ended.tokens FROM ended
                WHERE ended.tokens > 0 AND owned.provider_id = ended.job_id AND owned.req_id = ended.req_id
            )
            SELECT req_id FROM ended
            """,
            [msgspec.json.encode(endings).decode(), [ending.req_id for ending in endings]],
        )
        ended = {req_id for (req_id,) in cursor.fetchall()}
    if ended:
        outbox.write([ending.alert for ending in endings if ending.req_id in ended])
