"""What happens to queued calls as time passes."""

from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
from django.conf import settings
from django.db import connection, transaction
from django.db.models import QuerySet

from billing import leases
from billing.book import Answer, EndAttempt, parking
from billing.engines import attempts, runners
from billing.models import ParkedOperation, Task, TaskAttempt, Venue
from providers.outcomes import Outcome, Status

BATCH = 500


def take_back(now: datetime) -> None:
    """End the attempts whose leases had run out by `now`. That is what frees a call for its next one."""
    running = Task.objects.filter(state=Task.State.RUNNING, due_at__lt=now)
    if lapsed := running.select_related("engine").defer("input", "output").order_by("due_at")[:BATCH]:
        parking.apply_around_locks([_lapsed(task) for task in lapsed])


def _lapsed(task: Task) -> EndAttempt:
    if task.venue == Venue.RUNNER:
        return runners.failure(task, attempts.LEASE_LAPSED, "Its runner went silent or ran out of time.")
    outcome = Outcome(status=Status.UNRESOLVED, detail="Its worker went silent.")
    answer = Answer(
        message=f"{outcome.detail} The provider may have done the work, so an estimate is charged."
    )
    return attempts.ending(task, outcome, attempts.LEASE_LAPSED, answer, attempts.backoff(task, task.engine))


def move_on() -> None:
    """Hand to the cloud the calls that no runner took in time, and fail those that may wait no longer."""
    with connection.cursor() as cursor:
        cursor.execute(
            """
            UPDATE billing_task SET offered_to = 'cloud', due_at = now() WHERE id = ANY (ARRAY(
                SELECT late.id FROM billing_engine engine, LATERAL (
                    SELECT id FROM billing_task
                    WHERE engine_id = engine.id AND state = 'queued' AND offered_to = 'runner'
                        AND created_at <= now() - runner_wait_seconds * interval '1 s'
                    ORDER BY created_at LIMIT %(batch)s FOR NO KEY UPDATE SKIP LOCKED
                ) late WHERE paused_at IS NULL
            ));
            UPDATE billing_task
            SET state = 'failed', ended_at = now(), due_at = NULL, offered_to = NULL,
                error = coalesce(nullif(error, ''), %(error)s), message = coalesce(nullif(message, ''), %(message)s)
            WHERE id = ANY (ARRAY(
                SELECT id FROM billing_task WHERE state = 'queued' AND give_up_at < now()
                ORDER BY give_up_at LIMIT %(batch)s FOR NO KEY UPDATE SKIP LOCKED
            ))
            """,
            {"batch": 4 * BATCH, "error": attempts.EXPIRED, "message": attempts.WAITED_TOO_LONG},
        )


def prune() -> None:
    """Delete the contents of calls that ended a while ago, and later the calls. Their ledger rows stay."""
    _drop_parked_replies()
    now = leases.now()
    old = Task.objects.filter(
        erased_at=None, ended_at__lt=now - timedelta(hours=settings.TASK_RETENTION_HOURS)
    )
    while ids := _some(old):
        Task.objects.filter(pk__in=ids).update(input=None, output=None, erased_at=now)
    if settings.JOB_RETENTION_HOURS:
        long_ago = now - timedelta(hours=settings.JOB_RETENTION_HOURS)
        while ids := _some(Task.objects.filter(erased_at__lte=now, ended_at__lt=long_ago)):
            with transaction.atomic():
                TaskAttempt.objects.filter(task_id__in=ids).delete()
                Task.objects.filter(pk__in=ids).delete()


def _drop_parked_replies() -> None:
    """Once its attempt has ended some other way, a parked ending is still needed only for its money."""
    ended = TaskAttempt.objects.exclude(ended_at=None).values("pk")
    for parked in ParkedOperation.objects.filter(req_id__in=ended).iterator(chunk_size=10):
        with suppress(msgspec.DecodeError):
            ending = parking.decode(parked.operation)
            if isinstance(ending, EndAttempt) and ending.answer and ending.answer.output:
                ending.answer = None
                ParkedOperation.objects.filter(pk=parked.pk).update(operation=parking.encode(ending))


def _some(tasks: QuerySet[Task]) -> list[str]:
    return list(tasks.values_list("pk", flat=True)[:BATCH])
