import threading
from queue import Empty

import pytest
from django.conf import settings
from kombu import Connection

from tollbook.celery import app
from tollbook.local.broker import Transport


def test_every_tick_names_a_task_and_expires():
    app.loader.import_default_modules()

    assert set(settings.TICKS) <= set(app.tasks)
    assert all(entry["options"]["expires"] for entry in app.conf.beat_schedule.values())


def test_a_slow_tick_takes_one_thread_and_no_more(database, monkeypatch):
    from billing import tasks

    began, may_end, runs = threading.Event(), threading.Event(), []

    def slow():
        runs.append(1)
        began.set()
        may_end.wait(30)

    monkeypatch.setattr(tasks.reaper, "reap", slow)
    first = threading.Thread(target=tasks.reap_reservations)
    first.start()
    began.wait(30)

    tasks.reap_reservations()
    assert len(runs) == 1
    may_end.set()
    first.join()
    tasks.reap_reservations()
    assert len(runs) == 2


def test_the_file_broker_delivers_once_in_order_and_skips_a_torn_message(settings, tmp_path):
    settings.BROKER_DIR = tmp_path / "broker"
    with Connection("filesystem://localhost", transport=Transport) as broker:
        queue = broker.SimpleQueue("work", no_ack=True)
        queue.put(1)
        queue.put(2)
        (settings.BROKER_DIR / "work" / "0.json").touch()

        assert [queue.get_nowait().payload for _ in range(2)] == [1, 2]
        with pytest.raises(Empty):
            queue.get_nowait()
