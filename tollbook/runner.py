"""`tollbook runner`: claims queued calls over HTTP and hands each to a command. It keeps nothing on disk."""

import asyncio
import json
import logging
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx2
from django.core.management import CommandError

IDLE_SECONDS = 1.0
RETRY_SECONDS = 1.0
BEATS_A_LEASE = 4
MAX_OUTPUT_BYTES = 2**25
PASSED = ("id", "tenant", "engine", "provider", "endpoint", "model")  # as TOLLBOOK_TASK_ID and so on

Work = dict[str, Any]

log = logging.getLogger(__name__)


class Failed(Exception):
    """The command brought no output. The tenant sees the message, so it quotes nothing that the command wrote."""


class Runner:
    def __init__(self, url: str, key: str, command: Sequence[str], *, once: bool = False) -> None:
        self._command, self._once = command, once
        self._http = httpx2.AsyncClient(
            base_url=f"{url.rstrip('/')}/api/v1/runner",
            headers={"authorization": f"Bearer {key}"},
            timeout=30,
        )
        self._stopping = asyncio.Event()
        self._away = False

    async def run(self, lanes: int) -> None:
        """The first signal lets the commands finish. The second ends them, and gives their calls back."""
        async with self._http:
            running = [asyncio.create_task(self._lane()) for _ in range(lanes)]

            def stop() -> None:
                for lane in running if self._stopping.is_set() else ():
                    lane.cancel()
                self._stopping.set()

            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    asyncio.get_running_loop().add_signal_handler(number, stop)
            for result in await asyncio.gather(*running, return_exceptions=True):
                if isinstance(result, Exception):
                    raise result

    async def _lane(self) -> None:
        try:
            while not self._stopping.is_set():
                if work := await self._claim():
                    await self._do(work)
                elif self._once:
                    return
                else:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._stopping.wait(), IDLE_SECONDS)
        except Exception:
            self._stopping.set()
            raise

    async def _claim(self) -> Work | None:
        reply = await self._post("/claim", {})
        if reply is None and self._once:
            raise CommandError(f"Tollbook does not answer at {self._http.base_url}. Check --url.")
        try:
            return reply.json()["task"] if reply else None
        except ValueError, LookupError, TypeError:
            raise CommandError(_complaint(reply)) from None

    async def _do(self, work: Work) -> None:
        began = time.monotonic()
        command, lease = asyncio.create_task(self._output(work)), asyncio.create_task(self._keep_alive(work))
        try:
            await asyncio.wait([command, lease], return_when=asyncio.FIRST_COMPLETED)
            if not command.done():
                log.warning("%s is dropped. %s", work["id"], lease.result())
                return
            reply = await self._report(work, "complete", output=command.result())
            if reply and reply.is_success:
                log.info("%s is done, in %.1f s.", work["id"], time.monotonic() - began)
            else:
                log.warning("%s was not taken. %s", work["id"], _complaint(reply))
                await self._about(work, "give-back", reason="Its output was not taken.")
        except Failed as failure:
            log.warning("%s goes to the cloud. %s", work["id"], failure)
            await self._report(work, "give-back", reason=str(failure))
        except asyncio.CancelledError:
            command.cancel()
            await self._about(work, "give-back", reason="It was stopped.")
            raise
        finally:
            for task in (command, lease):
                task.cancel()
            await asyncio.gather(command, lease, return_exceptions=True)

    async def _keep_alive(self, work: Work) -> str:
        """Returns only when the lease is gone, with the reason."""
        while True:
            await asyncio.sleep(work["lease_seconds"] / BEATS_A_LEASE)
            if (reply := await self._about(work, "heartbeat")) and not reply.is_success:
                return _complaint(reply)

    async def _output(self, work: Work) -> dict[str, Any]:
        variables = {name: value for name, value in os.environ.items() if name != "TOLLBOOK_RUNNER_KEY"}
        variables |= {f"TOLLBOOK_TASK_{name.upper()}": work[name] for name in PASSED}
        try:
            child = await asyncio.create_subprocess_exec(
                *self._command,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=variables,
                start_new_session=True,
            )
        except OSError as error:
            raise Failed(f"The command did not start: {error.strerror}.") from None
        try:
            async with asyncio.timeout(work["timeout_seconds"]):
                printed = await _talk(child, json.dumps(work["input"]).encode() + b"\n")
        except TimeoutError:
            raise Failed(f"The command took over the engine's {work['timeout_seconds']:g} s.") from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            with suppress(TimeoutError):  # something that left its group may hold the pipe open
                await asyncio.wait_for(child.communicate(), RETRY_SECONDS)
        if child.returncode:
            raise Failed(f"The command ended with status {child.returncode}.")
        with suppress(ValueError, RecursionError):
            if isinstance(output := json.loads(printed), dict):
                return output
        raise Failed("The command printed no JSON object. It must print a reply in the provider's format.")

    async def _report(self, work: Work, what: str, **body: Any) -> httpx2.Response | None:
        """A repeat changes nothing, so try for as long as the lease may last."""
        give_up_at = time.monotonic() + work["lease_seconds"]
        while (reply := await self._about(work, what, **body)) is None and time.monotonic() < give_up_at:
            await asyncio.sleep(RETRY_SECONDS)
        return reply

    async def _about(self, work: Work, what: str, **body: Any) -> httpx2.Response | None:
        return await self._post(f"/tasks/{work['id']}/{what}", {"lease_token": work["lease_token"], **body})

    async def _post(self, path: str, body: dict[str, Any]) -> httpx2.Response | None:
        """None while Tollbook is away."""
        try:
            reply = await self._http.post(path, content=json.dumps(body))
            fault = f"status {reply.status_code}" if reply.is_server_error else ""
        except httpx2.RequestError as error:
            fault = repr(error)
        if bool(fault) != self._away and not self._once:
            log.warning("Tollbook %s.", f"does not answer ({fault}). Trying on" if fault else "answers again")
        self._away = bool(fault)
        return None if fault else reply


async def _talk(child: asyncio.subprocess.Process, request: bytes) -> bytes:
    assert child.stdin and child.stdout
    child.stdin.write(request)
    child.stdin.close()  # once it has all been read
    try:
        await child.stdout.readexactly(MAX_OUTPUT_BYTES)
    except asyncio.IncompleteReadError as ended:
        await child.wait()
        return ended.partial
    raise Failed(f"The command printed over {MAX_OUTPUT_BYTES // 2**20} MiB.")


def _complaint(reply: httpx2.Response | None) -> str:
    if reply is None:
        return "Tollbook did not answer."
    try:
        return reply.json()["error"]["message"]
    except ValueError, LookupError, TypeError:
        return f"{reply.url} answered {reply.status_code}, but not as Tollbook does. Check --url."
