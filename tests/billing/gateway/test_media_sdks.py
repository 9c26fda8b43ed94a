"""Each provider of media through its official SDK, from the upload to the ledger."""

import asyncio
import io
import ssl
import threading
from contextlib import suppress
from decimal import Decimal

import pytest
import trustme

from providers.prices import set_override
from tests.support.books import account_of, problems, rows_of
from tests.support.gateway import free_port, wait_for

pytestmark = pytest.mark.usefixtures("media_credits")


def assert_settled_as_billed(tenant, simulator, key, jobs=1):
    rows = rows_of(tenant)
    assert [row.kind for row in rows] == ["submit", "settlement"] * jobs
    settled = [(row.job_id, row.cost_usd, row.credits) for row in rows[1::2]]
    assert settled == [(billed.id, billed.usd, billed.usd * 100) for billed in simulator.bill]
    assert account_of(tenant).held == 0
    assert problems(tenant) == []
    assert not any(key in str(r.headers) for r in simulator.received if not r.path.startswith("/media/"))


def test_replicate_runs_a_model_on_an_upload_and_streams_another(server, upstream, tenant, key):
    import replicate

    simulator = upstream("replicate")
    client = replicate.Client(api_token=key, base_url=f"{server.url}/p/replicate")
    client.poll_interval = 0.01

    version = "a" * 64  # the SDK sends the hash alone, so that is what the operator prices
    set_override(provider="replicate", model=version, prices={"compute_cost_per_second": "0.001"})
    images = client.run(f"acme/painter:{version}", {"image": io.BytesIO(b"png"), "num_outputs": 2})
    assert len(images) == 2
    simulator.polls_until_end = 0
    client.run("black-forest-labs/flux-schnell", {"prompt": "It ends within the submit's wait."})
    assert "".join(map(str, client.stream("meta/llama-2-13b", input={"prompt": "Hi"}))) == "One toll each."
    client.predictions.get(client.predictions.list().results[-1].id)

    assert_settled_as_billed(tenant, simulator, key, jobs=3)
    with pytest.raises(replicate.exceptions.ReplicateError, match="acme/unpriced"):
        client.run("acme/unpriced", {})


@pytest.fixture
def https_front(server, settings, monkeypatch, tmp_path):
    """The gateway behind TLS on loopback, with a certificate that only this test trusts."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    port, listening, stop = free_port(), threading.Event(), threading.Event()

    async def pipe(reader, writer):
        try:
            while data := await reader.read(2**16):
                writer.write(data)
        finally:
            writer.close()

    async def connect(reader, writer):
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", server.port)
        with suppress(asyncio.CancelledError):  # the SDK never closes its connection
            await asyncio.gather(pipe(reader, back_writer), pipe(back_reader, writer), return_exceptions=True)

    async def serve():
        front = await asyncio.start_server(connect, "127.0.0.1", port, ssl=context)
        listening.set()
        await asyncio.to_thread(stop.wait)
        front.close()

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    wait_for(listening.is_set)
    settings.PUBLIC_URL = f"https://127.0.0.1:{port}"
    yield settings.PUBLIC_URL
    stop.set()
    thread.join()


def test_fal_follows_its_urls_through_us(https_front, upstream, tenant, key, monkeypatch):
    import fal_client

    simulator = upstream("fal_ai")
    # What FAL_QUEUE_RUN_HOST sets, when the SDK is imported.
    monkeypatch.setattr(fal_client.client, "QUEUE_URL_FORMAT", f"{https_front}/p/fal_ai/")
    client = fal_client.SyncClient(key=key)

    result = client.subscribe("fal-ai/flux/dev", {"prompt": "a bridge", "num_images": 2})
    client.submit("bria/bria_video_eraser/erase/keypoints", {}).get(interval=0.01)

    assert len(result["images"]) == 2
    assert_settled_as_billed(tenant, simulator, key, jobs=2)
    canceled = client.submit("fal-ai/flux/dev", {"prompt": "a bridge"})
    canceled.cancel()
    with pytest.raises(fal_client.client.FalClientHTTPError):
        canceled.get(interval=0.01)
    assert (rows_of(tenant)[-1].status, rows_of(tenant)[-1].basis) == ("canceled", "floor")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the SDK's own
def test_black_forest_labs_follows_its_polling_url_through_us(server, upstream, tenant, key):
    from blackforest import BFLClient
    from blackforest.types.general.client_config import ClientConfig

    simulator = upstream("black_forest_labs")
    simulator.polls_until_end = 0
    client = BFLClient(api_key=key, base_url=f"{server.url}/p/black_forest_labs/v1")

    reply = client.generate("flux-pro-1.1", {"prompt": "a bridge"}, ClientConfig(sync=True))

    assert reply.result.sample.startswith(simulator.url)
    assert_settled_as_billed(tenant, simulator, key)


def test_runway_makes_a_video_from_an_upload(server, upstream, tenant, key):
    from runwayml import RunwayML

    simulator = upstream("runwayml")
    simulator.polls_until_end = 0
    client = RunwayML(api_key=key, base_url=f"{server.url}/p/runwayml")

    upload = client.uploads.create_ephemeral(file=("bridge.png", b"png"))
    task = client.image_to_video.create(model="gen4_turbo", prompt_image=upload.uri, ratio="1280:720")
    assert client.tasks.retrieve(task.id).status == "SUCCEEDED"
    client.tasks.delete(task.id)

    assert_settled_as_billed(tenant, simulator, key)
    assert rows_of(tenant)[1].cost_usd == Decimal("0.60")  # for the 12 seconds that were made


def test_assemblyai_transcribes_an_upload(server, upstream, tenant, key):
    import assemblyai

    simulator = upstream("assemblyai")
    settings = assemblyai.Settings(api_key=key, base_url=f"{server.url}/p/assemblyai", polling_interval=0.11)
    transcriber = assemblyai.Transcriber(client=assemblyai.Client(settings=settings))

    config = assemblyai.TranscriptionConfig(speech_models=["universal-2"], multichannel=True)
    transcript = transcriber.transcribe(io.BytesIO(b"sound"), config)

    assert transcript.text == "One toll each."
    assert "One toll each." in transcript.export_subtitles_srt()
    assert [item.id for item in transcriber.list_transcripts().transcripts] == [transcript.id]
    assert_settled_as_billed(tenant, simulator, key)


def test_soniox_transcribes_an_upload_and_deletes_only_its_own(server, upstream, tenant, key):
    from soniox import SonioxClient

    simulator = upstream("soniox")
    theirs = simulator.keep_file(filename="theirs.mp3", size=1)
    client = SonioxClient(api_key=key, api_base_url=f"{server.url}/p/soniox/v1")

    transcription = client.stt.transcribe(file=io.BytesIO(b"sound"), filename="a.mp3")
    client.stt.wait(transcription.id, interval_sec=0.01)
    assert client.stt.get_transcript(transcription.id).text == "One toll each."
    client.stt.delete_all()
    client.files.delete_all()

    assert (simulator.jobs, list(simulator.files)) == ({}, [theirs["id"]])
    assert_settled_as_billed(tenant, simulator, key)
    assert rows_of(tenant)[1].estimated


def test_dataforseo_bills_a_post_once_however_often_its_tasks_are_read(server, upstream, tenant, key):
    from dataforseo_client import ApiClient, Configuration
    from dataforseo_client.api.serp_api import SerpApi

    simulator = upstream("dataforseo")
    serp = SerpApi(
        ApiClient(Configuration(host=f"{server.url}/p/dataforseo", username="tollbook", password=key))
    )

    posted = serp.google_organic_task_post([{"keyword": "toll"}, {"keyword": "bridge"}])
    for task in posted.tasks * 2:
        assert serp.google_organic_task_get_advanced(task.id).tasks[0].status_code == 20000

    [row] = rows_of(tenant)
    assert (row.kind, row.model, row.credits) == ("call", "serp/google/organic", Decimal("0.12"))
    assert row.cost_usd == sum(billed.usd for billed in simulator.bill)
