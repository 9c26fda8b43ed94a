import contextlib
import io
import logging
import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser, call_command
from django.db import connections

from tollbook import server
from tollbook.local import services
from tollbook.local.postgres import Cluster
from tollbook.local.processes import Child, Stop, stop_together
lazy from billing.demo.setup import FIRST_PAGE, HoldsRealData, check_is_demo, first_call, seed
lazy from tollbook.local import demo
lazy from tollbook.upstreams import adopt_provider_keys

log = logging.getLogger(__name__)

FAILED_STARTS = 3  # of one child before the first ready, after which trying again will not help


class Command(BaseCommand):
    help = "Run everything on this machine. It stops on SIGTERM or Ctrl-C, once calls in flight have ended."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        server.add_arguments(parser)
        parser.add_argument(
            "--demo", action="store_true", help="add simulated providers, tenants and traffic"
        )

    def handle(self, *, host: str, port: int, workers: int, demo: bool, **options: Any) -> None:
        os.umask(0o077)
        self.stop = Stop()
        self.children: list[Child] = []
        self.cluster = Cluster(settings.CLUSTER_DIR) if settings.LOCAL_DATABASE else None
        # What is entered here is left in reverse, so calls drain while all that they need is still there.
        with services.sole_supervisor(), contextlib.ExitStack() as self.on_exit:
            host, port = server.free_address(host, port)
            server.remember_address(host, port)
            url = server.local_url(host, port)
            self.prepare()
            if demo:
                self.start_demo(url)
            self.on_exit.callback(stop_together, background := services.background(), self.stop)
            # The server starts ahead of the workers, so that it has the cores to itself.
            self.start(services.gateway(host, port, workers), until=partial(server.is_ready, url))
            if not self.stop.requests:
                self.say(self.welcome(demo))
            connections.close_all()
            self.children += background
            for _ in self.stop.until_asked():
                self.tend()
            self.say("Stopping once the calls in flight have ended. Ctrl-C again cuts them off.")

    def prepare(self) -> None:
        shutil.rmtree(settings.BROKER_DIR, ignore_errors=True)
        if self.cluster:
            self.cluster.create()
            self.on_exit.callback(self.cluster.stop)
            self.cluster.start()
        call_command("migrate", verbosity=0)
        for note in adopt_provider_keys():
            self.say(note)

    def start_demo(self, url: str) -> None:
        try:
            check_is_demo()
        except HoldsRealData as error:
            raise CommandError(error) from error
        demo.choose_ports()
        self.start(Child("simulate", url), meanwhile=partial(seed, demo.urls()), until=demo.listening)

    def start(
        self, child: Child, until: Callable[[], bool], meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        self.children.append(child)
        self.on_exit.callback(stop_together, [child], self.stop)
        child.keep_running()
        meanwhile()
        for _ in self.stop.until_asked():
            self.tend()
            if until():
                return
            if child.deaths >= FAILED_STARTS:
                raise CommandError(f"`tollbook {child}` does not start. The lines above say why.")

    def tend(self) -> None:
        for child in self.children:
            child.keep_running()
        if self.cluster and not self.cluster.running():
            log.error("PostgreSQL has stopped. Restarting it.")
            try:
                self.cluster.start()
            except (CommandError, OSError) as error:  # a full disk, say; the exempt tenant carries on
                log.error("%s", error)
                time.sleep(1)

    def welcome(self, demo: bool) -> str:
        folder = f"TOLLBOOK_DATA_DIR={shlex.quote(str(settings.DATA_DIR))}"
        lines = [f"Tollbook is ready at {settings.PUBLIC_URL}"]
        lines += ["", "For a sign-in link or an operator's API key:"]
        lines += [f"{folder} {invocation()} {verb}" for verb in ("operator-link", "operator-key")]
        if demo:
            lines += [
                "",
                "Its providers are simulated, and its tenants and traffic are demo data. Try a call:",
            ]
            lines += ["", first_call(settings.PUBLIC_URL)]
            call_command("operator_link", next=FIRST_PAGE, stdout=(link := io.StringIO()))
            lines += [
                "",
                "Open the dashboard as the operator (the link works once):",
                link.getvalue().strip(),
            ]
        return "\n".join(lines)

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a terminal that has gone must not spoil the stop
            self.stdout.write(text)
            self.stdout.flush()


def invocation() -> str:
    """How to run this same copy of the command from another shell."""
    script = Path(sys.executable).with_name("tollbook")
    if shutil.which("tollbook") == str(script):
        return "tollbook"
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "tollbook"])
