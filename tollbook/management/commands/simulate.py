import time
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from tollbook import server
lazy from billing.demo.traffic import run_traffic
lazy from providers.simulators import SIMULATORS
lazy from tollbook.local import demo

REMEMBERED_REQUESTS = 1000


class Command(BaseCommand):
    help = "Run the demo's simulated providers and traffic. `up --demo` starts this."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("gateway_url", help="where to send the traffic")

    def handle(self, *, gateway_url: str, **options: Any) -> None:
        if not (ports := demo.ports()):
            raise CommandError("This data folder has no demo. Run `tollbook up --demo`.")
        simulators = {
            provider: SIMULATORS[provider](remember=REMEMBERED_REQUESTS).start(port)
            for provider, port in ports.items()
        }
        while not server.is_ready(gateway_url):
            time.sleep(0.2)
        run_traffic(gateway_url, simulators)
