"""Batch files and results, however they are cut into chunks and whatever they hold."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from providers.adapters import ADAPTERS, batches, jobs
from providers.adapters.base import BadRequest, Request
from providers.adapters.jobs import Handle, State
from providers.adapters.openai import files
from tests.support.wire import target

USAGE = {"input_tokens": 9, "output_tokens": 2}
ENDED = {
    "openai": {"status": "completed", "output_file_id": "file-1"},
    "anthropic": {"processing_status": "ended"},
}
BILLED = {
    "openai": {"custom_id": "a", "response": {"status_code": 200, "body": {"model": "m", "usage": USAGE}}},
    "anthropic": {
        "custom_id": "a",
        "result": {"type": "succeeded", "message": {"model": "m", "usage": USAGE}},
    },
}
LINE = b'{"custom_id": "a", "url": "/v1/embeddings", "body": {"model": "m", "input": "text"}}\n'

rubbish = st.binary(max_size=30) | st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.dictionaries(st.sampled_from(["response", "result", "body", "message", "usage"]), inner),
    max_leaves=5,
).map(lambda value: json.dumps(value).encode())


def results_of(provider, content, step):
    handle = Handle(kind="batch", id="b", facts={"endpoint": "/v1/responses"})
    poll = jobs.poll(ADAPTERS[provider], handle).observe(handle, 200, {})
    poll.feed(json.dumps(ENDED[provider]).encode())
    poll.finish()
    observer = poll.observation.then.observe(handle, 200, {})
    for start in range(0, len(content), step):
        observer.feed(content[start : start + step])
    observer.finish()
    assert observer.observation.state is State.SUCCEEDED
    return observer.observation.results


def upload(*parts):
    body = b"".join(
        b'--edge\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n' % part for part in parts
    )
    request = Request("POST", "/v1/files", headers={"content-type": "multipart/form-data; boundary=edge"})
    form = files.UploadedForm(request, target("openai"), io.BytesIO(body + b"--edge--\r\n"))
    list(form.scan())
    return form


@pytest.mark.parametrize("provider", ENDED)
@given(between=rubbish, step=st.integers(1, 200))
def test_rubbish_between_results_hides_none_of_them(provider, between, step):
    good = json.dumps(BILLED[provider]).encode()

    results = results_of(provider, b"\r\n".join([good, between, good]), step)

    assert [r.reading.usage[0].input_tokens for r in results if r.reading and r.reading.usage] == [9, 9]


def test_a_result_too_long_to_hold_is_unreadable_and_the_next_is_read(monkeypatch):
    monkeypatch.setattr(batches, "MAX_LINE_BYTES", 500)
    long = json.dumps(BILLED["openai"] | {"padding": "a" * 5000})

    results = results_of("openai", f"{long}\n{json.dumps(BILLED['openai'])}".encode(), 100)

    assert [bool(result.reading.usage) for result in results] == [False, True]


def test_a_response_that_failed_inside_a_200_line_is_free():
    failed = {"status": "failed", "error": {"code": "server_error"}, "output": []}
    line = {"custom_id": "a", "response": {"status_code": 200, "body": failed}}

    assert results_of("openai", json.dumps(line).encode(), 100) == [jobs.Result("a", None)]


@pytest.mark.parametrize("chunk_bytes", [1, 7, 2**16])
def test_an_upload_is_read_whichever_part_comes_first(monkeypatch, chunk_bytes):
    monkeypatch.setattr(files, "CHUNK_BYTES", chunk_bytes)

    form = upload((b"file", LINE * 3), (b"purpose", b"batch"))

    assert (form.is_batch, [line.number for line in form.lines()]) == (True, [1, 2, 3])


@pytest.mark.parametrize(
    "extra",
    [
        (b"file", LINE),
        (b"purpose", b"user_data"),
        (b"note", b'x\n--edge\nContent-Disposition: form-data; name="file"\n\n' + LINE),
    ],
)
def test_an_upload_that_the_provider_could_read_otherwise_is_refused(extra):
    with pytest.raises(BadRequest):
        upload((b"purpose", b"batch"), (b"file", LINE), extra)
