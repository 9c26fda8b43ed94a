import contextlib
import logging
import os
import shutil
import time
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser, call_command
from django.db import connections

from tollbook import server
from tollbook.local import services
from tollbook.local.postgres import Cluster
from tollbook.local.processes import Child, Stop, stop_together
from tollbook.upstreams import adopt_provider_keys

log = logging.getLogger(__name__)


class Command(BaseCommand):
    help = "Run everything on this machine. It stops on SIGTERM or Ctrl-C, once calls in flight have ended."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        server.add_arguments(parser)

    def handle(self, *, host: str, port: int, workers: int, **options: Any) -> None:
        os.umask(0o077)
        stop = Stop()
        with services.sole_supervisor(), contextlib.ExitStack() as on_exit:
            host, port = server.free_address(host, port)
            server.remember_address(host, port)
            shutil.rmtree(settings.BROKER_DIR, ignore_errors=True)
            self.cluster = Cluster(settings.CLUSTER_DIR) if settings.LOCAL_DATABASE else None
            if self.cluster:
                self.cluster.create()
                on_exit.callback(self.cluster.stop)
                self.cluster.start()
            call_command("migrate", verbosity=0)
            for note in adopt_provider_keys():
                self.say(note)
            connections.close_all()

            gateway, background = services.gateway(host, port, workers), services.background()
            # These run last to first: calls drain while all that they need is still there.
            on_exit.callback(stop_together, background, stop)
            on_exit.callback(stop_together, [gateway], stop)
            url = server.local_url(host, port)
            for _ in stop.until_asked():
                self.tend([gateway])  # alone at first, so that it has the cores to itself
                if is_ready(url):
                    self.say(
                        f"Tollbook is ready at {settings.PUBLIC_URL}, with its data in {settings.DATA_DIR}"
                    )
                    self.say(
                        "`tollbook operator-link` signs you in; `tollbook operator-key` makes an API key."
                    )
                    break
            for _ in stop.until_asked():
                self.tend([gateway, *background])
            self.say("Stopping once the calls in flight have ended. Ctrl-C again cuts them off.")

    def tend(self, children: list[Child]) -> None:
        for child in children:
            child.keep_running()
        if self.cluster and not self.cluster.running():
            log.error("PostgreSQL has stopped. Restarting it.")
            try:
                self.cluster.start()
            except (CommandError, OSError) as error:  # a full disk, say; the exempt tenant carries on
                log.error("%s", error)
                time.sleep(1)

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a terminal that has gone must not spoil the stop
            self.stdout.write(text)
            self.stdout.flush()


def is_ready(url: str) -> bool:
    with contextlib.closing(HTTPConnection(urlsplit(url).netloc, timeout=5)) as connection:
        try:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
