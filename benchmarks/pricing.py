"""CPU time to price a call, and what loading the price table takes. Needs no database."""

import argparse
import os
import time
import timeit
import tracemalloc
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal

import django

TARGET_MICROSECONDS = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    calls = 2_000 if parser.parse_args().quick else 100_000
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tollbook.settings")
    django.setup()
    from providers import units
    from providers.outcomes import Cost
    from providers.prices import PriceHistory, snapshots
    from providers.upstreams import Target
    from providers.usage import Demand, Reading, Usage

    def report(name: str, work: Callable[[], object]) -> None:
        seconds = min(timeit.repeat(work, timer=time.process_time, number=calls, repeat=5))
        print(f"{name}: {seconds / calls * 1e6:.1f} µs a call (target: under {TARGET_MICROSECONDS})")

    started = time.process_time()
    history = PriceHistory(snapshots.bundled())
    print(f"load the table: {(time.process_time() - started) * 1e3:.0f} ms, once a process")
    tracemalloc.start()
    copy = snapshots.Snapshot(history.snapshot.data)
    print(f"keep its {len(copy):,} rows: {tracemalloc.get_traced_memory()[0] / 2**20:.1f} MiB")
    tracemalloc.stop()

    now = datetime.now(UTC)
    prices = history.current(now)
    target = Target(id=1, name="openai", provider="openai", base_url="", credential="")
    mini = Demand(model="gpt-4o-mini", input_tokens=1000, output_limit=500)
    plain = Reading(model="gpt-4o-mini-2024-07-18", usage=[Usage(input_tokens=1000, output_tokens=500)])
    claude = Demand(model="claude-sonnet-4-6")
    usage = Usage(
        input_tokens=12,
        output_tokens=400,
        cache_read_tokens=50_000,
        cache_write_tokens=3000,
        units={units.CACHE_WRITE_1H_TOKENS: Decimal(2000), units.WEB_SEARCHES: Decimal(2)},
        modifiers={units.REGION: "us"},
    )
    busy = Reading(service_tier="standard", usage=[usage])
    assert isinstance(prices.cost("openai", plain, mini), Cost)
    assert isinstance(prices.cost("anthropic", busy, claude), Cost)

    report("cost of a plain call", lambda: prices.cost("openai", plain, mini))
    report(
        "cost with cache lifetimes, searches and an uplift", lambda: prices.cost("anthropic", busy, claude)
    )
    report("capture the prices and quote", lambda: history.current(now).quote(target, "chat", [mini]))


if __name__ == "__main__":
    main()
