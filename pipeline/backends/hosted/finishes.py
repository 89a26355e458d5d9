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
    # Listed so that they are known behind a gateway's `stop` too.
    ("error abort network_error insufficient_system_resource", FAILED, "vLLM; GLM; DeepSeek"),
    ("malformed_response other schema_enforcement_failed", FAILED, "google-genai; anthropic"),
)
# Gateways pass one protocol's reasons through another's, so they are looked up together.
STATUS_BY_FINISH = {reason: status for reasons, status, _ in _TABLE for reason in reasons.split()}


def status_of(finish_reason: str | None) -> str:
    return STATUS_BY_FINISH.get((finish_reason or "").lower(), FAILED)


def truest(finish_reason: str | None, native: str | None) -> str | None:
    """LiteLLM and OpenRouter may say `stop`, and give the host's own reason beside it."""
    if native is None:
        return finish_reason
    is_hidden = (
        status_of(finish_reason) == "ok"
        and STATUS_BY_FINISH.get((native or "").lower(), "ok") != "ok"
    )
    return native if is_hidden else finish_reason
