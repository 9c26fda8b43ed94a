"""The gateway, with every call reserved and settled durably, beside peers that meter nothing.

Needs nginx, wrk and npm. The peers are installed on first use. The books are verified at the end.
"""

import argparse
import json
import resource
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks import provider
from benchmarks.harness import Installation, funded_keys, report, scratch, up, wait_until
from benchmarks.load import Door, Result, load
from benchmarks.peers import PEERS, Peer

AGENT_PROMPT = (
    'def handle(request):\n    return {"status": "ok"}  # a file that an agent has read\n' * 2500
)[:188_000]


class Run:
    def __init__(
        self, tollbook: Installation, mock: str, peers: dict[str, Peer], seconds: int, rounds: int
    ) -> None:
        from providers.models import Upstream

        for kind in "plain", "stream", "slow", "agent", "large":
            Upstream.objects.create(
                name=kind, provider="openai", base_url=f"{mock}/{kind}", credential="mock"
            )
        self.tollbook, self.mock, self.peers, self.seconds, self.rounds = (
            tollbook,
            mock,
            peers,
            seconds,
            rounds,
        )
        self.keys = funded_keys("ten", 10)
        self.answered = 0
        self.samples: dict[str, dict[str, list[float]]] = {}

    def door(self, kind: str, keys: list[str] | None = None) -> Door:
        return Door([f"{self.tollbook.url}/p/{kind}/v1/chat/completions"], keys or self.keys)

    def everyone(self, kind: str, **request: object) -> dict[str, Door]:
        doors = {"Tollbook": self.door(kind)} | {name: peer(kind) for name, peer in self.peers.items()}
        return {name: replace(door, **request) for name, door in doors.items()}

    def load(self, door: Door, connections: int, seconds: int | None = None) -> Result:
        result = load(door, connections, seconds or self.seconds)
        if door.urls[0].startswith(self.tollbook.url):
            self.answered += result.requests - result.errors
        return result

    def compare(
        self, work: str, doors: dict[str, Door], connections: int, of: str = "per_second"
    ) -> dict[str, float]:
        """Medians over rounds that take turns, with one gateway under load at a time."""
        results: dict[str, list[Result]] = {name: [] for name in doors}
        for name, door in doors.items():
            door.read_one()
            self.load(door, connections, min(8 if name == "Portkey" else 2, self.seconds))
        for _ in range(self.rounds):
            for name, door in doors.items():
                results[name].append(self.load(door, connections))
                door.read_one()  # also waits out what the run left queued
        self.samples[work] = {
            name: [getattr(result, of) for result in runs] for name, runs in results.items()
        }
        print(f"\n{work} ({of})")
        for name, figures in self.samples[work].items():
            spread, errors = (
                f"{min(figures):,.2f} to {max(figures):,.2f}",
                sum(r.errors for r in results[name]),
            )
            print(
                f"  {name:<22} {statistics.median(figures):>10,.2f}   ({spread}; {errors} errors)", flush=True
            )
        return {name: statistics.median(figures) for name, figures in self.samples[work].items()}


def ratio(figures: dict[str, float], name: str, to: str, target: float) -> None:
    if name in figures and to in figures:
        times = figures[name] / figures[to]
        report(f"  {name} against {to}", f"{times:.2f}×", f"{target:g}×", times >= target)


def plain(run: Run) -> None:
    figures = run.compare("Plain calls", run.everyone("plain"), 64)
    for peer, target in ("Portkey", 2), ("LiteLLM", 20), ("TensorZero", 1):
        ratio(figures, "Tollbook", peer, target)
    mib = run.tollbook.worker_mib()
    report("  Memory of a gateway worker", f"{mib:.0f} MiB", "150 MiB", mib <= 150)


def streams(run: Run) -> None:
    doors = run.everyone("stream", stream=True)
    doors.pop(
        "LiteLLM", None
    )  # a stream takes it seconds under this load, so a short run would undercount it
    figures = run.compare("Streams of 50 events", doors, 256)
    ratio(figures, "Tollbook", "Portkey", 2)
    ratio(figures, "Tollbook", "TensorZero", 1)


def agents(run: Run) -> None:
    doors = run.everyone("agent", stream=True, prompt=AGENT_PROMPT)
    doors.pop("LiteLLM", None)
    ratio(run.compare("Agent-sized calls", doors, 64), "Tollbook", "Portkey", 2)


def latency(run: Run) -> None:
    doors = {"No gateway": Door([f"{run.mock}/plain/"])} | run.everyone("plain")
    figures = run.compare("Median latency on one connection", doors, 1, "median_ms")
    ratio({name: ms - figures["No gateway"] for name, ms in figures.items()}, "LiteLLM", "Tollbook", 5)


def tenants(run: Run) -> None:
    from billing.models import Budget
    from tenants.models import ApiKey

    limited = funded_keys("limited", 10, requests_per_minute=10**8, max_concurrent=1000, models=["gpt-*"])
    for key in ApiKey.objects.filter(name="limited"):
        Budget.objects.create(tenant=key.tenant, key=key, period="day", credits=10**9)
    keys = {"Ten tenants": run.keys, "One hot tenant": run.keys[:1], "Limits and a budget": limited}
    keys["1,000 tenants"] = funded_keys("many", 1000)
    figures = run.compare(
        "Plain calls by tenants", {name: run.door("plain", k) for name, k in keys.items()}, 64
    )
    for name, target in ("One hot tenant", 0.9), ("Limits and a budget", 0.9), ("1,000 tenants", 0.6):
        ratio(figures, name, "Ten tenants", target)


def quiet_p99_ms(run: Run, others: Door, connections: int) -> float:
    with ThreadPoolExecutor() as threads:
        threads.submit(run.load, others, connections)
        return run.load(run.door("plain", run.keys[:1]), 1).p99_ms


def fairness(run: Run) -> None:
    even, flood = (quiet_p99_ms(run, run.door("plain", keys), 256) for keys in (run.keys[1:], run.keys[1:2]))
    figure = f"{flood:.0f} ms against {even:.0f} ms spread evenly"
    report("\nA quiet tenant's p99 beside a flood", figure, "3×", flood <= 3 * even)


def large(run: Run) -> None:
    for megabytes in 2, 20:
        door, began = (
            replace(run.door("large", run.keys[1:]), prompt="word " * 200_000 * megabytes),
            time.monotonic(),
        )
        door.read_one()
        seconds, p99_ms = time.monotonic() - began, quiet_p99_ms(run, door, 1)
        figure = f"{seconds:.2f} s; p99 of other calls {p99_ms:.0f} ms; {run.tollbook.worker_mib():.0f} MiB"
        report(f"{megabytes} MB request, 20 MB reply", figure, "no stall", p99_ms < 250)


def slow_streams(run: Run) -> None:
    with ThreadPoolExecutor() as threads:
        door = replace(run.door("slow"), stream=True)
        loading = threads.submit(run.load, door, 2000, provider.SLOW_STREAM_SECONDS + 8)
        time.sleep(provider.SLOW_STREAM_SECONDS * 0.75)
        mib, result = run.tollbook.worker_mib(), loading.result()
    figure = f"{result.requests:,} finished, {result.errors} errors, {mib:.0f} MiB a worker"
    met = result.requests >= 2000 and not result.errors and mib < 300
    report("\n2,000 slow streams at once", figure, "no errors, 300 MiB", met)


WORKS = {
    work.__name__: work for work in (plain, streams, agents, latency, fairness, tenants, slow_streams, large)
}


def check_books(run: Run) -> None:
    from django.db.models import Q

    from billing.ledger import store
    from billing.models import Account, Reservation

    wait_until(lambda: not Reservation.objects.exists(), "the last calls to settle")
    run.tollbook.verify()
    accounts = list(Account.objects.all())
    booked = sum(account.seq - 1 for account in accounts)
    odd = sum(len(store.rows(a.pk, Q(kind="call") & ~Q(credits="0.045"))) for a in accounts)
    print(
        f"Calls answered to wrk: {run.answered:,}. Booked: {booked:,}, of which {odd} not at 0.045 credits."
    )
    if booked < run.answered or odd:
        raise SystemExit("The books do not match the load.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"any of {', '.join(WORKS)}; all by default")
    parser.add_argument("--peers", default=",".join(PEERS), help="names joined by commas")
    parser.add_argument("--seconds", type=int, default=15)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="a smoke run, without peers")
    parser.add_argument(
        "--save", type=Path, metavar="FILE", help="keep the samples as JSON, for benchmarks.plot"
    )
    options = parser.parse_args()
    if options.quick:
        options.peers, options.seconds, options.rounds = "", 2, 1
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    with ExitStack() as stack:
        folder = stack.enter_context(scratch())
        mock = stack.enter_context(provider.nginx(folder))
        peers = {name: PEERS[name](stack, folder, mock) for name in options.peers.split(",") if name}
        run = Run(stack.enter_context(up(folder)), mock, peers, options.seconds, options.rounds)
        for name in options.works or WORKS:
            WORKS[name](run)
        check_books(run)
    if options.save:
        options.save.write_text(json.dumps(run.samples, indent=1))


if __name__ == "__main__":
    main()
