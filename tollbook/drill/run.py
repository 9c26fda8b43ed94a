"""A drill from start to end: set up, storm, wait for calm, compare."""

import asyncio
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from random import Random

from tollbook.drill import books, report
from tollbook.drill.books import Check, Entry, Problem, Row
from tollbook.drill.faults import FAULTS, SERVICE, Planned, Storm
from tollbook.drill.requests import Ending, Kind
from tollbook.drill.site import Site, until
from tollbook.drill.traffic import OPENING_CREDITS, Traffic

FAULT_SECONDS = 120  # a fault that has not ended by then has stopped the service for good
CALM_SECONDS = 30  # open work that has not moved for so long is stuck
LISTS = ("status", "capabilities", "upstreams", "keys", "jobs", "engines", "tenants/acme/tasks", "audit-log")
OWN_SECRETS = ("secret.key", "encryption.key")


@dataclass
class Drill:
    folder: Path
    seed: int
    calls: int
    callers: int
    faults: list[Planned]
    without: str
    redis: bool
    say: Callable[[str], None]

    async def run(self) -> list[Problem]:
        task = asyncio.current_task()
        assert task
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        self._began = time.monotonic()
        self._problems: list[Problem] = []
        async with Site(self.folder, without=self.without, redis=self.redis) as site:
            key = (await site.run("operator-key")).stdout.strip()
            async with Traffic(site.url, self.seed, key) as traffic:
                await traffic.set_up()
                storm = Storm(site, traffic)
                if await self._rage(storm):
                    await self._await_calm(site)
                    traffic.replicate.end_all()
                    await self._examine(storm)
                else:
                    self.say("\n".join(text for _, text in self._problems))
        return self._problems

    async def _rage(self, storm: Storm) -> bool:
        """Returns whether the installation came through."""
        traffic, enough = storm.traffic, asyncio.Event()
        lanes: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self.callers):
                    tasks.create_task(traffic.keep_calling(enough))
                striking = []
                for planned in self.faults:
                    await self._reach(traffic, planned.after_calls)
                    striking.append(tasks.create_task(self._strike(storm, planned, lanes)))
                await asyncio.gather(*striking)
                await self._reach(traffic, self.calls)
                enough.set()
        except* Stopped as stopped:
            self._problems += [(Check.SERVED, str(error)) for error in stopped.exceptions]
        return not self._problems

    async def _reach(self, traffic: Traffic, calls: int) -> None:
        while (served := traffic.served) < calls:
            try:
                await asyncio.wait_for(until(lambda: traffic.served > served), FAULT_SECONDS)
            except TimeoutError:
                raise Stopped(f"No call has reached a provider for {FAULT_SECONDS} s.") from None

    async def _strike(self, storm: Storm, planned: Planned, lanes: dict[str, asyncio.Lock]) -> None:
        fault = FAULTS[planned.name]
        async with lanes[fault.lane] if fault.lane else nullcontext():
            self._note(storm, planned.name)
            try:
                async with asyncio.timeout(FAULT_SECONDS):
                    await fault.strike(storm, Random(planned.seed))
                    if fault.lane == SERVICE:
                        await storm.served_again()
            except TimeoutError:
                raise Stopped(f"{planned.name} had not ended after {FAULT_SECONDS} s.") from None

    async def _await_calm(self, site: Site) -> None:
        before, moved_at = None, 0.0
        while still_open := await asyncio.to_thread(site.open_work):
            if still_open != before:
                before, moved_at = still_open, time.monotonic()
            if time.monotonic() - moved_at > CALM_SECONDS:
                self._problems += [(Check.HELD, f"{name}: {count:,}") for name, count in still_open.items()]
                return
            await asyncio.sleep(0.25)

    async def _examine(self, storm: Storm) -> None:
        site, traffic = storm.site, storm.traffic
        self._note(storm, "comparing the books")
        verifying, link = (
            asyncio.create_task(site.run("verify")),
            asyncio.create_task(site.run("operator-link")),
        )
        entries = await self._read_books(storm)
        self._problems += [(check, str(entry)) for entry in entries for check in books.failed_checks(entry)]
        await self._look_for_secrets(storm, entries, (await link).stdout.strip())
        if (verified := await verifying).returncode:
            self._problems += [
                (Check.VERIFY, line) for line in (verified.stdout + verified.stderr).splitlines()
            ]
        self._problems += [(Check.SERVED, failure) for failure in traffic.failures]
        report.write_csv(entries, self.folder / "books.csv")
        self._note(storm, "done")
        for line in "", *report.side_by_side(entries), "", *report.verdict(self._problems):
            self.say(line)

    async def _read_books(self, storm: Storm) -> list[Entry]:
        traffic = storm.traffic
        rows: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for tenant in traffic.tenants:
            async for line in traffic.export(tenant):
                row = books.read_row(line)
                rows[tenant.slug, row.mark].append(row)
        entries, answered = [], storm.site.answered_tasks()
        for request in traffic.requests:
            if request.mark in answered:
                request.ending, request.ended_at = Ending.ANSWERED, answered[request.mark]
            kills = storm.worker_kills if request.kind is Kind.QUEUED else storm.gateway_kills
            entries.append(
                Entry(request, rows[request.tenant.slug, request.mark], books.was_killed(request, kills))
            )
        for tenant in traffic.tenants:
            charged = sum(entry.charged for entry in entries if entry.request.tenant is tenant)
            due = (OPENING_CREDITS if tenant.funded else 0) - charged
            shown = await traffic.api(f"tenants/{tenant.slug}/balance")
            if Decimal(shown["balance"]) != due:
                self._problems.append((Check.BALANCES, f"{tenant.slug} has {shown['balance']}, not {due}"))
            if Decimal(shown["held"]):
                self._problems.append((Check.HELD, f"{tenant.slug} has {shown['held']} credits held"))
        return entries

    async def _look_for_secrets(self, storm: Storm, entries: list[Entry], sign_in_link: str) -> None:
        site, traffic, secrets = storm.site, storm.traffic, storm.traffic.secrets
        for name in OWN_SECRETS:
            secrets.add(name, (site.data / name).read_text().strip())
        for path in LISTS:
            await traffic.api(path)
        # The record of one request for each thing that went wrong.
        odd = {
            e.request.twist: f"/t/{e.request.tenant.slug}/records/{row.req_id}"
            for e in entries
            for row in e.rows
        }
        pages = ["/admin/", *odd.values()]
        statuses = await secrets.look_in_pages(site.url, sign_in_link, list(pages))
        traffic.failures += [
            f"the page {path} was answered with {status}"
            for path, status in statuses.items()
            if status >= 500 or (path in pages and status != 200)
        ]
        await asyncio.to_thread(secrets.look_in_database, site.cluster)
        files = [path for path in site.data.rglob("*") if path.name not in OWN_SECRETS]
        await asyncio.to_thread(secrets.look_in_files, [site.log, site.cluster.log, *files])
        self._problems += [(Check.SECRETS, place) for place in secrets.found]

    def _note(self, storm: Storm, what: str) -> None:
        self.say(f"{time.monotonic() - self._began:6.1f} s {storm.traffic.served:>9,} calls   {what}")


class Stopped(Exception):
    """The installation no longer serves, so there is nothing to compare."""
