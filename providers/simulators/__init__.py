"""Stand-in providers for the demo, the drill and the tests, by provider name."""

from providers.simulators import openai
from providers.simulators.anthropic import AnthropicSimulator
from providers.simulators.base import Simulator
from providers.simulators.gemini import GeminiSimulator

SIMULATORS: dict[str, type[Simulator]] = {
    simulator.provider: simulator
    for simulator in (
        openai.OpenAISimulator,
        AnthropicSimulator,
        GeminiSimulator,
        openai.AzureSimulator,
        openai.GroqSimulator,
        openai.MistralSimulator,
        openai.DeepSeekSimulator,
        openai.XAISimulator,
        openai.TogetherSimulator,
        openai.OpenRouterSimulator,
        openai.OpenAICompatibleSimulator,
    )
}
