"""Stand-in providers for the demo, the drill and the tests, by provider name."""

from providers.simulators import openai
from providers.simulators.assemblyai import AssemblyAISimulator
from providers.simulators.base import Simulator
from providers.simulators.batches import AnthropicJobsSimulator, OpenAIJobsSimulator
from providers.simulators.black_forest_labs import BlackForestLabsSimulator
from providers.simulators.dataforseo import DataForSEOSimulator
from providers.simulators.fal_ai import FalSimulator
from providers.simulators.gemini import GeminiSimulator
from providers.simulators.replicate import ReplicateSimulator
from providers.simulators.runwayml import RunwaySimulator
from providers.simulators.soniox import SonioxSimulator
from providers.simulators.stability import StabilitySimulator

SIMULATORS: dict[str, type[Simulator]] = {
    simulator.provider: simulator
    for simulator in (
        OpenAIJobsSimulator,
        AnthropicJobsSimulator,
        GeminiSimulator,
        openai.AzureSimulator,
        openai.GroqSimulator,
        openai.MistralSimulator,
        openai.DeepSeekSimulator,
        openai.XAISimulator,
        openai.TogetherSimulator,
        openai.OpenRouterSimulator,
        openai.OpenAICompatibleSimulator,
        ReplicateSimulator,
        StabilitySimulator,
        FalSimulator,
        BlackForestLabsSimulator,
        RunwaySimulator,
        AssemblyAISimulator,
        SonioxSimulator,
        DataForSEOSimulator,
    )
}
