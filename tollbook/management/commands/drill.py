import asyncio
import secrets
import shutil
import signal
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
lazy import uvloop

from tollbook.server import between
lazy from tollbook.drill.faults import FAULTS, plan
lazy from tollbook.drill.patches import SAFEGUARDS
lazy from tollbook.drill.run import Drill
lazy from tollbook.drill.site import forget_environment


class Command(BaseCommand):
    help = (
        "Break a throwaway installation, and check that its books still hold. "
        "It never touches your own installation or a real provider."
    )
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--seed", type=int, help="decides the requests and the faults (default: a new one)")
        add(
            "--calls",
            type=partial(between, 1, 2_000_000),
            default=1000,
            help="at least so many reach a provider (default: 1000)",
        )
        add("--faults", type=partial(between, 0, 100_000), help="how many (default: one of each kind)")
        add("--callers", type=partial(between, 1, 256), default=8, help="requests at once (default: 8)")
        add(
            "--only",
            nargs="+",
            choices=FAULTS,
            default=FAULTS,
            metavar="KIND",
            help=f"of {', '.join(FAULTS)}",
        )
        add("--without", choices=SAFEGUARDS, default="", help="remove a safeguard, to see the drill fail")
        add("--redis", action="store_true", help="start a redis-server as the broker")
        add(
            "--keep",
            type=Path,
            metavar="FOLDER",
            help="run in this new folder, and leave the logs and books.csv there",
        )

    def handle(
        self, *, seed: int | None, calls: int, faults: int | None, keep: Path | None, **options: Any
    ) -> None:
        if sys.platform != "linux":
            raise CommandError("The drill needs Linux. Run it in Tollbook's container image.")
        if options["redis"] and not shutil.which("redis-server"):
            raise CommandError("redis-server is not on PATH. Install it, or leave out --redis.")
        forget_environment()
        seed = secrets.randbelow(10**6) if seed is None else seed
        kinds = sorted(set(options["only"]))
        planned = plan(seed, kinds, len(kinds) if faults is None else faults, calls)
        with _folder(keep) as folder:
            self.say(f"Seed {seed}. Faults: {len(planned):,}. Calls: at least {calls:,}.")
            drill = Drill(
                Path(folder),
                seed,
                calls,
                options["callers"],
                planned,
                options["without"],
                options["redis"],
                self.say,
            )
            try:
                problems = uvloop.run(drill.run())
            except asyncio.CancelledError:
                sys.exit(128 + signal.SIGTERM)
        if problems:
            logs = f"The logs are in {keep}." if keep else "Add --keep FOLDER to keep the logs."
            raise CommandError(f"The drill failed. --seed {seed} brings the same faults again. {logs}")
        self.say("\nThe books held.")

    def say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()


def _folder(keep: Path | None) -> AbstractContextManager[str | Path]:
    if not keep:
        return tempfile.TemporaryDirectory(prefix="tollbook-drill-")
    try:
        keep.mkdir(mode=0o700)
    except OSError as error:
        raise CommandError(f"{keep} cannot be made: {error.strerror}. Give --keep a new folder.") from error
    return nullcontext(keep.resolve())
