"""Which names a server may give for the model that was requested."""

from pipeline.backends.hosted.model_names import is_another_model

SAME = [
    ("gpt-4o", "gpt-4o-2024-08-06"),
    ("gpt-4", "gpt-4-0613"),
    ("o3", "o3-2025-04-16"),
    ("claude-haiku-4-5", "claude-haiku-4-5-20251001"),
    ("claude-sonnet-4-0", "claude-sonnet-4-20250514"),
    ("claude-sonnet-4-6", "us.anthropic.claude-sonnet-4-6-20260217-v1:0"),
    ("anthropic/claude-haiku-4.5", "anthropic/claude-4.5-haiku-20251001"),
    ("models/gemini-2.5-flash-lite", "gemini-2.5-flash-lite-preview-09-2025"),
    ("gemini-flash-latest", "gemini-3.8-flash"),
    ("deepseek-chat", "deepseek-v4-flash"),
    ("mistral-small-latest", "mistral-small-2506"),
    ("qwen/qwen3-8b:free", "Qwen/Qwen3-8B"),
    ("qwen3:8b", "/models/Qwen3-8B-Q4_K_M.gguf"),
    ("llama3.1", "meta-llama/Meta-Llama-3.1-8B-Instruct"),
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2-135m-instruct-f32.gguf"),
    ("qwen3-8b", "unsloth_Qwen3-8B-GGUF_Qwen3-8B-Q4_K_M.gguf"),
    ("qwen3-8b", "Qwen3-8B.i1-Q4_K_M.gguf"),
    ("qwen3-8b", "Qwen3-8B-NVFP4"),
    ("qwen3-8b", "Qwen3-8B-128K-Q8_0.gguf"),
    ("qwen3-8b", "/models/qwen3-8b/model.gguf"),
    ("llama-4-scout", "Llama-4-Scout-17B-16E-Instruct"),
    ("claude-opus-4-6", "anthropic.claude-opus-4-6-v1"),
    ("chatgpt-4o-latest", "gpt-4o-2024-08-06"),
    ("gpt-5.6", "gpt-5.6-sol"),
    ("deepseek-reasoner", "deepseek-v4-flash"),
    ("openai/ft:gpt-4o-2024-08-06:lab::B1x", "ft:gpt-4o-2024-08-06:lab::B1x"),
    ("anthropic.claude-haiku-5-5", "claude-haiku-5-5"),
    ("openai.gpt-6-luna", "gpt-6-luna-2026-09-01"),
    ("gemini-4-neon", "gemini-4-neon-preview-12-2026"),
    ("qwen3-8b-local", "Qwen3-8B-AWQ"),
]


OTHER = [
    ("gemini-4-neon", "gemini-4-hydrogen"),
    ("claude-fable-5", "claude-mythos-5"),
    ("gpt-5.6", "gpt-5.6-luna"),
    ("openai/ft:gpt-4o-2024-08-06:lab::B1x", "gpt-4o-2024-08-06"),
    ("ft:gpt-4.1-mini-2025-04-14:lab:self:B1x", "gpt-4.1-mini-2025-04-14"),
    ("ft:gpt-4.1-mini-2025-04-14:lab:self:B1x", "ft:gpt-4.1-mini-2025-04-14:lab:self:C2y"),
    ("Qwen3-4B-Instruct-2507", "Qwen3-4B-Thinking-2507"),
    ("Qwen3-8B", "Qwen3-8B-Base"),
    ("llama-4-scout", "llama-4-maverick"),
    ("o3", "gpt-oss-20b"),
    ("gpt-4", "gpt-oss-20b"),
    ("gpt-4o-2024-05-13", "gpt-4o-2024-11-20"),
    ("gpt-4o", "gpt-4o-mini-2024-07-18"),
    ("gpt-4o", "gpt-4-0613"),
    ("claude-opus-4", "claude-opus-4-1-20250805"),
    ("claude-sonnet-4-6", "claude-haiku-4-6"),
    ("gemini-2.5-flash", "gemini-3.8-flash"),
    ("gemini-2.5-flash", "gemini-2.5-flash-lite"),
    ("qwen3-8b", "Qwen3-4B-Q8_0.gguf"),
    ("qwen3-8b", "smol-q8.gguf"),
    ("qwen3-8b", "llama-3-8b"),
]


def test_a_snapshot_or_a_build_is_no_other_model():
    assert [pair for pair in SAME if is_another_model(*pair)] == []
    assert [pair for pair in OTHER if not is_another_model(*pair)] == []
