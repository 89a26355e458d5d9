"""OpenAI, and the many servers that imitate its API."""
