"""Each backend's batch API."""

from pipeline.backends.batch import anthropic, gemini, openai
from pipeline.backends.batch.protocol import BatchApi

APIS: dict[str, BatchApi] = {"openai": openai, "anthropic": anthropic, "gemini": gemini}
