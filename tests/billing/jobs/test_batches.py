import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anthropic
import openai
import pytest
from aiohttp import web
from django.db import connection

from billing.jobs import control, poller
from billing.models import Job
from providers.adapters.openai import files
from providers.models import Upstream
from tests.billing.jobs.conftest import MODEL, ONE_LINE, Customer, jsonl, line
from tests.support.gateway import wait_for
from tests.support.recordings import RECORDINGS

HAIKU, SONNET = "claude-haiku-4-5", "claude-sonnet-4-5"


@pytest.fixture
def claude(upstream):
    return upstream("anthropic")


def billed(provider):
    return sum(entry.usd for entry in provider.bill)


def with_file(file_id):
    return [{"role": "user", "content": [{"type": "file", "file": {"file_id": file_id}}]}]


def test_a_batch_holds_the_sum_of_its_lines_and_settles_at_the_batch_rate(provider, acme, outsider, clock):
    provider.failed_lines = {"c"}
    content = jsonl(line("a"), line("b"), line("c"))
    batch = acme.batch(content)
    outsider.batch(jsonl(line("a")))
    assert acme.held == 3 * outsider.held
    assert provider.files[batch.input_file_id][1] == content
    clock.drain()

    row = acme.settlement()
    assert (row.status, row.job_id, row.model, row.cost_usd) == ("succeeded", batch.id, MODEL, 2 * ONE_LINE)
    assert (row.input_tokens, row.output_tokens, row.extra["unreadable_lines"]) == (2000, 1000, 0)
    assert acme.job.manifest == ""
    ended = acme.openai.batches.retrieve(batch.id)
    assert len(acme.openai.files.content(ended.output_file_id).text.splitlines()) == 2
    assert "batch_failed" in acme.openai.files.content(ended.error_file_id).text


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("/v1/responses", {"input": "Hi"}),
        ("/v1/embeddings", {"model": "text-embedding-3-small", "input": "Hi"}),
    ],
)
def test_other_endpoints_settle_at_what_the_provider_bills(provider, acme, clock, url, body):
    acme.batch(jsonl(line("a", url, **body), line("b", url, **body)), url)
    clock.drain()

    assert acme.settlement().cost_usd == billed(provider) > 0


def test_fetching_a_batch_again_and_again_charges_once_and_needs_no_poller(provider, acme):
    batch = acme.batch()
    assert acme.openai.batches.retrieve(batch.id).status == "in_progress"

    with ThreadPoolExecutor(4) as pool:
        ended, *_ = pool.map(acme.openai.batches.retrieve, [batch.id] * 4)

    assert acme.openai.files.retrieve(ended.output_file_id).purpose == "batch_output"
    wait_for(lambda: not acme.job.pending)
    assert acme.settlement().cost_usd == 3 * ONE_LINE


@pytest.mark.parametrize(("ending", "status"), [("expired", "expired"), ("cancelled", "canceled")])
@pytest.mark.parametrize("finished", [0, 2])
def test_only_the_finished_lines_of_a_batch_cut_short_are_billed(
    provider, acme, clock, ending, status, finished
):
    provider.ending, provider.finished_lines = ending, finished
    acme.batch()
    clock.drain()

    assert (acme.settlement().status, acme.settlement().credits) == (status, finished * ONE_LINE * 100)


@pytest.mark.parametrize(("ending", "cost_usd"), [("failed", None), ("completed", 0)])
def test_a_batch_in_which_nothing_ran_is_free(provider, acme, clock, ending, cost_usd):
    provider.ending, provider.failed_lines = ending, {"a", "b", "c"}
    acme.batch()
    clock.drain()

    assert (acme.settlement().credits, acme.settlement().cost_usd) == (0, cost_usd)


def test_an_unreadable_line_is_counted_left_out_of_the_cost_and_charged_its_own_estimate(
    provider, acme, outsider, clock
):
    provider.garbled_lines, provider.failed_lines = {"big"}, {"failed"}
    acme.batch(jsonl(line("a"), line("big", max_tokens=3000), line("failed", max_tokens=9), line("b")))
    outsider.batch(jsonl(line("big", max_tokens=3000)))
    clock.drain()

    row, alone = acme.settlement(), outsider.settlement()
    assert (row.cost_usd, row.input_tokens, row.extra["unreadable_lines"]) == (2 * ONE_LINE, 2000, 1)
    assert row.credits == 2 * ONE_LINE * 100 + alone.estimate
    assert "1 unreadable" in row.detail
    assert (alone.cost_usd, alone.basis, alone.credits) == (None, "floor", alone.estimate)


def test_results_that_break_off_are_read_again_and_not_half_billed(provider, acme, clock):
    provider.polls_until_end = 0
    batch = acme.batch()

    async def half(request):
        content = provider.files[provider.jobs[batch.id].shown["output_file_id"]][1]
        await (reply := web.StreamResponse(headers={"content-length": str(len(content))})).prepare(request)
        await reply.write(content[: len(content) // 2])
        request.transport.close()
        return reply

    provider.script.extend([lambda request: provider.poll(request, {}), half])
    clock.drain()

    assert (acme.settlement().cost_usd, acme.settlement().attempts) == (3 * ONE_LINE, 2)


def test_results_that_have_expired_are_priced_from_the_batchs_totals(provider, acme, clock):
    del provider.files[provider.jobs[acme.batch().id].finish("completed")["output_file_id"]]
    clock.drain()

    assert (acme.settlement().cost_usd, acme.settlement().input_tokens) == (3 * ONE_LINE, 3000)


def test_deleting_its_files_dodges_no_charge(provider, acme):
    batch = acme.batch()
    acme.openai.files.delete(batch.input_file_id)
    provider.jobs[batch.id].finish("completed")
    provider.script.append(lambda request: provider.poll(request, {}))
    provider.reply_next("Try later", 503)  # so the tenant has the output's id before we have its lines
    output = acme.openai.batches.retrieve(batch.id).output_file_id
    assert acme.job.pending

    acme.openai.files.delete(output)

    assert (acme.settlement().cost_usd, provider.files) == (3 * ONE_LINE, {})


def test_a_file_that_a_list_shows_first_is_the_tenants_and_is_guarded(provider, acme):
    provider.jobs[acme.batch().id].finish("completed")
    (listed,) = acme.openai.batches.list()

    assert acme.openai.files.content(listed.output_file_id).text.count("\n") == 3
    acme.openai.files.delete(listed.output_file_id)
    assert acme.settlement().cost_usd == 3 * ONE_LINE


def test_a_long_download_keeps_no_poll_waiting(provider, acme, outsider):
    Upstream.objects.update(poll={"initial_seconds": 0.01, "max_seconds": 0.01, "max_concurrent": 1})
    provider.polls_until_end, released = 0, threading.Event()
    acme.batch()

    async def slowly(request):
        await asyncio.to_thread(released.wait, 30)
        return await provider.file(request, {})

    provider.script.extend([lambda request: provider.poll(request, {}), slowly])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (poller.tick(control.Run()), connection.close()))
        try:
            wait_for(lambda: not provider.script)
            outsider.background()
            wait_for(lambda: not outsider.job.pending)
            assert acme.job.pending
        finally:
            released.set()
    assert acme.settlement().cost_usd == 3 * ONE_LINE


def test_a_tenant_cannot_list_read_cancel_delete_or_reuse_anothers_files_and_batches(
    provider, acme, outsider
):
    batch = acme.batch()
    provider.jobs[batch.id].finish("completed")
    output = acme.openai.batches.retrieve(batch.id).output_file_id
    sdk, sent = outsider.openai, len(provider.received)

    def submit(id):
        return sdk.batches.create(input_file_id=id, endpoint="/v1/chat/completions", completion_window="24h")

    on_files = [
        sdk.files.retrieve,
        sdk.files.content,
        sdk.files.delete,
        submit,
        lambda id: sdk.files.list(after=id),
    ]
    attempts = [(attempt, id) for attempt in on_files for id in (batch.input_file_id, output)]
    for attempt, id in [*attempts, (sdk.batches.retrieve, batch.id), (sdk.batches.cancel, batch.id)]:
        with pytest.raises(openai.NotFoundError):
            attempt(id)
    assert len(provider.received) == sent
    for listed in (sdk.files.with_raw_response.list(), sdk.batches.with_raw_response.list()):
        assert "file-" not in listed.text and "batch_" not in listed.text
    assert {file.id for file in acme.openai.files.list()} == {batch.input_file_id, output}


def test_a_list_pages_past_other_tenants_to_all_of_its_own(provider, acme):
    mine = []
    for others in (0, 150, 0, 0, 7):
        mine.append(acme.upload(b"notes", "user_data").id)
        for _ in range(others):
            provider.keep(b"", "user_data")

    pages = list(acme.openai.files.list(limit=2).iter_pages())

    assert [file.id for page in pages for file in page.data] == mine[::-1]
    assert all(len(page.data) <= 2 and page.last_id == page.data[-1].id for page in pages)


def test_a_bad_line_is_refused_by_its_number_before_anything_is_sent(provider, server, acme, outsider):
    theirs = outsider.upload(b"secret", "user_data").id
    limited = Customer(server, {"models": ["gpt-4o-mini"]})
    twice = (
        b'{"custom_id": "x", "url": "/v1/chat/completions", "body": {"model": "gpt-4o-mini"}, "body": {}}\n'
    )
    cases = [
        (acme, jsonl(line("x", model="m9")), 400, "m9 has no price"),
        (acme, jsonl(line("x", messages=with_file(theirs))), 404, "no file"),
        (limited, jsonl(line("x", model="gpt-4o")), 403, "may not use the model"),
        (acme, jsonl(line("x", "/v1/videos")), 400, "cannot be metered"),
        (acme, b'{"custom_id": "x", \n', 400, "not valid JSON"),
        (acme, twice, 400, "twice"),
    ]
    for customer, bad, status, why in cases:
        with pytest.raises(openai.APIStatusError, match=f"Batch line 3: .*{why}") as refused:
            customer.upload(jsonl(line("a")) + b"\n" + bad + jsonl(line("b")))
        assert refused.value.status_code == status
    assert len(provider.received) == 1


def test_a_file_is_checked_again_at_its_submit(provider, server, acme):
    limited = Customer(server, credits=Decimal("0.001"))
    with pytest.raises(openai.APIStatusError, match="Add credits"):
        limited.batch()
    disguised = acme.upload(jsonl(line("a", model="m9")), "user_data")
    with pytest.raises(openai.BadRequestError, match="purpose=batch"):
        acme.openai.batches.create(
            input_file_id=disguised.id, endpoint="/v1/responses", completion_window="24h"
        )
    assert provider.jobs == {}


def test_a_file_as_people_save_it_holds_the_same_as_a_clean_one(provider, acme, outsider):
    clean = jsonl(line("a"), line("b"))
    acme.batch(clean)
    outsider.batch(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n\r\n").rstrip())
    assert acme.held == outsider.held
    for content, why in ((clean.decode().encode("utf-16"), "UTF-8"), (b"\n", "no request")):
        with pytest.raises(openai.BadRequestError, match=why):
            acme.upload(content)


def test_an_upload_may_exceed_the_usual_body_limit_but_not_the_line_limit(
    provider, acme, settings, monkeypatch
):
    settings.MAX_REQUEST_BYTES = 1000
    content = jsonl(*(line(str(n)) for n in range(2000)))
    assert acme.upload(content).bytes == len(content)

    monkeypatch.setattr(files, "MAX_LINES", 1999)
    with pytest.raises(openai.BadRequestError, match=r"line 2000: .*Split"):
        acme.upload(content)


def test_the_exempt_tenant_may_batch_an_unpriced_model_or_a_file_that_nobody_owns(provider, server, clock):
    unpriced, direct = (Customer(server, operator_exempt=True, credits=0) for _ in range(2))
    unpriced.batch(jsonl(line("a", model="m9")))
    file_id = provider.keep(jsonl(line("a")), "batch")["id"]
    direct.openai.batches.create(
        input_file_id=file_id, endpoint="/v1/chat/completions", completion_window="24h"
    )
    clock.drain()

    row = unpriced.settlement()
    assert (row.unpriced_reason, row.credits, row.input_tokens) == ("model_unknown", 0, 1000)
    assert direct.settlement().cost_usd == ONE_LINE


def test_a_message_batch_is_priced_line_by_line_and_its_results_come_through_us(claude, server, acme, clock):
    claude.failed_lines = {"2"}
    batch = acme.message_batch(HAIKU, SONNET, HAIKU)
    clock.drain()

    row, sdk = acme.settlement(), acme.anthropic.messages.batches
    assert row.cost_usd == billed(claude) == Decimal("0.007")
    assert {item.model or row.model for item in row.items} == {HAIKU, SONNET}
    assert sorted(one.result.type for one in sdk.results(batch.id)) == ["errored", "succeeded", "succeeded"]
    assert all(shown.results_url.startswith(server.url) for shown in (sdk.retrieve(batch.id), *sdk.list()))
    assert acme.key not in str(claude.received)


@pytest.mark.parametrize(("finished", "status"), [(0, "canceled"), (1, "succeeded")])
def test_a_canceled_message_batch_bills_its_finished_lines(claude, acme, finished, status):
    claude.finished_lines = finished
    acme.anthropic.messages.batches.cancel(acme.message_batch(HAIKU, HAIKU).id)

    wait_for(lambda: not acme.job.pending)
    assert (acme.settlement().status, acme.settlement().credits) == (status, finished * Decimal("0.175"))


def test_a_message_batch_is_its_tenants_and_is_deleted_only_once_it_is_charged(claude, acme, outsider):
    id, theirs = acme.message_batch(HAIKU).id, outsider.anthropic.messages.batches
    for attempt in (theirs.retrieve, theirs.results, theirs.cancel, theirs.delete):
        with pytest.raises(anthropic.NotFoundError):
            attempt(id)
    assert "msgbatch" not in theirs.with_raw_response.list().http_response.text
    with pytest.raises(anthropic.BadRequestError, match=r"Batch line 2: .*m9 has no price"):
        outsider.message_batch(HAIKU, "m9")

    with pytest.raises(anthropic.ConflictError):
        acme.anthropic.messages.batches.delete(id)
    acme.anthropic.messages.batches.delete(id)
    assert (acme.settlement().cost_usd, claude.jobs, Job.objects.count()) == (billed(claude), {}, 1)


@pytest.mark.skipif(not RECORDINGS, reason="needs TOLLBOOK_RECORDINGS")
def test_recorded_batches_settle_at_their_known_costs(provider, claude, server, acme, outsider, clock):
    results = RECORDINGS["openai-batch-results"], RECORDINGS["anthropic-batch-results"]
    acme.batch(jsonl(*(line(id, "/v1/responses", model="gpt-5-nano") for id in "01")), "/v1/responses")
    provider.reply_next(RECORDINGS["openai-batch-completed"]["body"])
    provider.reply_next(results[0]["body"])
    submitted = RECORDINGS["anthropic-batch-submitted"]
    for body in (submitted["body"], json.dumps({"processing_status": "ended"}), results[1]["body"]):
        claude.reply_next(body)
    server.post("/p/anthropic/v1/messages/batches", outsider.key, submitted["request"])
    clock.drain()

    for row, recording in zip((acme.settlement(), outsider.settlement()), results, strict=True):
        expected = recording["expected"]
        assert row.cost_usd == Decimal(expected["usd"])
        assert {name: getattr(row, name) for name in expected["usage"]} == expected["usage"]
