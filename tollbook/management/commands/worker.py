from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandParser

from tollbook.local.processes import Stop, stop_together
from tollbook.local.services import QUEUES, workers
lazy from tollbook.celery import app


class Command(BaseCommand):
    help = "Run background work. `ticks` keeps time, and `work` waits on providers."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--queue", choices=QUEUES, help="(default: both, each in a process of its own)")

    def handle(self, *, queue: str | None, **options: Any) -> None:
        if queue:
            self.consume(queue)
            return
        stop, children = Stop(), workers()
        try:
            for _ in stop.until_asked():
                for child in children:
                    child.keep_running()
        finally:
            stop_together(children, stop)

    def consume(self, queue: str) -> None:
        worker = app.Worker(
            queues=[queue],
            pool_cls="threads",
            # One thread for each tick, and two for what is only nudged.
            concurrency=len(settings.TICKS) + 2 if queue == "ticks" else settings.WORK_THREADS,
            prefetch_multiplier=4 if queue == "ticks" else 1,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
            redirect_stdouts=False,
            quiet=True,
        )
        worker.start()
        raise SystemExit(worker.exitcode)
