"""The REST calls that move money, each beside an empty DRF view through the same server and middleware."""

import argparse
import http.client
import json
import os
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.harness import answers, free_port, funded_keys, report, running, scratch, up, wait_until

TARGET = 3
WARM_UP_ROUNDS = 30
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


def measure(port: int, operator_key: str, meter_key: str, rounds: int) -> dict[str, float]:
    """Median seconds on one connection. The calls take turns, so that noise falls on all alike."""
    link, seconds = http.client.HTTPConnection("127.0.0.1", port), defaultdict(list)

    def timed(work: str, path: str, key: str, body: Any = None) -> Any:
        headers = {"authorization": f"Bearer {key}", "idempotency-key": os.urandom(8).hex()}
        began = time.perf_counter()
        link.request("POST" if body else "GET", path, body and json.dumps(body).encode(), headers)
        response = link.getresponse()
        reply = response.read()
        seconds[work].append(time.perf_counter() - began)
        if response.status >= 300:
            raise SystemExit(f"{work} failed: {reply!r}")
        return json.loads(reply)

    for _ in range(WARM_UP_ROUNDS + rounds):
        timed("empty", "/empty", meter_key)
        timed("top-up", f"{TENANT}/top-ups", operator_key, {"credits": "10", "paid_usd": "0.1"})
        req_id = timed("reserve", f"{TENANT}/reservations", meter_key, {"estimate_usd": "0.01"})["req_id"]
        timed(
            "settle",
            f"{TENANT}/reservations/{req_id}/settle",
            meter_key,
            {"outcome": "succeeded", "usd": "0.005"},
        )
        timed("balance", f"{TENANT}/balance", meter_key)
    return {work: statistics.median(times[WARM_UP_ROUNDS:]) for work, times in seconds.items()}


def serve(folder: Path, port: int) -> Any:
    command = [sys.executable, "-m", "granian", "--interface", "asgi", "--port", port, "--factory"]
    command += ["--http", "1", "--loop", "uvloop", "--runtime-mode", "st"]  # as `tollbook up` runs it
    return running([*command, "benchmarks.rest:with_empty_view"], folder / "rest.log")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few seconds' smoke run")
    rounds, port = 200 if parser.parse_args().quick else 3000, free_port()
    with scratch() as folder, up(folder, workers=1) as installation, serve(folder, port):
        from tenants.models import ApiKey

        (meter_key,) = funded_keys("rest", 1, scopes=["meter"])
        _, operator_key = ApiKey.issue(name="benchmark", scopes=["operator"])
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/empty"), "the server with an empty view")
        medians = measure(port, operator_key, meter_key, rounds)
        installation.verify()
    empty = medians.pop("empty")
    for work, median in medians.items():
        figure = f"{median * 1000:.2f} ms, {median / empty:.1f}× an empty view's {empty * 1000:.2f} ms"
        report(f"REST {work}", figure, f"within {TARGET}×", median <= TARGET * empty)


if __name__ == "__main__":
    main()
