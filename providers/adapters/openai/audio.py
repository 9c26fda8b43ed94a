"""Speech, transcriptions and translations."""

import math
import re
import struct
from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from msgspec import Raw, Struct, json

from providers import units
from providers.adapters.base import BadRequest, Plan, Reader, Request
from providers.adapters.bodies import Form, Name, read_object
from providers.adapters.counts import ABSENT, amount, units_of
from providers.adapters.openai.chat import Voice
from providers.adapters.openai.requests import model_of
from providers.adapters.openai.usage import Dialect, read_usage
from providers.adapters.prompts import tokens_for
from providers.adapters.replies import RelayReader, Replies, amend, decode, decoder_for, error_name
from providers.adapters.streams import EventReader, Verdict, fall_back_on_seen, text_under
from providers.usage import Demand, Reading, Ref, Usage

# A recording's length is guessed from its size: 128 kbit/s is usual, and speech is still clear at 8.
USUAL_BYTES_PER_SECOND = 16_000
LEAST_BYTES_PER_SECOND = 1_000
MOST_BYTES_PER_SECOND = 192_000  # uncompressed stereo at 48 kHz
AUDIO_TOKENS_PER_SECOND = 20
TRANSCRIPT_TOKENS_PER_SECOND = 10
CHARACTERS_PER_SECOND = 15

_CUE_END = re.compile(rb"--> (?:(\d{1,3}):)?(\d\d):(\d\d)[,.](\d{3})")
_WAV_FORMAT = struct.Struct("<22xHI6xH")  # channels, samples a second, bits a sample


class SpeechRequest(Struct, gc=False):
    input: str
    model: Name | None = None
    instructions: str | None = None
    voice: str | Voice | None = None
    stream_format: str | None = None


class TranscriptionRequest(Struct, gc=False):
    model: Name | None = None
    stream: bool = False
    response_format: str = "json"


class AudioReply(Struct, gc=False):
    """A whole transcript, or one event of a stream of speech or of a transcript."""

    type: str = ""
    usage: Raw = ABSENT
    duration: Any = None
    error: Any = None


_SPEECH_REQUEST = json.Decoder(SpeechRequest)
_REPLY = decoder_for(AudioReply)


def plan_speech(dialect: Dialect, request: Request, deployment: str = "") -> Plan:
    asked, _ = read_object(request.body, _SPEECH_REQUEST)
    characters = {units.CHARACTERS: Decimal(len(asked.input))}
    audio_tokens = (len(asked.input) // CHARACTERS_PER_SECOND + 1) * AUDIO_TOKENS_PER_SECOND
    most = characters | units_of({units.OUTPUT_AUDIO_TOKENS: audio_tokens})
    demand = Demand(
        model=model_of(deployment, asked.model),
        input_tokens=tokens_for(len((asked.input + (asked.instructions or "")).encode())),
        output_limit=audio_tokens,
        units=most,
        max_units=most,
    )
    replies = Replies(partial(_read_json, dialect), partial(AudioStream, dialect))

    def reader(status: int, headers: Mapping[str, str]) -> Reader:
        kind = headers.get("content-type", "")
        sound = 200 <= status < 300 and "event-stream" not in kind and "json" not in kind
        return RelayReader() if sound else replies(status, headers)

    def count_characters(reading: Reading) -> None:
        if reading.usage:
            spoken = reading.usage[0]
            spoken.units |= characters | units_of({units.OUTPUT_AUDIO_TOKENS: spoken.output_tokens})
        elif reading.complete and not reading.error:
            reading.usage, reading.usage_from_request = [Usage(units=dict(characters))], True

    refs = [Ref("voice", asked.voice.id)] if isinstance(asked.voice, Voice) else []
    plan = Plan(body=request.body, reader=reader, demands=[demand], refs=refs)
    amend(plan, count_characters)
    return plan


def plan_transcription(dialect: Dialect, request: Request, deployment: str = "") -> Plan:
    form = Form(request)
    asked = form.read(TranscriptionRequest, "model", "stream", "response_format")
    if "file" not in form.file_bytes:
        raise BadRequest("The form has no recording. Send it as `file`, with a filename.")
    size = sum(form.file_bytes["file"])
    seconds = size // _bytes_per_second(form.file_heads["file"]) + 1
    audio_tokens = seconds * AUDIO_TOKENS_PER_SECOND
    likely = units_of({units.AUDIO_SECONDS: seconds, units.INPUT_AUDIO_TOKENS: audio_tokens})
    demand = Demand(
        model=model_of(deployment, asked.model),
        input_tokens=audio_tokens + tokens_for(len(form.get("prompt").encode())),
        inputs=seconds,  # a long recording is cut into pieces, each with its own context window
        output_limit=seconds * TRANSCRIPT_TOKENS_PER_SECOND,
        units=likely,
        max_units=likely | units_of({units.AUDIO_SECONDS: size // LEAST_BYTES_PER_SECOND + 1}),
    )
    # A plain transcript is the caller's own words, and could spell a usage object.
    if is_json := asked.response_format.endswith("json"):
        read = partial(_read_json, dialect)
    elif asked.response_format in ("srt", "vtt"):
        read = partial(_read_subtitles, seconds, size // MOST_BYTES_PER_SECOND)
    else:
        read = partial(_read_text, seconds)
    replies = Replies(read, partial(AudioStream, dialect), asked.stream and is_json)
    return Plan(body=request.body, reader=replies, demands=[demand])


def _bytes_per_second(head: bytes) -> int:
    """A WAV file states its own, which may be over ten times the usual."""
    if head[8:16] != b"WAVEfmt " or len(head) < _WAV_FORMAT.size:
        return USUAL_BYTES_PER_SECOND
    stated = math.prod(_WAV_FORMAT.unpack_from(head)) // 8
    return min(stated, MOST_BYTES_PER_SECOND) if stated >= LEAST_BYTES_PER_SECOND else USUAL_BYTES_PER_SECOND


def _read_json(dialect: Dialect, body: bytes, reading: Reading) -> None:
    if reply := decode(body, _REPLY):
        _read(dialect, reply, reading)


def _read(dialect: Dialect, reply: AudioReply, reading: Reading) -> None:
    reading.complete = True
    if reply.error or reply.type == "error":
        reading.error = error_name(reply.error)
    tokens = read_usage(dialect, reply.usage, reading)
    if seconds := (tokens and amount(tokens.seconds)) or amount(reply.duration):
        reading.usage, reading.seen = reading.usage or [Usage()], None
        reading.usage[0].units[units.AUDIO_SECONDS] = seconds


def _read_text(guessed_seconds: int, body: bytes, reading: Reading) -> None:
    """Text has no place for usage, but it shows how long the recording was at least."""
    spoken_seconds = len(body.decode(errors="replace")) // CHARACTERS_PER_SECOND
    _heard(max(guessed_seconds, spoken_seconds), body, reading)


def _read_subtitles(guessed_seconds: int, least_seconds: int, body: bytes, reading: Reading) -> None:
    """The last cue gives the length, but for any silence after it. The provider bills that, so it is a floor."""
    if not (cue := _CUE_END.match(body, max(0, body.rfind(b"--> ")))):
        return _read_text(guessed_seconds, body, reading)
    hours, minutes, seconds, milliseconds = map(int, cue.groups(b"0"))
    return _heard(
        max(hours * 3600 + minutes * 60 + seconds + bool(milliseconds), least_seconds), body, reading
    )


def _heard(seconds: int, transcript: bytes, reading: Reading) -> None:
    reading.complete = bool(transcript)
    reading.seen = Usage(units=units_of({units.AUDIO_SECONDS: seconds}))
    fall_back_on_seen(reading, tokens_for(len(transcript)))


class AudioStream(EventReader):
    marks = (b'.done"', b'"error"')
    output = text_under("delta")

    def __init__(self, dialect: Dialect) -> None:
        super().__init__()
        self._dialect = dialect

    def event(self, data: bytes) -> Verdict:
        if (event := decode(data, _REPLY)) is None:
            return Verdict.RELAY
        if event.error or event.type == "error" or event.type.endswith(".done"):
            _read(self._dialect, event, self.reading)
            return Verdict.CLOSE
        self.reading.content_seen = True
        return Verdict.RELAY
