"""The README and the pages under docs/, taken apart."""

import re
import textwrap
from typing import NamedTuple

from tests.support.installation import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = re.compile(r"^( *<!-- not run: \S.*? -->\n)? *```(\w*)\n((?s:.*?))^ *```$", re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str
    runs: bool


def blocks(page):
    for mark, language, code in _FENCE.findall(page.read_text()):
        code = textwrap.dedent(code)
        if language == "console":
            code = "\n".join(re.findall(r"^\$ ((?:.*\\\n)*.*)", code, re.MULTILINE))
        yield Block("sh" if language in ("console", "bash", "shell") else language, code, not mark)


def prose(page):
    return _FENCE.sub("", page.read_text())


def links(page):
    """Those that stay inside the project."""
    return re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))


def anchors(page):
    """As GitHub names headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
