"""Server-sent events, in any framing and split anywhere, searched rather than parsed one by one."""

import re
from enum import Enum, auto
from typing import ClassVar

from providers.usage import Reading, Usage

BYTES_PER_TOKEN = 4

_BLANK_LINE = re.compile(rb"\n\n|[\n\r]\r\n?")
_DATA = re.compile(rb"(?:\A(?:\xef\xbb\xbf)?|[\r\n])data: ?([^\r\n]*)")


def _boundary_before(data: bytes, start: int, end: int) -> int:
    """The end of the last blank line in `data[start:end]`, else `start`."""
    at = data.rfind(b"\n\n", start, end)
    if data.find(b"\r", max(at, start), end) >= 0:
        at = max(at, data.rfind(b"\n\r", start, end), data.rfind(b"\r\r", start, end))
    if at < 0:
        return start
    return at + (3 if data[at + 1 : at + 3] == b"\r\n" else 2)


def event_data(event: bytes) -> bytes:
    """Some hosts break off a stream with a bare JSON error, so an event with no data is its own."""
    return b"\n".join(_DATA.findall(event)) or event


class EventSplitter:
    """Cuts a stream at the ends of events, in time proportional to its length."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """The events that are now whole."""
        pending = self._pending
        if not pending and chunk.endswith(b"\n\n"):
            return chunk
        fresh = bytes(pending[-2:]) + chunk
        # A last CR may be half of a CRLF, which belongs with its event.
        cut = _boundary_before(fresh, 0, len(fresh) - fresh.endswith(b"\n\r"))
        pending += chunk
        if not cut:
            return b""
        end = len(pending) - len(fresh) + cut
        events = bytes(memoryview(pending)[:end])
        del pending[:end]
        return events

    def finish(self) -> bytes:
        """What came after the last whole event."""
        rest, self._pending = bytes(self._pending), bytearray()
        return rest


def text_under(*keys: str) -> re.Pattern[bytes]:
    """Finds the strings under these JSON keys, even one that is cut off."""
    return re.compile(rb'"(?:%b)"\s*:\s*"((?:[^"\\]++|\\.)++)' % "|".join(keys).encode())


def tokens_in(data: bytes, pattern: re.Pattern[bytes]) -> int:
    texts = pattern.findall(data)
    return max(len(texts), sum(map(len, texts)) // BYTES_PER_TOKEN)


def fall_back_on_seen(reading: Reading, output_tokens: int) -> None:
    """Where no final usage came, say how much output did."""
    reading.content_seen = reading.content_seen or output_tokens > 0
    if not reading.usage:
        reading.seen = reading.seen or Usage()
        reading.seen.output_tokens = max(reading.seen.output_tokens, output_tokens)


class OutputGauge:
    """Estimates the output in a stream, for the floor, in bounded memory and however the stream is split.

    The last window of events is measured in full, and each earlier one by a sample from its middle.
    """

    WINDOW_BYTES = 32_768
    SAMPLE_BYTES = 1_024

    def __init__(self, pattern: re.Pattern[bytes]) -> None:
        self._pattern = pattern
        self._window = bytearray()
        self._tokens = 0
        self.any = False

    def add(self, events: bytes) -> None:
        self.any = self.any or self._pattern.search(events) is not None
        self._window += events
        if len(self._window) > self.WINDOW_BYTES:
            data, start = bytes(self._window), 0
            while blank := _BLANK_LINE.search(data, start + self.WINDOW_BYTES):
                self._tokens += self._sample(data[start : blank.end()])
                start = blank.end()
            del self._window[:start]

    def _sample(self, window: bytes) -> int:
        start = _boundary_before(window, 0, len(window) // 2)
        blank = _BLANK_LINE.search(window, start + self.SAMPLE_BYTES)
        sample = window[start : blank.end() if blank else None]
        return tokens_in(sample, self._pattern) * len(window) // len(sample)

    def tokens(self) -> int:
        return max(self._tokens + tokens_in(bytes(self._window), self._pattern), self.any)


class Verdict(Enum):
    RELAY = auto()
    DROP = auto()  # we asked for this event, and the caller did not
    CLOSE = auto()  # it and all after it wait for the settlement


class EventReader:
    """Reads the first event and those that hold a mark. The others are relayed unparsed."""

    marks: tuple[bytes, ...]
    last_mark: ClassVar[bytes] = b""  # of the events in a chunk that hold this, only the last is read
    output: ClassVar[re.Pattern[bytes]]

    def __init__(self) -> None:
        self.reading = Reading()
        self._splitter = EventSplitter()
        self._gauge = OutputGauge(self.output)
        self._withheld: list[bytes] = []
        self._opened = False

    def event(self, data: bytes) -> Verdict:
        """Read one event's data. A mark may be there by chance, inside the model's text."""
        raise NotImplementedError

    def end(self) -> None:
        """Complete the reading, after the last event."""

    def feed(self, chunk: bytes) -> bytes:
        events = self._splitter.feed(chunk)
        return events and self._scan(events)

    def finish(self) -> bytes:
        rest = self._scan(self._splitter.finish()) + b"".join(self._withheld)
        self.end()
        self.reading.content_seen |= self._gauge.any
        if not self.reading.usage:
            fall_back_on_seen(self.reading, self._gauge.tokens())
        return rest

    def _marked(self, events: bytes) -> list[int]:
        found = []
        if not self._opened and (at := events.find(b"data:")) >= 0:
            self._opened = True
            found.append(at)
        for mark in self.marks:
            at = events.find(mark)
            while at >= 0:
                found.append(at)
                at = events.find(mark, at + 1)
        if self.last_mark and (at := events.rfind(self.last_mark)) >= 0:
            found.append(at)
        return sorted(found)

    def _scan(self, events: bytes) -> bytes:
        self._gauge.add(events)
        now: list[bytes] = []
        out = self._withheld or now
        end = 0
        for at in self._marked(events):
            if at < end:
                continue
            start = _boundary_before(events, end, at)
            out.append(events[end:start])
            blank = _BLANK_LINE.search(events, at)
            end = blank.end() if blank else len(events)
            event = events[start:end]
            verdict = self.event(event_data(event))
            if verdict is Verdict.CLOSE:
                out = self._withheld
            if verdict is not Verdict.DROP:
                out.append(event)
        out.append(events[end:])
        return b"".join(now)
