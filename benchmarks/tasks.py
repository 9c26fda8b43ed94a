"""How soon queued calls start, their rate, how many fit in flight, and a claim's cost: python -m benchmarks.tasks"""

import argparse
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx2

from benchmarks import harness, provider
from benchmarks.jobs import cpu_seconds
from providers.simulators import SIMULATORS

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
TENANTS = 10


class Bench:
    def __init__(self, site: harness.Installation) -> None:
        self.site, self.key = site, harness.funded_keys("tasks", TENANTS)[0]
        self.http = httpx2.Client(
            base_url=f"{site.url}/api/v1/tenants/tasks-0", headers={"authorization": f"Bearer {self.key}"}
        )

    def engine(self, name: str, url: str, credential: str = "none", *, paused: bool = False) -> Any:
        from billing.engines import fitting
        from providers.models import Upstream

        Upstream.objects.create(name=name, provider="openai", base_url=url, credential=credential)
        fit = {"max_output_tokens": 1000, "timeout_seconds": 120, "attempts": 1, "deadline_seconds": 120}
        engine = fitting.create_engine(actor="system", name=name, upstream=name, model="gpt-4o-mini", **fit)
        return fitting.pause_engine(engine, actor="system") if paused else engine

    def enqueue(self, engine: Any) -> str:
        reply = self.http.post("/tasks", json={"engine": engine.name, "input": HELLO}, timeout=60)
        return reply.raise_for_status().json()["id"]

    def plant(self, engine: Any, count: int) -> None:
        """One real call, and copies of it that are spread over the tenants."""
        from django.db import connection

        original = self.enqueue(engine)
        with connection.cursor() as cursor:
            cursor.execute(
                """
                INSERT INTO billing_task SELECT (jsonb_populate_record(task, jsonb_build_object(
                    'id', 'task_' || md5(id || n), 'tenant_id', tenant_id + n %% %s, 'key_id', ''
                ))).* FROM billing_task task, generate_series(2, %s) n WHERE id = %s
                """,
                [TENANTS, count, original],
            )

    def drain(self, engine: Any) -> None:
        from billing.models import Task

        calls = Task.objects.filter(engine=engine)
        for state in ("queued", "running"):
            harness.wait_until(lambda state=state: not calls.filter(state=state).exists(), "the calls to end")
        if calls.exclude(state="succeeded").exists():
            raise SystemExit(f"Some calls on {engine.name} failed.")


def start_delay(bench: Bench, simulator: Any, times: int) -> None:
    engine, delays = bench.engine("idle", simulator.url, simulator.credential), []
    for sent in range(1, times + 2):
        time.sleep(random.uniform(0.3, 0.6))
        began = time.monotonic()
        bench.enqueue(engine)
        while len(simulator.received) < sent and time.monotonic() - began < 60:
            time.sleep(0.002)
        delays.append(time.monotonic() - began)
    del delays[0]  # the web process loads its code
    figure = f"median {statistics.median(delays) * 1000:.0f} ms, slowest {max(delays) * 1000:.0f} ms"
    harness.report("From enqueue to the provider, when idle", figure, "1 s", max(delays) < 1)


def rate(bench: Bench, url: str, calls: int) -> None:
    from billing.engines import fitting

    engine = bench.engine("fast", url, paused=True)
    bench.plant(engine, calls)
    cpu, began = cpu_seconds(bench.site), time.monotonic()
    fitting.resume_engine(engine, actor="system")
    bench.drain(engine)
    per_second, cpu = calls / (time.monotonic() - began), cpu_seconds(bench.site) - cpu
    figure = f"{per_second:,.0f} calls/s, {cpu / calls * 1000:.2f} ms of CPU each"
    harness.report(f"{calls:,} queued calls of {TENANTS} tenants", figure, "200/s", per_second >= 200)


def enqueue_rate(bench: Bench, url: str, calls: int) -> None:
    engine = bench.engine("posted", url)
    cpu, began = cpu_seconds(bench.site), time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(bench.enqueue, [engine] * calls))
    bench.drain(engine)
    per_second, cpu = calls / (time.monotonic() - began), cpu_seconds(bench.site) - cpu
    figure = f"{per_second:,.0f} calls/s, {cpu / calls * 1000:.2f} ms of CPU each"
    harness.report("The same, each posted over REST meanwhile", figure, "200/s", per_second >= 200)


def in_flight(bench: Bench, simulator: Any, calls: int, seconds: float) -> None:
    from billing.engines import fitting
    from billing.models import Task

    simulator.delay_seconds = seconds
    engine, most = bench.engine("slow", simulator.url, simulator.credential, paused=True), 0
    bench.plant(engine, calls)
    fitting.resume_engine(engine, actor="system")
    while Task.objects.filter(engine=engine, ended_at=None).exists():
        most = max(most, len(simulator.received) - len(simulator.bill))
        time.sleep(0.1)
    bench.drain(engine)
    harness.report(
        f"Calls of {seconds:g} s on one worker", f"{most} at the provider at once", "100", most >= 100
    )


def claim_cost(bench: Bench, url: str, few: int, many: int) -> None:
    from django.db import transaction

    from billing import leases
    from billing.engines.claims import Claim

    def median_ms(waiting: int) -> float:
        engine, claimer, times = bench.engine(f"waiting-{waiting}", url, paused=True), leases.Claimer(), []
        bench.plant(engine, waiting)
        for _ in range(50):
            with transaction.atomic():
                began = time.perf_counter()
                Claim(engine).take(claimer, TENANTS)
                times.append(time.perf_counter() - began)
                transaction.set_rollback(True)
        return statistics.median(times) * 1000

    small, large = median_ms(few), median_ms(many)
    figure = f"{small:.1f} ms with {few} waiting, {large:.1f} ms with {many:,}"
    harness.report(f"Claiming and reserving {TENANTS} calls", figure, "within 1.5×", large < 1.5 * small)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run of a few seconds")
    quick = parser.parse_args().quick

    simulator = SIMULATORS["openai"]().start()
    with harness.scratch() as folder, provider.nginx(folder) as nginx, harness.up(folder) as site:
        bench, url = Bench(site), f"{nginx}/plain"
        start_delay(bench, simulator, 3 if quick else 20)
        rate(bench, url, 1000 if quick else 10_000)
        enqueue_rate(bench, url, 300 if quick else 3000)
        in_flight(bench, simulator, 300, 3 if quick else 20)
        claim_cost(bench, url, 100, 20_000 if quick else 100_000)
        site.verify()
    simulator.stop()


if __name__ == "__main__":
    main()
