"""Celery tasks. Each takes ids and survives running twice: the database says what is due."""

import threading
from typing import Any

from celery import shared_task, signals
from django.conf import settings

from billing.alerts import queue, sender, watch
from billing.book import parking, reaper, upkeep
from billing.engines import sweeps, worker
from billing.jobs import control, poller
from billing.reports import months, rollups

_poller_run = control.Run()
_stop_sending = threading.Event()
_queued_calls = worker.Worker()


@shared_task
def reap_reservations() -> None:
    reaper.reap()


@shared_task
def retry_parked_operations() -> None:
    parking.retry_parked()


@shared_task
def tend_accounts() -> None:
    upkeep.tend_due_accounts()


@shared_task
def draw_lots() -> None:
    upkeep.catch_up_draws()


@shared_task
def roll_up() -> None:
    rollups.tick()


@shared_task
def sum_months() -> None:
    months.tick()


@shared_task
def poll_jobs() -> None:
    if settings.JOBS_ENABLED:
        poller.tick(_poller_run)


@shared_task
def prune_jobs() -> None:
    control.prune()


@shared_task
def send_alerts() -> None:
    sender.tick(_stop_sending)


@shared_task
def watch_for_alerts() -> None:
    watch.look()
    queue.prune()


@shared_task
def prune_queued_calls() -> None:
    sweeps.prune()


@signals.celeryd_after_setup.connect
def _run_queued_calls(instance: Any, **_: Any) -> None:
    if "work" in instance.app.amqp.queues.consume_from:
        _queued_calls.start()


@signals.worker_ready.connect
def _announce_poller(sender: Any, **_: Any) -> None:
    if settings.JOBS_ENABLED and "ticks" in sender.app.amqp.queues.consume_from:
        _poller_run.announce()


signals.worker_shutting_down.connect(lambda **_: _poller_run.stop(), weak=False)
signals.worker_shutting_down.connect(lambda **_: _stop_sending.set(), weak=False)
signals.worker_shutdown.connect(lambda **_: _poller_run.sign_off(), weak=False)
signals.worker_shutting_down.connect(lambda **_: _queued_calls.stop(), weak=False)
signals.worker_shutdown.connect(lambda **_: _queued_calls.join(), weak=False)
