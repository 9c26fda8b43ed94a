"""Other people's text, made safe to store."""

import re

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def clean(text: str, limit: int = 200) -> str:
    """Cap the length, and replace what PostgreSQL would refuse."""
    if len(text) <= limit and text.isprintable():
        return text
    return _UNSTORABLE.sub("\ufffd", text[:limit])
