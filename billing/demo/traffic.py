"""A trickle of real calls through the gateway."""

import contextlib
import json
import random
import time
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from billing.demo.cast import TENANTS, secret_of

CALLS = [
    ("/p/demo-openai/v1/chat/completions", "gpt-4o-mini"),
    ("/p/demo-openai/v1/chat/completions", "gpt-4o"),
    ("/p/demo-anthropic/v1/messages", "claude-haiku-4-5"),
]


def run_traffic(gateway_url: str) -> None:
    """Call for as long as the process lives."""
    while True:
        path, model = random.choice(CALLS)
        prompt = "Summarise this sample ticket. " * random.randint(5, 200)
        body = {"model": model, "max_tokens": 500, "messages": [{"role": "user", "content": prompt}]}
        headers = {
            "Authorization": f"Bearer {secret_of(random.choice(list(TENANTS)))}",
            "Content-Type": "application/json",
            "x-tollbook-tags": "source=demo",
        }
        gateway = HTTPConnection(urlsplit(gateway_url).netloc, timeout=30)
        with contextlib.suppress(OSError, HTTPException), contextlib.closing(gateway):  # it may be restarting
            gateway.request("POST", path, json.dumps({**body, "stream": random.random() < 0.5}), headers)
            gateway.getresponse().read()
        time.sleep(random.uniform(0.5, 3))
