"""One spelling for each model and unit, so that the file's and ours meet."""

import re
from functools import lru_cache

from billing.reports.reconciliation.invoice import Label
from providers import units as u
from providers.prices import fields, undated

ALL_MODELS = "(all models)"
NO_MODEL = "(no model)"
# Providers bill these on lines of their own, where Tollbook keeps them with the request's model.
TOOLS = {u.WEB_SEARCHES: "web-search", u.FILE_SEARCHES: "file-search", u.CODE_SESSIONS: "code-interpreter"}
# The first word that a token type has decides. Anthropic says `input_no_cache` and `uncached_input_tokens`.
_TOKEN_TYPES = [
    ("write|creation", u.CACHE_WRITE_TOKENS),
    ("no.cache|uncached", fields.INPUT_TOKENS),
    ("cache", fields.CACHE_READ_TOKENS),
    ("input|prompt", fields.INPUT_TOKENS),
    ("output|completion|reasoning", fields.OUTPUT_TOKENS),
]


@lru_cache(maxsize=4096)
def model_key(name: str) -> str:
    """`Claude Haiku 3.5` is `claude-3-5-haiku-20241022`, and `gpt-4_1-2025-04-14` is `gpt-4.1`."""
    name = re.sub(r"^(?:models|openai|anthropic)/|-latest$", "", name.lower().strip())
    if name.startswith("ft:"):  # a fine-tuned model is billed under its base
        name = f"ft-{name.split(':')[1]}"
    words = re.findall(r"[^\W_]+", undated(name))
    return "-".join(sorted(words, key=str.isdigit) if words[:1] == ["claude"] else words)


@lru_cache(maxsize=4096)
def token_unit(name: str) -> str:
    """One of the four counts that every provider has, or nothing."""
    return next((unit for words, unit in _TOKEN_TYPES if re.search(words, name.lower())), "")


@lru_cache(maxsize=4096)
def model_and_unit(label: Label) -> tuple[str, str]:
    """OpenAI's line items read like `batch api | gpt-image-1 text, input`."""
    for tool in TOOLS.values():
        if model_key(label.item).startswith(tool):
            return tool, ""
    name, comma, token_type = label.item.rpartition("|")[2].partition(",")
    name = re.sub(r" (?:text|image|audio)$", "", name.strip(), flags=re.IGNORECASE)
    # A line item names the model as it was called; the field beside it may name a family.
    model = name if comma else label.model or name
    return model, token_unit(label.token_type or token_type)
