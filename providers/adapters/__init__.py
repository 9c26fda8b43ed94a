"""One adapter for each provider, by name."""

from providers.adapters.anthropic.host import Anthropic
from providers.adapters.base import Adapter
from providers.adapters.gemini.host import Gemini
from providers.adapters.openai import hosts

ADAPTERS: dict[str, Adapter] = {
    adapter.name: adapter
    for adapter in (
        hosts.OpenAI(),
        Anthropic(),
        Gemini(),
        hosts.Azure(),
        hosts.Groq(),
        hosts.Mistral(),
        hosts.DeepSeek(),
        hosts.XAI(),
        hosts.Together(),
        hosts.OpenRouter(),
        hosts.OpenAICompatible(),
    )
}
