"""Provider behaviour for one request, to put on a simulator's script."""

import asyncio
import json
import threading

from aiohttp import web

USAGE = {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}
COMPLETION = {"id": "c1", "model": "gpt-4o-mini", "choices": [{"message": {"content": "Hi"}}], "usage": USAGE}


def event(**fields):
    return f"data: {json.dumps({'id': 'c1', 'model': 'gpt-4o-mini', **fields})}\n\n".encode()


def content(text="word"):
    return event(choices=[{"index": 0, "delta": {"content": text}}])


ENDING = event(choices=[], usage=USAGE) + b"data: [DONE]\n\n"
RESET = object()


class Gate:
    """A point at which the provider waits for the test."""

    def __init__(self):
        self.reached, self._opened = threading.Event(), threading.Event()

    def open(self):
        self._opened.set()

    async def wait(self):
        self.reached.set()
        while not self._opened.is_set():
            await asyncio.sleep(0.005)


def completing(gate):
    async def handler(request):
        await gate.wait()
        return web.json_response(COMPLETION)

    return handler


def streaming(*steps, content_type="text/event-stream"):
    """Each step is bytes to send, a Gate, or RESET."""

    async def handler(request):
        reply = web.StreamResponse(headers={"content-type": content_type})
        for step in steps:
            if step is RESET:
                request.transport.close()
            elif isinstance(step, Gate):
                await step.wait()
            else:
                await reply.prepare(request)
                await reply.write(step)
        return reply

    return handler
