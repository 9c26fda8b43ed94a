"""What goes wrong, and when. A fault ends only once it has hit what it aims at."""

import asyncio
import resource
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from random import Random

import psutil

from tollbook.drill.link import Cut
from tollbook.drill.patches import SILENCE_SECONDS
from tollbook.drill.requests import Ending, Kind, Request, Twist
from tollbook.drill.site import Site, family, kill, until
from tollbook.drill.traffic import Traffic

RELAYED = (Kind.CALL, Kind.STREAM, Kind.JOB)
BILLABLE = (*RELAYED, Kind.QUEUED)
QUEUED_CUT_SECONDS = 5
WORKERS = ("worker --queue ticks", "worker --queue work")


class Storm:
    def __init__(self, site: Site, traffic: Traffic) -> None:
        self.site, self.traffic = site, traffic
        self.gateway_kills: list[float] = []
        self.worker_kills: list[float] = []

    async def land(self, kind: Kind, twist: Twist) -> None:
        """Send such requests until one gets as far as its twist."""
        while True:
            await self.traffic.send(request := self.traffic.new(kind, twist))
            if request.received or request.ending in (Ending.LEFT, Ending.ACCEPTED):
                return

    async def served_again(self) -> None:
        while True:
            await self.traffic.send(request := self.traffic.new(Kind.CALL, tenant=self.traffic.tenants[0]))
            if request.ending is Ending.ANSWERED:
                return

    @asynccontextmanager
    async def in_flight(self, kinds: Sequence[Kind] = BILLABLE) -> AsyncIterator[threading.Event]:
        """A request of each kind is at its provider, which answers when the gate is set or the block ends."""
        gate = threading.Event()

        async def reaches(request: Request) -> bool:
            sending = tasks.create_task(self.traffic.send(request))
            if request.kind is Kind.QUEUED:
                await sending  # it is delivered until it is accepted, which a fault would hold up
            await until(
                lambda: request.received or (sending.done() and request.ending is not Ending.ACCEPTED)
            )
            return request.received > 0

        async def hold(kind: Kind) -> None:
            while not await reaches(self.traffic.new(kind, gate=gate)):
                pass

        async with asyncio.TaskGroup() as tasks:
            try:
                await asyncio.gather(*map(hold, kinds))
                yield gate
            finally:
                gate.set()


def kill_at(times: list[float], processes: Sequence[psutil.Process]) -> None:
    times.append(time.time())
    kill(processes)
    times.append(time.time())


async def gateway_killed(storm: Storm, random: Random) -> None:
    gateways = await storm.site.gateways()
    async with storm.in_flight(RELAYED):
        kill_at(storm.gateway_kills, random.sample(gateways, random.randint(1, len(gateways))))


async def stopped(verb: str, kinds: Sequence[Kind], storm: Storm, random: Random) -> None:
    async with storm.in_flight(kinds):
        process = await storm.site.part(verb)
        process.terminate()
        await asyncio.sleep(random.uniform(0.3, 1))
    await until(lambda: not process.is_running())


async def database_killed(storm: Storm, random: Random) -> None:
    async with storm.in_flight():
        storm.site.kill_database()
    await asyncio.sleep(random.uniform(0, 1))
    await storm.site.start_database()


async def host_killed(storm: Storm, random: Random) -> None:
    """The database, and then the server while its spool holds facts."""
    server = await storm.site.part("serve")
    async with storm.in_flight():
        storm.site.kill_database()
    await asyncio.sleep(random.uniform(0, 0.5))
    kill_at(storm.gateway_kills, family(server))
    await storm.site.start_database()


async def database_silent(storm: Storm, random: Random) -> None:
    """For so long that every process looks dead. The reaper gets back to it before the gateway does."""
    link = storm.site.link
    async with storm.in_flight():
        link.passes_gateway.clear()
        link.passes_others.clear()
        await asyncio.sleep(SILENCE_SECONDS)
        if random.random() < 0.5:
            link.sever()
        link.passes_others.set()
        await asyncio.sleep(1)
        link.passes_gateway.set()


async def commit_cut(storm: Storm, random: Random) -> None:
    """At each commit in a request's life; with the commit lost, and with only its answer lost."""
    commits = {random.choice(RELAYED): 2, Kind.QUEUED: 3, Kind.TOP_UP: 1}
    aims = [(kind, spared) for kind, count in commits.items() for spared in range(count)]
    for (kind, spared), committed in product(aims, (False, True)):
        while not await _cut(storm, storm.traffic.new(kind), spared, committed):
            pass


async def _cut(storm: Storm, request: Request, spared: int, committed: bool) -> bool:
    cut = storm.site.link.cut = Cut(request.mark.encode(), spared, committed)
    await storm.traffic.send(request)
    if request.ending is Ending.ACCEPTED:
        with suppress(TimeoutError):  # another fault may have taken the commit that this one aims at
            await asyncio.wait_for(until(lambda: cut.made), QUEUED_CUT_SECONDS)
    return cut.made


async def disk_full(storm: Storm, random: Random) -> None:
    """No gateway can write to any file, and the database is away too."""
    link, gateways = storm.site.link, await storm.site.gateways()
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with storm.in_flight() as gate:
        link.refusing = True
        link.sever()
        await asyncio.sleep(0.3)
        for gateway in gateways:
            gateway.rlimit(resource.RLIMIT_FSIZE, (0, usual[1]))
        gate.set()
        await asyncio.sleep(random.uniform(0.2, 1))
        link.refusing = False
    for gateway in gateways:
        gateway.rlimit(resource.RLIMIT_FSIZE, usual)


async def worker_killed(storm: Storm, random: Random) -> None:
    async with storm.in_flight([Kind.QUEUED]):
        workers = [await storm.site.part(verb) for verb in WORKERS]
        kill_at(storm.worker_kills, workers)
    await until(lambda: not any(worker.is_running() for worker in workers))


async def beat_killed(storm: Storm, random: Random) -> None:
    kill([beat := await storm.site.part("beat")])
    await until(lambda: not beat.is_running())


async def broker_lost(storm: Storm, random: Random) -> None:
    async with storm.site.broker_lost():
        await asyncio.sleep(random.uniform(1, 3))


async def twisted(twists: Sequence[Twist], storm: Storm, random: Random) -> None:
    if Twist.GARBAGE in twists:
        storm.traffic.replicate.garbled_polls += 3
    kinds = RELAYED if Twist.LEAVES in twists else BILLABLE
    await asyncio.gather(*(storm.land(kind, twist) for kind in kinds for twist in twists))


async def client_stalls(storm: Storm, random: Random) -> None:
    await asyncio.gather(
        storm.land(Kind.STREAM, Twist.STOPS_READING), storm.land(Kind.CALL, Twist.STOPS_SENDING)
    )


@dataclass
class Fault:
    strike: Callable[[Storm, Random], Awaitable[None]]
    weight: float  # those that take long are rare
    lane: str = ""  # the faults of one lane take turns, and all others overlap


SERVICE = "service"  # after each fault of this lane, the drill waits until calls are answered again

FAULTS = {
    "gateway-killed": Fault(gateway_killed, 3, SERVICE),
    "gateway-stopped": Fault(partial(stopped, "serve", RELAYED), 1, SERVICE),
    "database-killed": Fault(database_killed, 2, SERVICE),
    "host-killed": Fault(host_killed, 1, SERVICE),
    "database-silent": Fault(database_silent, 0.5, SERVICE),
    "commit-cut": Fault(commit_cut, 3, "commits"),
    "disk-full": Fault(disk_full, 1, SERVICE),
    "worker-killed": Fault(worker_killed, 1.5, "worker"),
    "worker-stopped": Fault(partial(stopped, WORKERS[1], [Kind.QUEUED]), 0.5, "worker"),
    "beat-killed": Fault(beat_killed, 1, "beat"),
    "broker-lost": Fault(broker_lost, 1, "broker"),
    "provider-timeout": Fault(partial(twisted, [Twist.TIMEOUT]), 2),
    "provider-reset": Fault(partial(twisted, [Twist.RESET, Twist.EARLY_RESET]), 2),
    "provider-garbage": Fault(partial(twisted, [Twist.GARBAGE, Twist.NOT_HTTP]), 2),
    "provider-error": Fault(partial(twisted, [Twist.ERROR, Twist.REJECTION]), 2),
    "client-leaves": Fault(partial(twisted, [Twist.LEAVES]), 2),
    "client-stalls": Fault(client_stalls, 1),
}


@dataclass
class Planned:
    name: str
    after_calls: int
    seed: int


def plan(seed: int, names: Sequence[str], faults: int, calls: int) -> list[Planned]:
    """Each kind once, and then kinds by weight, at random points of the traffic."""
    random = Random(seed)
    chosen = random.sample(names, min(faults, len(names)))
    chosen += random.choices(names, [FAULTS[name].weight for name in names], k=faults - len(chosen))
    points = sorted(random.randrange(calls) for _ in chosen)
    return [Planned(name, point, random.getrandbits(32)) for name, point in zip(chosen, points, strict=True)]
