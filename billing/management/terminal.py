"""What commands share about the person at the terminal."""

import getpass
from collections.abc import Iterator, Sequence


def actor() -> str:
    return f"cli:{getpass.getuser()}"


def printable(text: str) -> str:
    """Tenants, providers and files choose names, and a terminal obeys control characters."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table(*lines: Sequence[str], words: int = 1) -> Iterator[str]:
    """After a blank line. The first columns are words, and the rest are figures."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    yield ""
    for line in lines:
        cells = enumerate(zip(line, widths, strict=True))
        yield "  ".join(cell.ljust(n) if at < words else cell.rjust(n) for at, (cell, n) in cells).rstrip()
