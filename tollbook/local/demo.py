"""What `up --demo` adds around `billing.demo`: simulated providers on ports that last."""

import json
import socket
from contextlib import ExitStack

from django.conf import settings

from providers.simulators import SIMULATORS
from tollbook.local import files

HOST = "127.0.0.1"


def ports() -> dict[str, int]:
    path = settings.DATA_DIR / "simulators.json"
    return json.loads(path.read_text()) if path.exists() else {}


def choose_ports() -> None:
    """Give each simulator the port that it had last time if that is free, and otherwise another."""
    last, chosen = ports(), {}
    with ExitStack() as held:
        for provider in SIMULATORS:
            try:
                trial = socket.create_server((HOST, last.get(provider, 0)))
            except OSError:
                trial = socket.create_server((HOST, 0))
            chosen[provider] = held.enter_context(trial).getsockname()[1]
    with files.replacing(settings.DATA_DIR / "simulators.json") as draft:
        draft.write(json.dumps(chosen).encode())


def urls() -> dict[str, str]:
    return {provider: f"http://{HOST}:{port}" for provider, port in ports().items()}


def listening() -> bool:
    """Whether the last simulator to start has started."""
    with socket.socket() as probe:
        return probe.connect_ex((HOST, list(ports().values())[-1])) == 0
