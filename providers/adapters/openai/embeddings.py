"""Embeddings, and moderations, which are free."""

from functools import partial
from typing import Any

from msgspec import Raw, Struct, json

from providers.adapters.base import Plan, Request
from providers.adapters.bodies import Name, read_object
from providers.adapters.counts import ABSENT
from providers.adapters.openai.requests import model_of
from providers.adapters.openai.usage import Dialect, read_usage
from providers.adapters.prompts import tokens_for
from providers.adapters.replies import RelayReader, Replies, decode, decoder_for, error_name, identify
from providers.usage import Demand, Reading


class EmbeddingsRequest(Struct, gc=False):
    model: Name | None = None
    input: Raw = ABSENT


class Embeddings(Struct, gc=False):
    id: Any = None
    model: Any = None
    usage: Raw = ABSENT
    error: Any = None


_REQUEST = json.Decoder(EmbeddingsRequest)
_EMBEDDINGS = decoder_for(Embeddings)


def plan_embeddings(dialect: Dialect, request: Request, deployment: str = "") -> Plan:
    asked, _ = read_object(request.body, _REQUEST)
    listed = memoryview(asked.input)[:1] == b"["
    demand = Demand(
        model=model_of(deployment, asked.model),
        input_tokens=tokens_for(len(asked.input)),
        inputs=request.body.count(b",") + 1 if listed else 1,  # an upper bound, which is all that a cap needs
        output_limit=0,
    )
    return Plan(body=request.body, reader=Replies(partial(read_embeddings, dialect)), demands=[demand])


def read_embeddings(dialect: Dialect, body: bytes, reading: Reading) -> None:
    if reply := decode(body, _EMBEDDINGS):
        identify(reading, reply.id, reply.model)
        reading.complete = True
        reading.error = error_name(reply.error) if reply.error else ""
        read_usage(dialect, reply.usage, reading, writes=False)


def plan_moderation(dialect: Dialect, request: Request, deployment: str = "") -> Plan:
    read_object(request.body, _REQUEST)
    return Plan(body=request.body, reader=RelayReader)
