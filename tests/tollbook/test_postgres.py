import os
import signal

import pytest
from django.core.management import CommandError

from tests.support.gateway import wait_for
from tollbook.local.postgres import Cluster


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a b") / "postgres"
    (folder / "draft").mkdir(parents=True)  # as a first start that was killed leaves it
    (folder / "draft" / "PG_VERSION").touch()
    Cluster(folder).create()
    return folder


def test_the_last_borrower_stops_the_server_whoever_started_it(folder):
    first, second = Cluster(folder).borrowed(), Cluster(folder).borrowed()

    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert Cluster(folder).answers()

    assert not Cluster(folder).running()


def test_a_process_id_that_was_reused_after_a_crash_does_not_block_the_start(folder):
    cluster = Cluster(folder)
    cluster.start()
    os.kill(cluster.pid, signal.SIGKILL)
    wait_for(lambda: not cluster.running())
    record = cluster.data / "postmaster.pid"
    record.write_text(record.read_text().replace(str(cluster.pid), "1", 1))

    cluster.start()

    assert cluster.answers()
    cluster.stop()


def test_a_server_that_cannot_start_says_why(folder):
    cluster = Cluster(folder)
    overrides = cluster.data / "postgresql.auto.conf"
    overrides.write_text("work_mem = plenty")

    with pytest.raises(CommandError, match=r"(?s)did not start.*work_mem"), cluster.borrowed():
        pass
    overrides.write_text("")
