"""Records on disk, dealt into piles by a key. Two sides dealt alike can be joined a pile at a time."""

import io
from array import array
from collections.abc import Iterator
from typing import IO

import msgspec

IN_MEMORY = 20_000  # records, over all piles


class Piles[T]:
    def __init__(self, file: IO[bytes], count: int, shape: type[T]) -> None:
        """Several may share a file."""
        self._file, self._decode = file, msgspec.msgpack.Decoder(list[shape]).decode  # type: ignore[valid-type]
        self._waiting: list[list[T]] = [[] for _ in range(count)]
        self._written = [array("q") for _ in range(count)]  # offsets and sizes, in turn
        self.size = 0

    def add(self, key: str, record: T) -> None:
        self._waiting[hash(key) % len(self._waiting)].append(record)
        self.size += 1
        if not self.size % IN_MEMORY:
            for records, written in zip(self._waiting, self._written, strict=True):
                written.extend(
                    (self._file.seek(0, io.SEEK_END), self._file.write(msgspec.msgpack.encode(records)))
                )
                records.clear()

    def __iter__(self) -> Iterator[Iterator[T]]:
        return map(self._pile, self._written, self._waiting, strict=True)

    def _pile(self, written: array[int], waiting: list[T]) -> Iterator[T]:
        for offset, size in zip(written[::2], written[1::2], strict=True):
            self._file.seek(offset)
            yield from self._decode(self._file.read(size))
        yield from waiting
