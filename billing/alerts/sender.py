"""Sends what is due. Each subscription has lanes of its own, so one that hangs holds up only itself."""

import asyncio
import logging
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from billing import leases
from billing.alerts import mail, queue
from billing.alerts.queue import Done, Result
from billing.alerts.webhooks import Poster
from billing.models import Delivery, Subscription
from billing.threads import in_thread

MAX_AT_ONCE = {"webhook": 400, "email": 8}
MAX_LANES = 8
SURVEY_SECONDS = 0.25  # how soon new deliveries are noticed while others are under way
ROUND_SECONDS = 0.005  # attempts that end within this are written together
STOP_SECONDS = 3

logger = logging.getLogger(__name__)


def tick(stopping: threading.Event) -> None:
    """Returns once nothing is due or under way."""
    if stopping.is_set() or not queue.due_subscriptions(leases.now()):
        return
    # asyncio.run would wait at its end for a name look-up that hangs, and the next tick with it.
    with closing(asyncio.new_event_loop()) as loop:
        loop.set_default_executor(ThreadPoolExecutor(sum(MAX_AT_ONCE.values()), "alerts"))
        loop.run_until_complete(Sender().run(stopping))


class Sender:
    def __init__(self) -> None:
        self._out: dict[asyncio.Task[Result], Delivery] = {}
        self._answering: set[int] = set()  # the subscriptions whose last attempt succeeded
        self._served_at: dict[int, float] = {}

    async def run(self, stopping: threading.Event) -> None:
        async with Poster() as poster:
            try:
                while not stopping.is_set():
                    for delivery in await in_thread(self._round, self._collect()):
                        self._out[asyncio.create_task(_attempt(poster, delivery))] = delivery
                    if not self._out:
                        return
                    await asyncio.wait(self._out, timeout=SURVEY_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                    await asyncio.wait(self._out, timeout=ROUND_SECONDS)
                await self._wind_down()
            finally:
                for task in self._out:
                    task.cancel()
                await asyncio.gather(*self._out, return_exceptions=True)

    async def _wind_down(self) -> None:
        if self._out:
            await asyncio.wait(self._out, timeout=STOP_SECONDS)
            await in_thread(lambda done: queue.record(done, leases.now()), self._collect())
            await in_thread(queue.hand_back, list(self._out.values()))

    def _collect(self) -> list[Done]:
        done = [(self._out.pop(task), task.result()) for task in list(self._out) if task.done()]
        for delivery, result in done:
            (self._answering.discard if result.error else self._answering.add)(delivery.subscription_id)
        return done

    def _round(self, done: list[Done]) -> list[Delivery]:
        now = leases.now()
        if done:
            queue.record(done, now)
        wanted = self._share_out(queue.due_subscriptions(now))
        return queue.claim(wanted, now) if wanted else []

    def _share_out(self, due: list[Subscription]) -> dict[Subscription, int]:
        """One lane each, in turn. Those that answer get more, while half of all lanes stay free for the rest."""
        out = Counter(delivery.subscription_id for delivery in self._out.values())
        in_use = Counter(delivery.subscription.channel for delivery in self._out.values())
        wanted = {}
        for subscription in sorted(due, key=lambda subscription: self._served_at.get(subscription.pk, 0)):
            most, used = MAX_AT_ONCE[subscription.channel], in_use[subscription.channel]
            count = int(not out[subscription.pk] and used < most)
            if subscription.pk in self._answering:
                count = max(count, min(MAX_LANES - out[subscription.pk], most // 2 - used))
            if count:
                wanted[subscription], self._served_at[subscription.pk] = count, time.monotonic()
                in_use[subscription.channel] += count
        return wanted


async def _attempt(poster: Poster, delivery: Delivery) -> Result:
    if not delivery.subscription.enabled:
        return Result("Not sent, because the subscription is off.", final=True)
    began = time.monotonic()
    try:
        if delivery.subscription.channel == Subscription.Channel.EMAIL:
            result = await asyncio.to_thread(mail.send, delivery)
        else:
            result = await poster.post(delivery)
    except Exception:
        logger.exception("%s could not be sent.", delivery)
        result = Result("Tollbook failed to send it. The worker's log says why.")
    result.duration_ms = int((time.monotonic() - began) * 1000)
    return result
