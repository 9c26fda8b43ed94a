"""The REST calls that move money, each beside an empty DRF view through the same server and middleware."""

import argparse
import http.client
import json
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from django.db import connection

from benchmarks.harness import answers, free_port, funded_keys, report, running, scratch, up, wait_until

TARGET = 3
NAME = "rest-benchmark"  # marks the measured server's connections to the database
TURN = 100  # calls of one kind in a row, enough for the CPU clock to show
TENANT = "/api/v1/tenants/rest-0"


def with_empty_view() -> Any:
    """Tollbook's application with one more route. Granian calls this."""
    from tollbook.asgi import application  # isort: skip  (it sets Django up)

    from django.urls import path
    from rest_framework.response import Response
    from rest_framework.views import APIView

    from tollbook.urls import urlpatterns

    class Empty(APIView):
        def get(self, request: Any) -> Response:
            return Response({})

    urlpatterns.insert(0, path("empty", Empty.as_view()))
    return application


def measure(
    port: int, operator_key: str, meter_key: str, rounds: int, cpu_seconds: Callable[[], float]
) -> dict[str, tuple[float, float]]:
    """Median seconds and mean CPU seconds, on one connection. The calls take turns, so noise falls on all alike."""
    link = http.client.HTTPConnection("127.0.0.1", port)
    seconds, cpu = defaultdict(list), defaultdict(list)

    def timed(work: str, paths: list[str], key: str, body: Any = None) -> list[Any]:
        replies, cpu_before = [], cpu_seconds()
        for path in paths:
            headers = {"authorization": f"Bearer {key}", "idempotency-key": os.urandom(8).hex()}
            began = time.perf_counter()
            link.request("POST" if body else "GET", path, body and json.dumps(body).encode(), headers)
            response = link.getresponse()
            replies.append(response.read())
            seconds[work].append(time.perf_counter() - began)
            if response.status >= 300:
                raise SystemExit(f"{work} failed: {replies[-1]!r}")
        cpu[work].append((cpu_seconds() - cpu_before) / len(paths))
        return [json.loads(reply) for reply in replies]

    for _ in range(1 + rounds):  # the first warms up
        timed("empty", ["/empty"] * TURN, meter_key)
        timed("top-up", [f"{TENANT}/top-ups"] * TURN, operator_key, {"credits": "10", "paid_usd": "0.1"})
        holds = timed("reserve", [f"{TENANT}/reservations"] * TURN, meter_key, {"estimate_usd": "0.01"})
        paths = [f"{TENANT}/reservations/{hold['req_id']}/settle" for hold in holds]
        timed("settle", paths, meter_key, {"outcome": "succeeded", "usd": "0.005"})
        timed("balance", [f"{TENANT}/balance"] * TURN, meter_key)
    return {work: (statistics.median(seconds[work][TURN:]), statistics.mean(cpu[work][1:])) for work in cpu}


def cpu_seconds_of(server_pid: int) -> float:
    """What the server has used, with the database's processes that serve it."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pid FROM pg_stat_activity WHERE application_name = %s", [NAME])
        backends = [psutil.Process(pid) for (pid,) in cursor.fetchall()]
    return sum(
        sum(process.cpu_times()[:2]) for process in [*psutil.Process(server_pid).children(), *backends]
    )


def serve(folder: Path, port: int) -> Any:
    command = [sys.executable, "-m", "granian", "--interface", "asgi", "--port", port, "--factory"]
    command += ["--http", "1", "--loop", "uvloop", "--runtime-mode", "st"]  # as `tollbook up` runs it
    command += ["benchmarks.rest:with_empty_view"]
    return running(command, folder / "rest.log", env=os.environ | {"PGAPPNAME": NAME})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few seconds' smoke run")
    rounds, port = 4 if parser.parse_args().quick else 40, free_port()
    with scratch() as folder, up(folder, workers=1) as installation, serve(folder, port) as server:
        from tenants.models import ApiKey

        (meter_key,) = funded_keys("rest", 1, scopes=["meter"])
        _, operator_key = ApiKey.issue(name="benchmark", scopes=["operator"])
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/empty"), "the server with an empty view")
        figures = measure(port, operator_key, meter_key, rounds, lambda: cpu_seconds_of(server.pid))
        installation.verify()
    empty = figures.pop("empty")
    for work, measured in figures.items():
        for clock, seconds, floor in zip(("median", "CPU"), measured, empty, strict=True):
            figure = f"{seconds * 1000:.2f} ms, {seconds / floor:.1f}× an empty view's {floor * 1000:.2f} ms"
            report(f"REST {work}, {clock}", figure, f"within {TARGET}×", seconds <= TARGET * floor)


if __name__ == "__main__":
    main()
