"""Anthropic's Messages API: its capabilities, servers, wire format and batch API."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import IO, Any, ClassVar
from urllib.parse import quote, urlsplit

from pipeline.backends.failure import FailureKind
from pipeline.backends.model_facts import facts_of
from pipeline.backends.protocol import (
    DEFAULT_MAX_TOKENS,
    Completion,
    Query,
    deep_merge,
    make_reply,
)
from pipeline.backends.providers.base import (
    AZURE_HOSTS,
    BEDROCK_HOSTS,
    CLIENT_ERRORS,
    NEUTRAL_STANDARD_FIELDS,
    NEUTRAL_TOP_K,
    NO_CREDIT_ADVICE,
    NO_THINKING_ADVICE,
    ErrorRule,
    HostedProvider,
    ProtocolSwitch,
    ServerProfile,
    StreamAssembler,
    StreamedChoice,
    unset_advice,
)
from pipeline.backends.providers.batch_api import (
    DAY_S,
    BatchApi,
    BatchResult,
    BatchTransport,
    RemoteBatch,
    list_newest_first,
    parse_timestamp,
    read_chunks,
)
from pipeline.backends.providers.finish_reasons import status_for_finish

_OFFICIAL_HOST = "api.anthropic.com"
_API_VERSION = "2026-10-21"
_LAST_VERSION_WITH_SAMPLING = "2023-06-01"  # later ones take no temperature, top_p or top_k
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_MIN_THINKING_BUDGET = 1024
_MIN_TOP_P_WHILE_THINKING = 0.95

_OFFICIAL_SERVER = ServerProfile()
# By the value of `server:`. Each comment names the entry's source in Anthropic's SDK.
_SERVERS = {
    # anthropic/lib/foundry.py
    "azure": ServerProfile(
        host_suffixes=AZURE_HOSTS,
        has_query_in_address=True,
        key_header="x-api-key",
        names_deployments=True,
    ),
    # anthropic/_cloud_clients/bedrock/_mantle.py
    "bedrock": ServerProfile(
        host_suffixes=BEDROCK_HOSTS, key_header="Authorization", key_prefix="Bearer "
    ),
}

_ERROR_RULES = (
    # From Anthropic's pages on errors and rate limits.
    ErrorRule(
        CLIENT_ERRORS,
        r"reached your specified|credit balance is too low",
        FailureKind.MODEL_STOPPED,
        NO_CREDIT_ADVICE,
    ),
    # A filter blocked the output, so it counts as a reply:
    # github.com/anthropics/claude-code/issues/31615
    ErrorRule([400], r"output blocked", "blocked"),
    # The key is not tied to one workspace.
    ErrorRule(
        CLIENT_ERRORS,
        r"anthropic-workspace-id",
        FailureKind.MODEL_STOPPED,
        "name the workspace, with `headers: {anthropic-workspace-id: ID}`",
    ),
)
# From Anthropic's page on errors.
_HTTP_STATUS_BY_ERROR_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class _AnthropicBatchApi(BatchApi):
    """Anthropic's batch API, modelled on resources/messages/batches.py of its SDK.

    A batch cannot be given a name, so the `nonce` (our random name for it) goes unused.
    """

    max_requests = 10_000  # 100,000 are allowed, but a smaller batch loses less if it expires
    completion_window_s = DAY_S
    results_retention_s = 29 * DAY_S
    file_delimiters = (b'{"requests":[', b",", b"]}")

    def request_line(self, request_id: str, body: dict[str, Any]) -> dict[str, Any]:
        return {"custom_id": request_id, "params": body}

    def parse_result(self, line: Any) -> BatchResult:
        """Return the outcome in one line of results. Its status is None if it was never run."""
        request_id = line["custom_id"]
        result = line["result"]
        if result["type"] == "succeeded":
            return BatchResult(request_id, 200, result["message"])
        if result["type"] == "errored":
            status = _HTTP_STATUS_BY_ERROR_TYPE.get(result["error"]["error"]["type"], 500)
            return BatchResult(request_id, status, result["error"])
        return BatchResult(request_id, status=None)

    async def upload(self, client: BatchTransport, file: IO[bytes], nonce: str) -> Any:
        """Return the file itself, since the requests are sent as the body of `create`."""
        return file

    async def create(
        self, client: BatchTransport, uploaded: Any, nonce: str, model_id: str
    ) -> RemoteBatch:
        """Start a batch of the requests in the open file `uploaded`."""
        size = uploaded.seek(0, os.SEEK_END)
        headers = {"Content-Type": "application/json", "Content-Length": str(size)}
        url = _batches_url(client)
        batch = await client.json("POST", url, headers=headers, data=read_chunks(uploaded))
        return _parse_batch(batch)

    async def get(self, client: BatchTransport, batch_id: str) -> RemoteBatch:
        return _parse_batch(await client.json("GET", _batch_url(client, batch_id)))

    async def cancel(self, client: BatchTransport, batch_id: str) -> None:
        await client.json("POST", f"{_batch_url(client, batch_id)}/cancel")

    async def download(self, client: BatchTransport, batch: RemoteBatch, into: IO[bytes]) -> None:
        """Write the batch's results, always fetched from the host of the model's base URL."""
        url = batch.results
        # Behind a gateway, `results_url` names a host that our key is not for.
        if not url or not client.is_same_origin(url):
            url = f"{_batch_url(client, batch.id)}/results"
        await client.download(url, into)

    def list_batches(self, client: BatchTransport, since: float) -> AsyncIterator[RemoteBatch]:
        url = _batches_url(client)
        return list_newest_first(
            client, url, cursor_parameter="after_id", parse_batch=_parse_batch, since=since
        )


def _batches_url(client: BatchTransport) -> str:
    return f"{client.base_url}/v1/messages/batches"


def _batch_url(client: BatchTransport, batch_id: str) -> str:
    return f"{_batches_url(client)}/{quote(batch_id, safe='')}"


def _parse_batch(batch: Any) -> RemoteBatch:
    """Return the state that one of Anthropic's batch objects describes."""
    counts = batch["request_counts"]
    is_over = batch["processing_status"] == "ended"
    return RemoteBatch(
        id=batch["id"],
        created_at=parse_timestamp(batch["created_at"]),
        is_over=is_over,
        is_complete=is_over,  # every request has a result, if only that it expired
        request_count=sum(counts.values()),
        answered=counts["succeeded"],
        results=batch.get("results_url"),
    )


class AnthropicProvider(HostedProvider):
    """Builds Messages requests, and reads their responses."""

    name = "anthropic"
    display_name = "Anthropic"
    base_url = f"https://{_OFFICIAL_HOST}"
    key_variable = "ANTHROPIC_API_KEY"

    supports_streaming = True
    batch_api = _AnthropicBatchApi()

    servers = _SERVERS
    # An unknown server is taken to serve an open model. Its `neutral` fields override any sampling
    # defaults of its own, so that it samples the model's whole distribution.
    unknown_server = ServerProfile(
        neutral=NEUTRAL_STANDARD_FIELDS | NEUTRAL_TOP_K, uses_chat_templates=True
    )
    # llama.cpp's Messages endpoint drops `min_p` and the penalties, so its own defaults would apply.
    protocol_switch = ProtocolSwitch(
        server_header="llama.cpp",
        problem="llama.cpp cuts the distribution on this protocol; use `backend: openai` and its /v1",
        backend="openai",
        server="llama.cpp",
        path="/v1",
    )
    error_rules = _ERROR_RULES
    rate_limit_headers: ClassVar[Mapping[str, str]] = {
        "anthropic-ratelimit-requests-limit": "requests",
        "anthropic-ratelimit-tokens-limit": "tokens",
        "anthropic-ratelimit-input-tokens-limit": "input_tokens",
        "anthropic-ratelimit-output-tokens-limit": "output_tokens",
    }

    def url(self, base_url: str, model_id: str, *, stream: bool) -> str:
        return f"{base_url}/v1/messages"

    def headers(self, key: str | None, query: Query) -> dict[str, str]:
        """Return the API version and the key. A query with sampling fields needs an old version."""
        if any(query.has_setting(name) for name in ("temperature", "top_p", "top_k")):
            headers = {"anthropic-version": _LAST_VERSION_WITH_SAMPLING}
            if key:
                headers["x-api-key"] = key
        else:
            headers = {"anthropic-version": _API_VERSION}
            if key:
                headers["Authorization"] = f"Bearer {key}"
        return headers

    def body(self, model_id: str, query: Query, max_tokens: int | None) -> dict[str, Any]:
        """Return the body of a request, in which the system prompt has a field of its own."""
        turns = [message for message in query.messages if message["role"] != "system"]
        body = {"model": model_id, "messages": turns, **query.sampling, "max_tokens": max_tokens}
        has_system_prompt = len(turns) < len(query.messages)
        if has_system_prompt:  # it is always the first message
            body["system"] = query.messages[0]["content"]
        return deep_merge(body, query.extra)

    def with_streaming(self, body: dict[str, Any], *, stream: bool) -> dict[str, Any]:
        return body | {"stream": stream}

    def new_stream(self) -> StreamAssembler:
        return _AnthropicStream()

    def token_counts(self, response: Any) -> tuple[Any, Any]:
        """Return the counts of input tokens (cached ones included) and output tokens, or Nones."""
        usage = response.get("usage")
        if not usage:
            return None, None
        return sum(usage.get(name) or 0 for name in _INPUT_COUNTS), usage.get("output_tokens")

    def parse_response(self, response: Any) -> Completion:
        """Return the completion in a successful response, which always has one reply.

        An unknown stop reason gives it the status FAILED, which hosted/responses.py then handles.
        """
        blocks = response["content"]
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        # These include `redacted_thinking` blocks, whose text is withheld.
        thoughts = [block.get("thinking") or "" for block in blocks if "thinking" in block["type"]]
        reasoning = "\n".join(filter(None, thoughts))
        stop_reason = response.get("stop_reason")
        usage = response.get("usage") or {}
        thinking_tokens = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
        input_tokens, output_tokens = self.token_counts(response)
        return Completion(
            [make_reply(status_for_finish(stop_reason), text, stop_reason, reasoning)],
            response.get("model"),
            input_tokens,
            output_tokens,
            usage,
            # With no count, each block counts as one token, to show that the model did think.
            reasoning_tokens=thinking_tokens or len(thoughts),
            id=response.get("id"),
            cache_write_tokens=usage.get("cache_creation_input_tokens") or 0,
        )

    def guess_server(self, base_url: str, model_id: str, *, self_hosted: bool) -> ServerProfile:
        """Return Anthropic's own profile for its address, and for Claude behind any gateway."""
        host = urlsplit(base_url).hostname or ""
        if host.endswith(_OFFICIAL_HOST) or "claude" in model_id.lower():
            return _OFFICIAL_SERVER
        return self.unknown_server

    def refused_settings(
        self, model_id: str, server: ServerProfile, sampling: dict[str, Any], extra: dict[str, Any]
    ) -> Iterator[str]:
        """Yield the cause and the fix for each setting that a Claude model refuses."""
        facts = facts_of(model_id)
        # Only Claude models have this fact, so it also tells them from open models on this API.
        if not facts.limits_sampling_while_thinking:
            return
        if "temperature" in sampling and "top_p" in sampling:
            yield f"{model_id} takes `temperature` or `top_p`, not both; {unset_advice('top_p')}"

        thinking = extra.get("thinking")
        if not isinstance(thinking, dict):
            thinking = {}
        thinking_type = thinking.get("type")
        if thinking_type in facts.refused_thinking:
            yield (
                f"{model_id} refuses `thinking: {{type: {thinking_type}}}`; use `adaptive`, or the "
                "switches of its preset if it has one"
            )

        is_thinking = thinking_type not in (None, "disabled")
        for setting in _changed_sampling_settings(sampling):
            cause = f"{model_id} refuses a changed `{setting}`"
            if facts.fixes_sampling:
                yield f"{cause}; {unset_advice(setting)}"
            elif is_thinking:
                yield f"{cause} while thinking; {unset_advice(setting)}, {NO_THINKING_ADVICE}"

        budget = thinking.get("budget_tokens")
        max_tokens = sampling.get("max_tokens", DEFAULT_MAX_TOKENS)
        has_budget = is_thinking and isinstance(budget, int)
        if has_budget and not _MIN_THINKING_BUDGET <= thinking["budget_tokens"] < max_tokens:
            yield (
                f"its thinking budget of {budget:,} must be at least {_MIN_THINKING_BUDGET:,} and "
                f"under `max_tokens`, which is {max_tokens:,}; change either, or "
                f"{unset_advice('max_tokens')}"
            )


def _changed_sampling_settings(sampling: dict[str, Any]) -> list[str]:
    """Return the names of the settings that are outside what Claude takes while it thinks."""
    changed = []
    if sampling.get("temperature", 1) != 1:
        changed.append("temperature")
    if sampling.get("top_p", 1) < _MIN_TOP_P_WHILE_THINKING:
        changed.append("top_p")
    if "top_k" in sampling:
        changed.append("top_k")
    return changed


class _AnthropicStream:
    """Joins the events of one streamed message."""

    def __init__(self) -> None:
        self._message: dict[str, Any] = {"usage": {}}
        # Each content block's type and the pieces of its text, by the block's index.
        self._blocks: dict[int, tuple[str, list[str]]] = {}

    def add(self, event: Any) -> None:
        """Take in one event. Types that carry nothing, such as `ping`, are ignored."""
        event_type = event.get("type")
        if event_type == "message_start":
            self._message |= event["message"]
            # This event's count of output tokens is only the count so far. It is discarded, so that
            # a stream that breaks is not charged as if that count were final.
            self._message["usage"] = (self._message["usage"] or {}) | {"output_tokens": None}
        elif event_type == "content_block_start":
            block = event["content_block"]
            self._blocks[int(event["index"])] = (str(block["type"]), [_text_or_thinking(block)])
        elif event_type == "content_block_delta":
            _, pieces = self._blocks[event["index"]]
            pieces.append(_text_or_thinking(event["delta"]))
        elif event_type == "message_delta":
            for name, count in (event.get("usage") or {}).items():
                if count is not None:
                    self._message["usage"][name] = count
            self._message["stop_reason"] = event["delta"].get("stop_reason")

    def choices(self) -> list[StreamedChoice]:
        """Return the message's one choice, with the non-empty pieces of its text blocks."""
        choice = StreamedChoice()
        for block_type, pieces in self._blocks.values():
            if block_type == "text":
                choice.pieces += filter(None, pieces)
        return [choice]

    def response(self) -> dict[str, Any]:
        """Return the JSON that the response would have had if it had not been streamed."""
        blocks = []
        for block_type, pieces in self._blocks.values():
            text_field = "text" if block_type == "text" else "thinking"
            blocks.append({"type": block_type, text_field: "".join(pieces)})
        return self._message | {"content": blocks}


def _text_or_thinking(block: Any) -> str:
    """Return the text of a content block or of a delta, whether it is answer or thinking."""
    text = block.get("text") or block.get("thinking") or ""
    if not isinstance(text, str):
        raise TypeError("text that is not text")
    return text
