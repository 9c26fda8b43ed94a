"""One try at a queued call, and whether another may follow."""

import asyncio
import json
import time
from typing import NoReturn

from billing.book import Answer, EndAttempt, Reason
from billing.calls import Call, failure_of
from billing.models import Engine, Task
from billing.text import clean
from providers import endings
from providers.client import Client
from providers.outcomes import Outcome, Status

MAX_OUTPUT_BYTES = 2**25
LATENESS_SECONDS = 2  # how far past its place in the engine's sum a retry may start
WORTH_RETRYING = {408, 409, 429}  # beside every 5xx

# Why an attempt or a call failed, beside the gateway's own codes.
PROVIDER_ERROR = "provider_error"
OUTPUT_TOO_LARGE = "output_too_large"
LEASE_LAPSED = "lease_lapsed"
RUNNER_FAILED = "runner_failed"
EXPIRED = "expired"
ANSWERS = {PROVIDER_ERROR, Reason.PROVIDER_TIMEOUT.value, Reason.NO_ANSWER.value}  # to a request that left
WAITED_TOO_LONG = "It waited too long for its first attempt at the provider, and nothing is charged."


def least_seconds(engine: Engine) -> float:
    """The time that a retry needs. With much less than its timeout it would likely pay the floor for nothing."""
    return engine.timeout_seconds - min(engine.timeout_seconds / 2, LATENESS_SECONDS)


def ending(
    task: Task, outcome: Outcome, error: str, answer: Answer | None, retry_seconds: float | None
) -> EndAttempt:
    """For the attempt that the task is running. The book refuses a retry that is past the deadline."""
    return EndAttempt(
        tenant_id=task.tenant_id,
        req_id=task.req_id,
        task_id=task.pk,
        lease_token=task.lease_token,
        attempts=task.attempts,
        outcome=outcome,
        error=error,
        answer=answer,
        retry_seconds=retry_seconds,
    )


def backoff(task: Task, engine: Engine, asked_seconds: float = 0) -> float | None:
    """The wait before a retry, or None if the attempts are used up."""
    if task.attempts >= engine.attempts:
        return None
    return min(max(engine.backoff_after(task.attempts), asked_seconds), engine.deadline_seconds)


def as_json(body: bytes) -> str:
    """A reply as it is kept: its own text if that is JSON, and else a JSON string of it."""
    text = body.decode(errors="replace")
    try:
        json.loads(text, parse_int=len, parse_float=len, parse_constant=_not_json)
    except ValueError, RecursionError:
        return json.dumps(text)
    return text


def _not_json(constant: str) -> NoReturn:
    raise ValueError(constant)


class Attempt:
    def __init__(self, task: Task, engine: Engine, call: Call, deadline: float) -> None:
        self.task, self.engine, self.call = task, engine, call
        self._deadline = deadline  # on the monotonic clock

    async def send(self, client: Client) -> None:
        exchange, timeout = self.call.exchange, self.engine.timeout_seconds
        try:
            if (seconds := min(timeout, self._deadline - time.monotonic())) <= 0:
                raise TimeoutError
            async with asyncio.timeout(seconds):
                await self.call.send(client)
        except TimeoutError:
            exchange.timed_out = True
            exchange.failure = f"The provider did not answer within the engine's {timeout:g} s."

    def ending(self) -> EndAttempt:
        outcome = self.call.outcome()
        error, answer, again = self._judge(outcome)
        asked = self.call.exchange.headers.get("retry-after", "")[:9]
        wait = backoff(self.task, self.engine, int(asked) if asked.isdecimal() else 0) if again else None
        # How the last request that left ended tells more than that the next could not leave.
        says_less = outcome.status is Status.NEVER_DISPATCHED and self.task.error in ANSWERS
        op = ending(self.task, outcome, error, None if says_less else answer, wait)
        op.duration_ms = self.call.duration_ms
        return op

    def withdrawal(self) -> EndAttempt:
        """For one that will not be sent, because its claim is in doubt. Even a last attempt is made up."""
        outcome = Outcome(
            status=Status.NEVER_DISPATCHED, detail="Its claim was not confirmed, so it was not sent."
        )
        answer = None if self.task.error in ANSWERS else Answer(message=outcome.detail)
        return ending(self.task, outcome, Reason.METER_UNAVAILABLE.value, answer, retry_seconds=0)

    def _judge(self, outcome: Outcome) -> tuple[str, Answer, bool]:
        """The error if there is one, the answer to keep, and whether another try could end otherwise."""
        call, exchange = self.call, self.call.exchange
        if outcome.status is not Status.SUCCEEDED and (failure := failure_of(call)):
            message = failure.message.removesuffix(" Try again.") or "Nothing was sent or charged."
            return failure.reason.value, Answer(message=message.strip()), True
        if outcome.status is Status.UNRESOLVED:
            message = "The provider's reply could not be read, so an estimate is charged."
            return Reason.NO_ANSWER.value, Answer(message=message), True
        if len(exchange.rest) > MAX_OUTPUT_BYTES:
            message = f"The reply is over {MAX_OUTPUT_BYTES // 2**20} MiB and was not kept. Use the gateway."
            return OUTPUT_TOO_LARGE, Answer(message=message), False
        output, status = as_json(exchange.rest), exchange.status or 0
        if outcome.status is Status.SUCCEEDED:
            return "", Answer(http_status=status, output=output), False

        about = f" ({clean(outcome.detail)})" if outcome.detail not in ("", "error") else ""
        answer = Answer(
            message=f"The provider answered {status} with an error{about}.",
            http_status=status,
            output=endings.redact(output, call.target),
        )
        free_fault_in_body = exchange.accepted and not (outcome.cost or outcome.work_began)
        again = free_fault_in_body or status in WORTH_RETRYING or status >= 500
        return PROVIDER_ERROR, answer, again and exchange.headers.get("x-should-retry") != "false"
