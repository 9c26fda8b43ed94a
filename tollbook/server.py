"""The HTTP server: Granian, with room for thousands of open streams."""

import errno
import os
import resource
import socket
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.management import CommandError
lazy from granian import Granian
lazy from granian.constants import HTTPModes, Interfaces, Loops, RuntimeModes
lazy from granian.log import LogLevels

from tollbook.local import files
from tollbook.local.processes import end_with
lazy from tollbook.asgi import application
lazy from tollbook.health import with_probes

MOST_DEFAULT_WORKERS = 4  # past this, one PostgreSQL is the limit sooner than the gateway
OPEN_REQUESTS_PER_WORKER = 16_384
OPEN_FILES = 65_536  # a stream takes two


def between(lowest: int, highest: int, text: str) -> int:
    if not (text.isdecimal() and lowest <= int(text) <= highest):
        raise ArgumentTypeError(f"give a whole number from {lowest} to {highest}")
    return int(text)


def add_arguments(parser: ArgumentParser) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument(
        "--port", type=partial(between, 0, 65535), default=8000, help="0 takes a free one (default: 8000)"
    )
    parser.add_argument(
        "--workers",
        type=partial(between, 1, 64),
        default=min(cores, MOST_DEFAULT_WORKERS),
        help=f"server processes (default: one a core, at most {MOST_DEFAULT_WORKERS})",
    )


def free_address(host: str, port: int) -> tuple[str, int]:
    """Resolve where to listen. Granian shares ports, so it would join another server's without a word."""
    try:
        # IPv4 first, which is where `localhost` is looked for.
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        with socket.create_server(address, family=family) as trial:
            return trial.getsockname()[:2]
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise CommandError(f"Port {port} is in use. Stop what is using it, or choose --port.") from error
        raise CommandError(f"Cannot listen on {host}:{port}: {error}. Check --host and --port.") from error


def local_url(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def remember_address(host: str, port: int) -> None:
    """Let this process and later ones build links to the server."""
    if settings.DATA_DIR.is_dir():
        with files.replacing(settings.ADDRESS_FILE) as draft:
            draft.write(local_url(host, port).encode())
    settings.PUBLIC_URL = settings.CONFIGURED_URL or local_url(host, port)


def is_ready(url: str) -> bool:
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=5)) as connection:
        try:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        except OSError, HTTPException:
            return False


def serve(host: str, port: int, workers: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    Granian(
        "tollbook.asgi:application",
        address=host,
        port=port,
        workers=workers,
        interface=Interfaces.ASGI,
        http=HTTPModes.http1,
        loop=Loops.uvloop,
        runtime_mode=RuntimeModes.st,
        websockets=True,  # so that an upgrade reaches the gateway, which explains its refusal
        backlog=4096,
        backpressure=OPEN_REQUESTS_PER_WORKER,
        respawn_failed_workers=True,
        respawn_interval=0.1,
        workers_kill_timeout=settings.DRAIN_SECONDS,
        log_level=LogLevels.warning,
        log_dictconfig=settings.LOGGING,
    ).serve(target_loader=partial(_load, os.getpid(), settings.ROLE), wrap_loader=False)


def _load(parent_pid: int, role: str) -> Any:
    end_with(parent_pid)
    django.setup()  # where workers are spawned and not forked
    settings.ROLE = role
    return with_probes(application)
