"""The poller's rate, its idle tick, and the memory that a large batch takes: python -m benchmarks.jobs"""

import argparse
import asyncio
import json
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import openai
import psutil
from aiohttp import web

from benchmarks import harness

MODEL = "gpt-4o-mini"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 500}
LINE_BYTES = 4000


def serve_provider(port: int) -> None:
    """Its background responses never end, and its batches have ended by their first poll."""
    lines = 0

    def answering(**reply: Any) -> Any:
        async def answer(request: web.Request) -> web.Response:
            return web.Response(body=body, content_type="application/json")

        body = json.dumps(reply).encode()
        return answer

    async def upload(request: web.Request) -> web.Response:
        nonlocal lines
        lines = sum([chunk.count(b"}\n") async for chunk in request.content.iter_any()])
        return web.json_response({"id": f"file-{lines}"})

    async def submit(request: web.Request) -> web.Response:
        return web.json_response({"id": f"batch_{lines}", "status": "validating"})

    async def results(request: web.Request) -> web.StreamResponse:
        await (reply := web.StreamResponse()).prepare(request)
        body = {
            "model": MODEL,
            "choices": [{"message": {"content": "a" * (LINE_BYTES - 200)}}],
            "usage": USAGE,
        }
        response = json.dumps({"status_code": 200, "body": body})
        for number in range(lines):
            await reply.write(f'{{"custom_id": "{number}", "response": {response}}}\n'.encode())
            if not number % 10:
                await asyncio.sleep(0)
        return reply

    app = web.Application()
    app.router.add_get("/v1/responses/{id}", answering(id="resp_1", status="in_progress", model=MODEL))
    app.router.add_get("/v1/batches/{id}", answering(status="completed", output_file_id="file-out"))
    app.router.add_post("/v1/chat/completions", answering(model=MODEL, choices=[], usage=USAGE))
    app.router.add_post("/v1/responses", answering(id="resp_1", status="queued", model=MODEL))
    app.router.add_post("/v1/files", upload)
    app.router.add_post("/v1/batches", submit)
    app.router.add_get("/v1/files/{id}/content", results)
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, print=None)


def plant_jobs(count: int, tenants: int, due_at: datetime) -> None:
    """Copies of the one real job, in place of any earlier copies. Polling reads nothing of a tenant but its id."""
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM billing_job WHERE req_id LIKE 'copy%'")
        cursor.execute("VACUUM billing_job")
        cursor.execute(
            """
            INSERT INTO billing_job SELECT (jsonb_populate_record(job, jsonb_build_object(
                'req_id', 'copy_' || n, 'job_id', 'resp_' || n, 'tenant_id', 1000 + n %% %s, 'due_at', %s::timestamptz,
                'lease_token', ''
            ))).* FROM billing_job job, generate_series(1, %s) n WHERE job.endpoint = 'responses'
            """,
            [tenants, due_at, count],
        )


def poll_rate(site: harness.Installation, jobs: int, seconds: float) -> None:
    from billing import leases
    from billing.models import JobPoll

    plant_jobs(jobs, 100, leases.now())
    harness.wait_until(JobPoll.objects.filter(job_id__gt="copy", job_id__lt="d").exists, "the first poll")
    before, cpu_before, began = JobPoll.objects.count(), cpu_seconds(site), time.monotonic()
    time.sleep(seconds)
    polls, cpu, elapsed = (
        JobPoll.objects.count() - before,
        cpu_seconds(site) - cpu_before,
        time.monotonic() - began,
    )
    figure = f"{polls / elapsed:,.0f} polls/s, {cpu / polls * 1000:.2f} ms of CPU each"
    harness.report(f"Polling {jobs:,} due jobs, 4 at once", figure, "1,000/s", polls / elapsed >= 1000)


def idle_tick() -> None:
    from billing import leases
    from billing.jobs import control, poller
    from billing.models import Job, UpstreamPolling

    def median_ms(tenants: int) -> float:
        plant_jobs(tenants, tenants, later := leases.now() + timedelta(days=1))
        Job.objects.exclude(due_at=None).update(due_at=later)
        harness.wait_until(UpstreamPolling.objects.filter(leased_until=None).exists, "the poller to rest")
        times = []
        for _ in range(300):
            began = time.perf_counter()
            poller.tick(control.Run())
            times.append(time.perf_counter() - began)
        return statistics.median(times) * 1000

    one, many = median_ms(1), median_ms(1000)
    figure = f"{one:.2f} ms with 1 tenant, {many:.2f} ms with 1,000"
    harness.report("An idle tick, each tenant with a pending job", figure, "the same", many < one * 1.5)


def large_batch(site: harness.Installation, sdk: openai.OpenAI, megabytes: int) -> None:
    from billing.ledger import store
    from billing.models import Job

    def settle(lines: int) -> None:
        with write_batch(site.folder / "batch.jsonl", lines).open("rb") as file:
            file_id = sdk.files.create(file=file, purpose="batch").id
        batch = sdk.batches.create(
            input_file_id=file_id, endpoint="/v1/chat/completions", completion_window="24h"
        )
        ended = Job.objects.filter(job_id=batch.id, state="succeeded")
        harness.wait_until(ended.exists, "the batch to settle")
        job = ended.get()
        if store.record(job.tenant_id, job.req_id)[-1].input_tokens != lines * USAGE["prompt_tokens"]:
            raise SystemExit("The batch was not billed in full.")

    def chat() -> None:
        sdk.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": "Hello"}])

    settle(10)  # so that what is loaded once is not counted
    chat()
    base = {process: process.memory_info().rss for process in our_processes(site)}
    extra_mib, calls_ms, began = 0.0, [], time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        settling = pool.submit(settle, megabytes * 10**6 // LINE_BYTES)
        while not settling.done():
            extra_mib = max(extra_mib, sum(p.memory_info().rss - rss for p, rss in base.items()) / 2**20)
            called = time.monotonic()
            chat()
            calls_ms.append((time.monotonic() - called) * 1000)
            time.sleep(0.02)
        settling.result()
    work = f"A {megabytes} MB batch, uploaded and settled"
    figure = f"{extra_mib:.0f} MiB more over all processes, in {time.monotonic() - began:.0f} s"
    harness.report(work, figure, "under 50 MiB", extra_mib < 50)
    figure = f"median {statistics.median(calls_ms):.0f} ms, slowest {max(calls_ms):.0f} ms"
    harness.report("Calls to the same process meanwhile", figure, "none over 500 ms", max(calls_ms) < 500)


def write_batch(path: Path, lines: int) -> Path:
    with path.open("w") as file:
        for number in range(lines):
            messages = [{"role": "user", "content": "a" * (LINE_BYTES - 200 - number % 50)}]
            body = {"model": MODEL, "messages": messages, "max_tokens": 500}
            line = {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions", "body": body}
            print(json.dumps(line), file=file)
    return path


def our_processes(site: harness.Installation) -> Iterator[psutil.Process]:
    children = psutil.Process(site.process.pid).children(recursive=True)
    return (child for child in children if child.name() != "postgres")


def cpu_seconds(site: harness.Installation) -> float:
    """Of Tollbook's own processes, without PostgreSQL's."""
    return sum(sum(process.cpu_times()[:2]) for process in our_processes(site))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run of a few seconds")
    parser.add_argument("--provider", type=int, metavar="PORT", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.provider:
        serve_provider(options.provider)
        return

    port = harness.free_port()
    provider = [sys.executable, "-m", "benchmarks.jobs", "--provider", port]
    with (
        harness.scratch() as folder,
        harness.running(provider, folder / "provider.log"),
        harness.up(folder, workers=1) as site,
    ):
        from providers.models import Upstream

        url = f"http://127.0.0.1:{port}"
        harness.wait_until(lambda: harness.answers(f"{url}/v1/responses/1"), "the provider")
        poll = {"initial_seconds": 2}
        Upstream.objects.create(name="openai", provider="openai", base_url=url, credential="none", poll=poll)
        sdk = openai.OpenAI(base_url=f"{site.url}/p/openai/v1", api_key=harness.funded_keys("jobs", 1)[0])

        large_batch(site, sdk, 10 if options.quick else 200)
        sdk.responses.create(model=MODEL, input="Hello", background=True)
        poll_rate(site, *((5000, 2) if options.quick else (50_000, 10)))
        idle_tick()
        site.verify()


if __name__ == "__main__":
    main()
