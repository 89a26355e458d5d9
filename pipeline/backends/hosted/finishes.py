"""What each finish reason makes of a reply. One that is not listed is a failure, never a sample."""

FAILED = "failed"
ACCOUNT_DISABLED = "PUP_LIMITED_DISABLED"  # Gemini's; it will not pass

# The reasons, the status that they give, and the source.
_TABLE = (
    ("stop", "ok", "openai: ChatCompletion"),
    ("length", "truncated", "openai: ChatCompletion"),
    ("content_filter", "blocked", "openai: ChatCompletion"),
    ("eos eos_token", "ok", "Together, and Hugging Face's TGI"),
    ("model_length repetition", "truncated", "Mistral; vLLM"),
    ("sensitive", "blocked", "GLM: github.com/earendil-works/pi/pull/1509"),
    ("end_turn stop_sequence", "ok", "anthropic: StopReason"),
    ("max_tokens model_context_window_exceeded pause_turn", "truncated", "anthropic: StopReason"),
    ("refusal", "refused", "anthropic: StopReason"),
    ("continuation", "truncated", "google-genai: FinishReason, with STOP and MAX_TOKENS"),
    ("safety recitation blocklist prohibited_content", "blocked", "google-genai: FinishReason"),
    ("spii language escalation model_armor", "blocked", "google-genai: FinishReason"),
)
# Gateways pass one protocol's reasons through another's, so they are looked up together.
_STATUS = {reason: status for reasons, status, _ in _TABLE for reason in reasons.split()}


def status_of(finish_reason: str | None) -> str:
    return _STATUS.get((finish_reason or "").lower(), FAILED)
