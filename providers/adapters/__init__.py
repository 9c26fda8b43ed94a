"""One adapter for each provider, by name."""

from providers.adapters.anthropic.host import Anthropic
from providers.adapters.assemblyai import AssemblyAI
from providers.adapters.base import Adapter
from providers.adapters.black_forest_labs import BlackForestLabs
from providers.adapters.dataforseo import DataForSEO
from providers.adapters.fal_ai import Fal
from providers.adapters.gemini.host import Gemini
from providers.adapters.openai import hosts
from providers.adapters.replicate import Replicate
from providers.adapters.runwayml import Runway
from providers.adapters.soniox import Soniox
from providers.adapters.stability import Stability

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
        Replicate(),
        Stability(),
        Fal(),
        BlackForestLabs(),
        Runway(),
        AssemblyAI(),
        Soniox(),
        DataForSEO(),
    )
}
