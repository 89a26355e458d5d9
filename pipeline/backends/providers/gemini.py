"""Google's Gemini API (generateContent): its capabilities, wire format and batch API."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import IO, Any, ClassVar
from urllib.parse import quote

import msgspec

from pipeline.backends.failure import FailureKind
from pipeline.backends.protocol import Completion, Query, Reply, deep_merge, make_reply
from pipeline.backends.providers.base import (
    BAD_KEY_ADVICE,
    CLIENT_ERRORS,
    NEUTRAL_TOP_P,
    NO_CREDIT_ADVICE,
    ErrorRule,
    HostedProvider,
    ServerProfile,
    StreamAssembler,
    StreamedChoice,
)
from pipeline.backends.providers.batch_api import (
    DAY_S,
    PAGE_SIZE,
    BatchApi,
    BatchResult,
    BatchTransport,
    RemoteBatch,
    parse_timestamp,
    read_chunks,
)
from pipeline.backends.providers.finish_reasons import status_for_finish

# Gemini's names for our sampling settings, and for the speakers in a conversation.
_SETTING_NAMES = {"temperature": "temperature", "top_p": "topP", "top_k": "topK"}
_SPEAKER_NAMES = {"user": "user", "assistant": "model"}

_ERROR_RULES = (
    # A daily quota, no quota at all, or a spending cap. Each comes as a 429.
    ErrorRule(
        CLIENT_ERRORS,
        r"PerDay|\blimit: 0(?![\d.])|spend(ing)? cap|credits are depleted",
        FailureKind.MODEL_STOPPED,
        NO_CREDIT_ADVICE,
    ),
    ErrorRule([400], r"API_KEY_INVALID", FailureKind.MODEL_STOPPED, BAD_KEY_ADVICE),
)

_DISPLAY_NAME_PREFIX = "mindread-"  # comes before our nonce, the batch's random name
_FINAL_BATCH_STATES = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
# Errors in a batch have the codes of google/rpc/code.proto, which gives each one's HTTP status.
_RPC_CANCELLED = 1
_RPC_RESOURCE_EXHAUSTED = 8
_HTTP_STATUS_BY_RPC_CODE = {
    3: 400,
    4: 504,
    5: 404,
    7: 403,
    8: 429,
    9: 400,
    11: 400,
    14: 503,
    16: 401,
}


def _model_url(base_url: str, model_id: str, method: str) -> str:
    """Return the address of one of a model's methods, such as `generateContent`."""
    name = quote(model_id.removeprefix("models/"), safe="")
    # The SDK now defaults to v1, but only v1beta has every model and alias.
    return f"{base_url}/v1beta/models/{name}:{method}"


class _GeminiBatchApi(BatchApi):
    """Gemini's batch API, modelled on batches.py and files.py of Google's SDK."""

    max_requests = 5_000  # kept low, since a batch that expires gives no results at all
    completion_window_s = 2 * DAY_S
    results_retention_s = 42 * DAY_S

    def request_line(self, request_id: str, body: dict[str, Any]) -> dict[str, Any]:
        return {"key": request_id, "request": body}

    def parse_result(self, line: Any) -> BatchResult:
        """Return the outcome in one line of results. Its status is None if it was never run."""
        request_id = line.get("key") or line["metadata"]["key"]
        if "response" in line:
            return BatchResult(request_id, 200, line["response"])
        error = line.get("error") or line["status"]
        code = error.get("code", 0)
        if code == _RPC_CANCELLED:
            return BatchResult(request_id, status=None)
        is_http_status = code >= 400  # RPC codes are all far smaller
        status = code if is_http_status else _HTTP_STATUS_BY_RPC_CODE.get(code, 500)
        return BatchResult(request_id, status, {"error": error})

    async def upload(self, client: BatchTransport, file: IO[bytes], nonce: str) -> Any:
        """Upload the requests by Google's two-step protocol, and return the new file's name."""
        size = str(file.seek(0, os.SEEK_END))
        _, response_headers = await client.json_and_headers(
            "POST",
            f"{client.base_url}/upload/v1beta/files",
            headers={
                "X-Goog-Upload-Protocol": "resumable",
                "X-Goog-Upload-Command": "start",
                "X-Goog-Upload-Header-Content-Length": size,
                "X-Goog-Upload-Header-Content-Type": "application/jsonl",
            },
            json={"file": {"displayName": _DISPLAY_NAME_PREFIX + nonce}},
        )
        uploaded = await client.json(
            "POST",
            response_headers["x-goog-upload-url"],
            headers={
                "X-Goog-Upload-Command": "upload, finalize",
                "X-Goog-Upload-Offset": "0",
                "Content-Length": size,
            },
            data=read_chunks(file),
        )
        return uploaded["file"]["name"]

    async def create(
        self, client: BatchTransport, uploaded: Any, nonce: str, model_id: str
    ) -> RemoteBatch:
        """Start a batch of the requests in the file whose name is `uploaded`."""
        batch = {"displayName": _DISPLAY_NAME_PREFIX + nonce, "inputConfig": {"fileName": uploaded}}
        url = _model_url(client.base_url, model_id, "batchGenerateContent")
        return _parse_batch(await client.json("POST", url, json={"batch": batch}))

    async def get(self, client: BatchTransport, batch_id: str) -> RemoteBatch:
        return _parse_batch(await client.json("GET", _resource_url(client, batch_id)))

    async def cancel(self, client: BatchTransport, batch_id: str) -> None:
        await client.json("POST", f"{_resource_url(client, batch_id)}:cancel")

    async def download(self, client: BatchTransport, batch: RemoteBatch, into: IO[bytes]) -> None:
        """Write the batch's results as JSON lines, whether they are in a file or came inline."""
        file_name = batch.results.get("responsesFile")
        if file_name:
            await client.download(f"{_resource_url(client, file_name)}:download?alt=media", into)
        inline_results = batch.results.get("inlinedResponses") or {}
        for result in inline_results.get("inlinedResponses") or []:
            into.write(msgspec.json.encode(result) + b"\n")

    async def list_batches(
        self, client: BatchTransport, since: float
    ) -> AsyncIterator[RemoteBatch]:
        """Yield all of the account's batches, however old, since no order is promised."""
        url = _resource_url(client, "batches")
        cursor: dict[str, str] = {}
        while True:
            page = await client.json("GET", url, params={"pageSize": PAGE_SIZE, **cursor})
            for operation in page.get("operations") or []:
                yield _parse_batch(operation)
            if not page.get("nextPageToken"):
                return
            cursor = {"pageToken": page["nextPageToken"]}


def _resource_url(client: BatchTransport, name: str) -> str:
    """Return the address of a resource with a name such as `batches/123` or `files/abc`."""
    return f"{client.base_url}/v1beta/{quote(name, safe='/')}"


def _parse_batch(operation: Any) -> RemoteBatch:
    """Return the state of a batch, which Gemini reports as a long-running operation."""
    batch = operation["metadata"]
    error = operation.get("error") or {}
    state = batch.get("state", "").rpartition("_")[2]  # the last word of BATCH_STATE_SUCCEEDED
    refusal = None
    if state == "FAILED":
        refusal = error.get("message") or "it failed"
    return RemoteBatch(
        id=operation["name"],
        created_at=parse_timestamp(batch["createTime"]),
        is_over=state in _FINAL_BATCH_STATES,
        is_complete=state == "SUCCEEDED",
        nonce=batch.get("displayName", "").removeprefix(_DISPLAY_NAME_PREFIX),
        refusal=refusal,
        queue_is_full=error.get("code") == _RPC_RESOURCE_EXHAUSTED,
        results=batch.get("output") or {},
    )


class GeminiProvider(HostedProvider):
    """Builds generateContent requests, and reads their responses."""

    name = "gemini"
    display_name = "Gemini"
    base_url = "https://generativelanguage.googleapis.com"
    key_variable = "GEMINI_API_KEY"

    supports_multiple_choices = True
    supports_streaming = True  # which the URL asks for, not the body
    batch_api = _GeminiBatchApi()
    tier_field = "serviceTier"
    # As multiples of the standard price, from litellm 1.115's model table.
    tier_rates: ClassVar[Mapping[str, float]] = {"standard": 1.0, "flex": 0.5, "priority": 1.8}

    # Gemini lists no servers, so this profile is also that of Google's own. Its default topP of 0.95
    # would cut off the distribution, so a `top_p` of 1 is sent unless the study sets another.
    unknown_server = ServerProfile(neutral=NEUTRAL_TOP_P)
    error_rules = _ERROR_RULES

    def url(self, base_url: str, model_id: str, *, stream: bool) -> str:
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return _model_url(base_url, model_id, method)

    def headers(self, key: str | None, query: Query) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def body(self, model_id: str, query: Query, max_tokens: int | None) -> dict[str, Any]:
        """Return the body of a request for one sample. `query.extra` overrides other fields."""
        config = {
            _SETTING_NAMES[setting]: value
            for setting, value in query.sampling.items()
            if setting in _SETTING_NAMES
        }
        config["maxOutputTokens"] = max_tokens
        body: dict[str, Any] = {"contents": [], "generationConfig": config}
        for message in query.messages:
            parts = [{"text": message["content"]}]
            if message["role"] == "system":
                body["systemInstruction"] = {"parts": parts}
            else:
                body["contents"].append({"role": _SPEAKER_NAMES[message["role"]], "parts": parts})
        return deep_merge(body, query.extra)

    def with_choice_count(self, body: dict[str, Any], count: int) -> dict[str, Any]:
        if count > 1:
            return deep_merge(body, {"generationConfig": {"candidateCount": count}})
        return body

    def new_stream(self) -> StreamAssembler:
        return _GeminiStream()

    def token_counts(self, response: Any) -> tuple[Any, Any]:
        """Return the counts of input tokens and of output with thinking. A missing one is None."""
        usage = response.get("usageMetadata") or {}
        input_tokens = usage.get("promptTokenCount")
        # The candidates' count sometimes includes thinking and sometimes not; the total is safe.
        if input_tokens is not None and "totalTokenCount" in usage:
            return input_tokens, usage["totalTokenCount"] - input_tokens
        if "candidatesTokenCount" in usage:
            thinking_tokens = usage.get("thoughtsTokenCount") or 0
            return input_tokens, usage["candidatesTokenCount"] + thinking_tokens
        return input_tokens, None

    def parse_response(self, response: Any) -> Completion:
        """Return the completion in a successful response. A blocked prompt gives one reply."""
        replies = [_parse_candidate(candidate) for candidate in response.get("candidates") or []]
        if not replies:
            replies = [Reply("blocked", "", None, response["promptFeedback"]["blockReason"])]
        usage = response.get("usageMetadata") or {}
        input_tokens, output_tokens = self.token_counts(response)
        return Completion(
            replies,
            response.get("modelVersion"),
            input_tokens,
            output_tokens,
            usage,
            reasoning_tokens=usage.get("thoughtsTokenCount") or 0,
            id=response.get("responseId"),
            tier=usage.get("serviceTier"),
        )

    def refused_settings(
        self, model_id: str, server: ServerProfile, sampling: dict[str, Any], extra: dict[str, Any]
    ) -> Iterator[str]:
        """Yield the cause and the fix if the request sets the amount of thinking in two ways."""
        config = extra.get("generationConfig")
        thinking = config.get("thinkingConfig") if isinstance(config, dict) else None
        if isinstance(thinking, dict) and {"thinkingLevel", "thinkingBudget"} <= thinking.keys():
            yield "Gemini takes `thinkingLevel` or `thinkingBudget`, not both; remove one"


def _parse_candidate(candidate: Any) -> Reply:
    text, thoughts = _text_and_thoughts(candidate)
    finish_reason = candidate.get("finishReason")
    return make_reply(status_for_finish(finish_reason), text, finish_reason, thoughts)


def _text_and_thoughts(candidate: Any) -> tuple[str, str]:
    """Return a candidate's answer and its thoughts, each joined from its parts."""
    parts = (candidate.get("content") or {}).get("parts") or []
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    thoughts = "".join(part.get("text", "") for part in parts if part.get("thought"))
    return text, thoughts


class _GeminiStream:
    """Joins the events of one streamed response. Each event is shaped like a whole response."""

    def __init__(self) -> None:
        self._latest_fields: dict[str, Any] = {}  # each top-level field's latest value
        # By a candidate's index: the text and the thoughts of each event, and why it ended.
        self._pieces: dict[int, list[tuple[str, str]]] = defaultdict(list)
        self._finish_reasons: dict[int, Any] = {}

    def add(self, event: Any) -> None:
        """Take in one event, with the next piece of any of the candidates."""
        self._latest_fields |= event
        for position, candidate in enumerate(event.get("candidates") or ()):
            index = int(candidate.get("index", position))
            self._pieces[index].append(_text_and_thoughts(candidate))
            earlier_reason = self._finish_reasons.get(index)
            self._finish_reasons[index] = candidate.get("finishReason") or earlier_reason

    def choices(self) -> list[StreamedChoice]:
        """Return the non-empty pieces of each candidate's answer."""
        choices = []
        for pieces in self._pieces.values():
            choices.append(StreamedChoice([text for text, _ in pieces if text]))
        return choices

    def response(self) -> dict[str, Any]:
        """Return the JSON that the response would have had if it had not been streamed."""
        candidates = []
        for index in sorted(self._pieces):
            texts, thoughts = zip(*self._pieces[index], strict=True)
            parts = [{"text": "".join(texts)}, {"text": "".join(thoughts), "thought": True}]
            finish_reason = self._finish_reasons[index]
            candidates.append({"content": {"parts": parts}, "finishReason": finish_reason})
        return self._latest_fields | {"candidates": candidates}
