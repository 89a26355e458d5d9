"""The status that each finish reason gives a reply.

A reason that is not listed makes the reply a failure, unless the study lists it in `normal_ends`
(see hosted/responses.py). Gateways pass one provider's reasons through another's format, so all
providers share this one table.
"""

FAILED = "failed"  # the status of a choice that is no sample; it is never stored
# Gemini's finish reason when the account has been disabled. No retry will succeed.
ACCOUNT_DISABLED = "PUP_LIMITED_DISABLED"

STATUS_BY_FINISH = {
    # ChatCompletion, in OpenAI's SDK.
    "stop": "ok",
    "length": "truncated",
    "content_filter": "blocked",
    # Together, and Hugging Face's TGI.
    "eos": "ok",
    "eos_token": "ok",
    "model_length": "truncated",  # Mistral
    "repetition": "truncated",  # vLLM
    "sensitive": "blocked",  # GLM: github.com/earendil-works/pi/pull/1509
    # StopReason, in Anthropic's SDK.
    "end_turn": "ok",
    "stop_sequence": "ok",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "pause_turn": "truncated",
    "refusal": "refused",
    # FinishReason, in Google's SDK, which also has STOP and MAX_TOKENS.
    "continuation": "truncated",
    "safety": "blocked",
    "recitation": "blocked",
    "blocklist": "blocked",
    "prohibited_content": "blocked",
    "spii": "blocked",
    "language": "blocked",
    "escalation": "blocked",
    "model_armor": "blocked",
    # An unlisted reason fails anyway. These are listed so that `effective_finish_reason` also
    # recognises them when a gateway reports `stop` in their place.
    # These are from vLLM, GLM and DeepSeek.
    "error": FAILED,
    "abort": FAILED,
    "network_error": FAILED,
    "insufficient_system_resource": FAILED,
    # These are from Google's SDK and Anthropic's.
    "malformed_response": FAILED,
    "other": FAILED,
    "schema_enforcement_failed": FAILED,
}


def status_for_finish(finish_reason: str | None) -> str:
    """Return the status of a reply that ended for this reason, in upper or lower case."""
    return STATUS_BY_FINISH.get((finish_reason or "").lower(), FAILED)


def effective_finish_reason(gateway_reason: str | None, host_reason: str | None) -> str | None:
    """Return the gateway's finish reason, unless it hides a known abnormal one from the host.

    LiteLLM and OpenRouter may say `stop`, and give the host's own reason beside it.
    """
    if not host_reason or status_for_finish(gateway_reason) != "ok":
        return gateway_reason
    host_ended_abnormally = STATUS_BY_FINISH.get(host_reason.lower(), "ok") != "ok"
    return host_reason if host_ended_abnormally else gateway_reason
