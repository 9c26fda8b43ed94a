"""Runs every benchmark behind docs/speed.md, one after another. `--quick` is a smoke run of each."""

import argparse
import subprocess
import sys

NAMES = [
    *("gateway", "book", "rest", "startup", "pricing", "adapters", "jobs", "tasks", "alerts"),
    *("pages", "reports", "monthend", "reconcile", "faults", "ledger", "soak"),
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--quick", action="store_true")
parser.parse_args()
failed = []
for name in NAMES:
    print(f"\n==> {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
