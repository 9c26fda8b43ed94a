"""nginx as the provider: fixed replies, at a small fraction of any gateway's cost."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import answers, free_port, running, wait_until

USAGE = {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}
ABOUT = {"id": "chatcmpl-1", "created": 1798900000, "model": "gpt-4o-mini"}
SLOW_STREAM_SECONDS = 20

CONFIG = """
daemon off; worker_processes 1; worker_rlimit_nofile 16384; pid nginx.pid; error_log stderr;
events { worker_connections 8192; }
http {
    access_log off; keepalive_requests 100000000; open_file_cache max=16; root .;
    client_max_body_size 64m; client_body_buffer_size 32m;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    types { application/json json; text/event-stream sse; }
    server {
        listen 127.0.0.1:%(port)d backlog=8192;
        location = / { return 200; }
        location /plain/ { default_type application/json; return 200 '%(plain)s'; }
        location /stream/ { error_page 405 =200 /stream.sse; return 405; }
        location /slow/ { error_page 405 =200 /slow.sse; return 405; }
        location = /slow.sse { limit_rate %(slow_rate)d; }
        # A mirror makes nginx read a large request to its end before it answers.
        location /agent/ { mirror /; error_page 405 =200 /agent.sse; try_files /agent.sse =404; }
        location /large/ { mirror /; error_page 405 =200 /large.json; try_files /large.json =404; }
    }
}
"""


def completion(text: str) -> str:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return json.dumps({**ABOUT, "object": "chat.completion", "choices": [choice], "usage": USAGE})


def stream(events: int) -> str:
    about = {**ABOUT, "object": "chat.completion.chunk"}
    choice = {"index": 0, "delta": {"content": "word "}, "finish_reason": None}
    chunks = [{**about, "choices": [choice], "usage": None}] * events + [
        {**about, "choices": [], "usage": USAGE}
    ]
    return (
        "".join(f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n" for chunk in chunks)
        + "data: [DONE]\n\n"
    )


@contextmanager
def nginx(folder: Path) -> Iterator[str]:
    """Serves /plain, /stream, /slow, /agent and /large, each followed by any path."""
    files = {"stream.sse": stream(50), "slow.sse": stream(50), "agent.sse": stream(2000)}
    for name, text in {**files, "large.json": completion("word " * 4_000_000)}.items():
        (folder / name).write_text(text)
    port, slow_rate = free_port(), len(stream(50)) // SLOW_STREAM_SECONDS
    (folder / "nginx.conf").write_text(
        CONFIG % {"port": port, "plain": completion("Hello."), "slow_rate": slow_rate}
    )
    binary, url = shutil.which("nginx") or "/usr/sbin/nginx", f"http://127.0.0.1:{port}"
    with running([binary, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder / "nginx.log"):
        wait_until(lambda: answers(url), "nginx")
        yield url
