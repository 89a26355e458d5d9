"""The wire format and capabilities of OpenAI's Chat Completions API, and of its imitators."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from pipeline.backends.failure import FailureKind
from pipeline.backends.model_facts import will_reason
from pipeline.backends.protocol import Completion, Query, Reply, deep_merge, make_reply
from pipeline.backends.providers.base import (
    NO_CREDIT_ADVICE,
    NO_THINKING_ADVICE,
    ErrorRule,
    HostedProvider,
    ServerProfile,
    StreamAssembler,
    StreamedChoice,
    unset_advice,
)
from pipeline.backends.providers.finish_reasons import (
    FAILED,
    effective_finish_reason,
    status_for_finish,
)
from pipeline.backends.providers.openai.batch import OpenAIBatchApi
from pipeline.backends.providers.openai.servers import (
    COMPATIBLE_SERVERS,
    SERVER_SPECIFIC_FIELDS,
    SERVES_OPEN_MODELS,
    UNKNOWN_SELF_HOSTED,
)

_OLLAMA_NOTE = "Ollama's own top_k, repeat_penalty and num_ctx apply; set them in a Modelfile"
# The fields of a streamed event that describe the whole response.
_RESPONSE_FIELDS = ("id", "model", "usage", "system_fingerprint", "service_tier", "provider")

_ERROR_RULES = (
    # OpenAI's list of error codes.
    ErrorRule(
        range(500),
        r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)",
        FailureKind.MODEL_STOPPED,
        NO_CREDIT_ADVICE,
    ),
    # Reasoning took all of `max_tokens`. This is stored as a truncated reply, not as a failure.
    ErrorRule([400], r"could not finish the message", "truncated"),
    # OpenAI's prompt filter. It passes the same prompt at the next try, so the call is retried.
    ErrorRule([400], r"invalid_prompt", FailureKind.UNAVAILABLE),
)


class OpenAIProvider(HostedProvider):
    """Builds Chat Completions requests, and reads their responses."""

    name = "openai"
    display_name = "OpenAI"
    base_url = "https://api.openai.com/v1"
    key_variable = "OPENAI_API_KEY"

    supports_multiple_choices = True
    supports_seeds = True
    supports_streaming = True
    max_tokens_is_optional = True
    batch_api = OpenAIBatchApi()
    tier_field = "service_tier"
    # As multiples of the standard price, from litellm 1.115's model table.
    tier_rates: ClassVar[Mapping[str, float]] = {
        "default": 1.0,
        "flex": 0.5,
        "priority": 2.0,
        "fast": 2.0,
    }

    servers = COMPATIBLE_SERVERS
    unknown_server = SERVES_OPEN_MODELS
    server_specific_fields = SERVER_SPECIFIC_FIELDS
    error_rules = _ERROR_RULES
    rate_limit_headers: ClassVar[Mapping[str, str]] = {
        "x-ratelimit-limit-requests": "requests",
        "x-ratelimit-limit-tokens": "tokens",
    }

    def url(self, base_url: str, model_id: str, *, stream: bool) -> str:
        return f"{base_url}/chat/completions"

    def headers(self, key: str | None, query: Query) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def body(self, model_id: str, query: Query, max_tokens: int | None) -> dict[str, Any]:
        """Return the body of a request for one sample. `query.extra` overrides other fields."""
        body = {"model": model_id, "messages": query.messages, **query.sampling}
        if max_tokens is not None:
            body["max_tokens"] = max_tokens
        return with_prefill(deep_merge(body, query.extra), query.prefill)

    def with_choice_count(self, body: dict[str, Any], count: int) -> dict[str, Any]:
        # Some models refuse the field even at 1.
        return body | {"n": count} if count > 1 else body

    def with_streaming(self, body: dict[str, Any], *, stream: bool) -> dict[str, Any]:
        if stream:
            return body | {"stream": True, "stream_options": {"include_usage": True}}
        return body | {"stream": False}

    def new_stream(self) -> StreamAssembler:
        return _OpenAIStream()

    def token_counts(self, response: Any) -> tuple[Any, Any]:
        """Return a response's counts of input and output tokens. A missing count is None."""
        usage = response.get("usage") or {}
        input_tokens = usage.get("prompt_tokens")
        output_tokens = usage.get("completion_tokens")
        if input_tokens is not None and output_tokens is not None:
            # Some compatible servers count thinking in the total alone.
            output_tokens = max(output_tokens, (usage.get("total_tokens") or 0) - input_tokens)
        return input_tokens, output_tokens

    def parse_response(self, response: Any) -> Completion:
        """Return the completion in a successful response, with a reply for each choice."""
        usage = response.get("usage") or {}
        input_details = usage.get("prompt_tokens_details") or {}
        output_details = usage.get("completion_tokens_details") or {}
        input_tokens, output_tokens = self.token_counts(response)
        is_ollama = response.get("system_fingerprint") == "fp_ollama"
        return Completion(
            [_parse_choice(choice) for choice in response["choices"]],
            response.get("model"),
            input_tokens,
            output_tokens,
            usage,
            reasoning_tokens=output_details.get("reasoning_tokens") or 0,
            note=_OLLAMA_NOTE if is_ollama else None,
            id=response.get("id"),
            cache_write_tokens=input_details.get("cache_write_tokens") or 0,
            tier=response.get("service_tier"),
            host=response.get("provider"),  # OpenRouter's field
        )

    def guess_server(self, base_url: str, model_id: str, *, self_hosted: bool) -> ServerProfile:
        """Return the profile for an address that belongs to no known server."""
        return UNKNOWN_SELF_HOSTED if self_hosted else self.unknown_server

    def refused_settings(
        self, model_id: str, server: ServerProfile, sampling: dict[str, Any], extra: dict[str, Any]
    ) -> Iterator[str]:
        """Yield the cause and the fix for each setting that OpenAI's own models refuse.

        The source is litellm's gpt_reasoning_transformation.py.
        """
        if not server.limits_sampling_while_reasoning:  # set only for servers of OpenAI's models
            return
        if "top_k" in sampling:
            yield f"OpenAI has no `top_k`; {unset_advice('top_k')}"
        if not will_reason(model_id, extra):
            return
        changed_settings = []
        if sampling.get("temperature", 1) != 1:
            changed_settings.append("temperature")
        if "top_p" in sampling:
            changed_settings.append("top_p")
        for setting in changed_settings:
            yield (
                f"OpenAI refuses a changed `{setting}` while reasoning; {unset_advice(setting)}, "
                f"{NO_THINKING_ADVICE}"
            )


def with_prefill(body: dict[str, Any], prefill: str) -> dict[str, Any]:
    """Return the body changed so that the reply continues `prefill`. The fields are vLLM's."""
    if not prefill:
        return body
    return body | {
        "messages": [*body["messages"], {"role": "assistant", "content": prefill}],
        "continue_final_message": True,
        "add_generation_prompt": False,
    }


def _parse_choice(choice: Any) -> Reply:
    """Return the reply in one of a response's choices. Its status is FAILED if it is no sample."""
    if choice.get("error"):
        return Reply(FAILED, "", None, "error")
    finish_reason = _finish_reason(choice)
    status = status_for_finish(finish_reason)
    if status == "blocked":  # a filter may leave no message at all
        message = choice.get("message") or {}
    else:
        message = choice["message"]
    text, reasoning, refusal = _message_parts(message)
    if refusal and status != FAILED:
        status = "refused"
    return make_reply(status, text + refusal, finish_reason, reasoning)


def _finish_reason(choice: Any) -> str | None:
    """Return why a choice ended, allowing for a gateway that gives its host's reason as well."""
    # LiteLLM nests the host's reason, and OpenRouter puts it in the choice itself.
    gateway_fields = choice.get("provider_specific_fields") or choice
    host_reason = gateway_fields.get("native_finish_reason")
    return effective_finish_reason(choice.get("finish_reason"), host_reason)


def _message_parts(message: Any) -> tuple[str, str, str]:
    """Return the text, the reasoning and the refusal of a message, or of a streamed delta."""
    text = message.get("content") or ""
    reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
    if isinstance(text, list):  # Mistral gives a list of typed parts
        parts = text
        for part in parts:
            if part.get("type") == "thinking":
                reasoning += "".join(thought.get("text", "") for thought in part["thinking"])
        text = "".join(part["text"] for part in parts if part.get("type") == "text")
    refusal = message.get("refusal") or ""
    if not (isinstance(text, str) and isinstance(reasoning, str) and isinstance(refusal, str)):
        raise TypeError("text that is not text")
    return text, reasoning, refusal


class _OpenAIStream:
    """Joins the chunks of one streamed response. Its dicts are keyed by a choice's index."""

    def __init__(self) -> None:
        self._response_fields: dict[str, Any] = {}
        # The text, reasoning and refusal of each delta.
        self._deltas: dict[int, list[tuple[str, str, str]]] = defaultdict(list)
        # The choice's `finish_reason` and `error`, once they have come.
        self._final_fields: dict[int, dict[str, Any]] = defaultdict(dict)
        self._choices: dict[int, StreamedChoice] = defaultdict(StreamedChoice)

    def add(self, event: Any) -> None:
        """Take in one chunk, and note any sign that two choices were sent under one index."""
        # This runs for every token, so it builds nothing that the event does not call for.
        for name in _RESPONSE_FIELDS:
            if value := event.get(name):
                self._response_fields[name] = value
        indices_with_text = []  # in this event
        for choice in event.get("choices") or ():
            index = int(choice.get("index") or 0)
            deltas = self._deltas[index]
            streamed = self._choices[index]
            delta = choice.get("delta")
            # Some servers send a whole message as one event. Others repeat it after the deltas,
            # so it counts only if every delta so far was empty.
            if not delta and choice.get("message") and not any(map(any, deltas)):
                delta = choice["message"]
            parts = _message_parts(delta or {})
            deltas.append(parts)
            text, _, _ = parts
            has_finish_reason = bool(choice.get("finish_reason"))
            if text:
                streamed.pieces.append(text)
                # Some servers put a finish reason on every piece, which is harmless.
                continues_after_end = streamed.finish_count and not has_finish_reason
                if continues_after_end or index in indices_with_text:
                    streamed.has_two_sources = True
                indices_with_text.append(index)
            if has_finish_reason:
                streamed.finish_count += 1
                self._final_fields[index]["finish_reason"] = _finish_reason(choice)
            if error := choice.get("error"):
                self._final_fields[index]["error"] = error

    def choices(self) -> list[StreamedChoice]:
        return list(self._choices.values())

    def response(self) -> dict[str, Any]:
        """Return the JSON that the response would have had if it had not been streamed."""
        choices = []
        for index in sorted(self._deltas):
            texts, reasonings, refusals = zip(*self._deltas[index], strict=True)
            message = {
                "content": "".join(texts),
                "reasoning": "".join(reasonings),
                "refusal": "".join(refusals),
            }
            choices.append({"message": message, **self._final_fields[index]})
        return self._response_fields | {"choices": choices}
