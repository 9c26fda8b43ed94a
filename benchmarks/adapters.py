"""CPU time and memory to plan a request and read its reply. Needs no database."""

import argparse
import json
import time
import timeit
import tracemalloc
from collections.abc import Callable
from typing import Any

from providers.adapters import ADAPTERS
from providers.adapters.base import Request
from providers.upstreams import Target

TARGET = Target(id=1, name="openai", provider="openai", base_url="http://host", credential="")
PATH = "/v1/chat/completions"
HEAD = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "gpt-4o-mini-2024-07-18"}
USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 500,
    "total_tokens": 1500,
    "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
    "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
}


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def asking(*contents: Any, **more: Any) -> bytes:
    messages = [{"role": "user", "content": content} for content in contents]
    return encode({"model": "gpt-4o-mini", "messages": messages, **more})


def answering(text: str) -> list[bytes]:
    return [
        encode(HEAD | {"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": USAGE})
    ]


def call(body: bytes, chunks: list[bytes], kind: str = "application/json") -> Callable[[], None]:
    found = ADAPTERS["openai"].match("POST", PATH)
    assert found
    request, headers = Request("POST", PATH, body=body), {"content-type": kind}

    def work() -> None:
        reader = found[0].plan(request, {}, TARGET).reader(200, headers)
        for chunk in chunks:
            reader.feed(chunk)
        reader.finish()
        assert reader.reading.usage

    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    repeats = 2 if parser.parse_args().quick else 15

    def report(name: str, work: Callable[[], None], calls: int, target: str) -> None:
        seconds = min(timeit.repeat(work, timer=time.process_time, number=calls, repeat=repeats)) / calls
        tracemalloc.start()
        work()
        mebibytes = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"{name}: {seconds * 1e6:,.1f} µs, {mebibytes:.1f} MiB (target: {target})")

    linear, short = "in proportion to its size", answering("Hello")
    report("a small chat call", call(asking("Hello"), short), 5_000, "about 10 µs")
    turns = [[{"type": "text", "text": 'print("some code")\n' * 45}]] * 200
    report("a 200 KB agent request", call(asking(*turns), short), 100, linear)
    for megabytes in (2, 20):
        blob = "A" * megabytes * 10**6
        image = [{"type": "image_url", "image_url": {"url": blob}}]
        report(f"a {megabytes} MB request", call(asking(image), short), 2, linear)
        report(f"a {megabytes} MB reply", call(asking("Hello"), answering(blob)), 2, linear)

    word = b"data: " + encode(HEAD | {"choices": [{"delta": {"content": " word"}}], "usage": None}) + b"\n\n"
    events = [
        *[word] * 2_000,
        b"data: " + encode({"choices": [], "usage": USAGE}) + b"\n\n",
        b"data: [DONE]\n\n",
    ]
    whole, streamed = b"".join(events), asking("Hello", stream=True)
    for name, chunks in {
        "in one chunk": [whole],
        "one at a time": events,
        "split every 100 bytes": [whole[at : at + 100] for at in range(0, len(whole), 100)],
    }.items():
        report(f"2,000 events {name}", call(streamed, chunks, "text/event-stream"), 10, linear)


if __name__ == "__main__":
    main()
