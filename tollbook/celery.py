"""The Celery app. The broker only nudges: the database says what is due, so any message may be lost.

Only the `worker` and `beat` commands import this.
"""

import logging
import threading
import warnings
from datetime import UTC, datetime
from typing import Any

from celery import Celery, Task, signals
from celery.exceptions import SecurityWarning
from django.conf import settings
from django.db import InterfaceError, OperationalError, close_old_connections

log = logging.getLogger(__name__)

SHORTEST_EXPIRY_SECONDS = 10  # allows for a busy worker, and for clocks that differ a little

_running = {name: threading.Lock() for name in settings.TICKS}


class Nudge(Task):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A tick never overlaps itself and each has a thread, so a slow one cannot hold up another.
        turn = _running.get(self.name) if getattr(self, "queue", "ticks") == "ticks" else None
        if turn and not turn.acquire(blocking=False):
            return None
        try:
            close_old_connections()
            return super().__call__(*args, **kwargs)
        except (OperationalError, InterfaceError) as error:
            log.warning("%s waits for its next turn: %s", self.name, str(error).partition("\n")[0])
            return None
        finally:
            if turn:
                turn.release()


# Celery's Django fix-up would reconnect to the database for every tick.
app = Celery("tollbook", task_cls=Nudge, fixups=[])
app.conf.update(
    broker_url="filesystem://localhost" if settings.LOCAL_BROKER else settings.CELERY_BROKER_URL,
    broker_transport="tollbook.local.broker:Transport" if settings.LOCAL_BROKER else None,
    broker_connection_max_retries=None,
    task_default_queue="ticks",
    task_ignore_result=True,
    task_publish_retry=False,
    worker_enable_remote_control=False,
    beat_scheduler="celery.beat:Scheduler",  # in memory: every tick is due at start
    beat_schedule={
        name: {
            "task": name,
            "schedule": seconds,
            "last_run_at": datetime.fromtimestamp(0, UTC),
            "options": {"expires": max(seconds, SHORTEST_EXPIRY_SECONDS)},
        }
        for name, seconds in settings.TICKS.items()
    },
)
app.autodiscover_tasks(["billing"])
app.set_default()  # tasks run on threads, where the current app is otherwise a blank one
# Celery warns root on account of pickled messages, and this app accepts only JSON.
warnings.filterwarnings("ignore", category=SecurityWarning)


@signals.setup_logging.connect
def keep_djangos_logging(**options: Any) -> None:
    """Celery leaves logging alone when this signal has a receiver."""
