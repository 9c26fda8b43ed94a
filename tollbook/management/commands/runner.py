import asyncio
import logging
import os
import re
import shlex
import shutil
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

lazy from tollbook.runner import Runner


class Command(BaseCommand):
    help = (
        "Run queued calls on this machine, with a command that you name. "
        "It gets the provider's request as JSON on standard input, and prints the reply in that format."
    )
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--url", required=True, help="where Tollbook is, such as https://tollbook.example.com"
        )
        parser.add_argument(
            "--key", help="a runner's key (default: $TOLLBOOK_RUNNER_KEY, which `ps` does not show)"
        )
        parser.add_argument(
            "--command", required=True, help="split into words as a shell would, and run without one"
        )
        parser.add_argument("--parallel", type=int, default=1, metavar="N", help="calls at once (default: 1)")
        parser.add_argument("--once", action="store_true", help="exit when no call is waiting")

    def handle(
        self, *, url: str, key: str | None, command: str, parallel: int, once: bool, **options: Any
    ) -> None:
        key = (key or os.environ.get("TOLLBOOK_RUNNER_KEY", "")).strip()
        if not re.fullmatch(r"\w+", key, re.ASCII):
            raise CommandError(
                "Give a runner's key, in TOLLBOOK_RUNNER_KEY or --key. Make one under /admin/runners/."
            )
        if not re.fullmatch(
            r"https?://(\[[\da-f:]+\]|[\w.-]+)(:\d{1,5})?(/[\w./-]*)?", url, re.ASCII | re.IGNORECASE
        ):
            raise CommandError("--url is not an address. Give one such as https://tollbook.example.com.")
        if not 1 <= parallel <= 100:
            raise CommandError("--parallel takes 1 to 100. For more, start another runner.")
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise CommandError(f"--command cannot be read ({error}). Quote it as for a shell.") from None
        if not words or not shutil.which(words[0]):
            raise CommandError(
                f"--command names no program that can be run: {command!r}. Check its path and mode."
            )
        logging.getLogger("tollbook.runner").info("Taking calls from %s, %d at a time.", url, parallel)
        asyncio.run(Runner(url, key, words, once=once).run(parallel))
