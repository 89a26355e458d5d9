"""Checks whether a server's chat template passes on a system prompt and a pre-fill.

A pre-fill is text that the reply is made to begin with. If the template drops either part, a variant
(a condition of the study) that relies on it would be a copy of the default variant under another
name. The rendered prompt cannot be seen from outside, so each check compares short calls that differ
only in that part.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.hosted.body import MALFORMED_JSON_ERRORS
from pipeline.backends.hosted.http import RequestSender
from pipeline.backends.protocol import Query, Usage
from pipeline.backends.providers.registry import PROVIDERS
from storage.prompts import first_turn

_SHORT_TEXT = "Say hi."
_LONG_TEXT = "Say hi. Please keep it as short as you can, with no more words than that one."
_MAX_TOKENS = 16  # some servers take no fewer
_PROMPT_FIELDS = ("messages", "system", "continue_final_message", "add_generation_prompt")
# A check is not streamed, and a thinking budget would not fit in its few tokens.
_OMITTED_FIELDS = ("stream_options", "thinking")

Retry = Callable[..., Awaitable[Any]]  # calls a function with its arguments until it succeeds


class TemplateCheck:
    """Probes one server with copies of the sender's request, which must already have succeeded."""

    def __init__(self, sender: RequestSender, retry: Retry) -> None:
        self.usage: list[Usage] = []  # of each call that it has made, for the caller to charge
        self._sender = sender
        self._retry = retry
        self._provider = PROVIDERS[sender.request.backend]

    async def run(self, part: str) -> Failure | None:
        """Return a failure if `part` ("system" or "prefill") plainly does not reach the model."""
        try:
            if part == "system" and await self._drops_system_prompt():
                return Failure(FailureKind.NOT_APPLIED, "the server leaves out system prompts")
            if part == "prefill" and await self._starts_new_reply_after_prefill():
                problem = "the server starts a new reply after a pre-fill; use `backend: vllm`"
                return Failure(FailureKind.NOT_APPLIED, problem)
        except (Failure, *MALFORMED_JSON_ERRORS):
            pass  # calls that fail are no evidence against the server, so it passes
        return None

    async def _drops_system_prompt(self) -> bool:
        """Return whether a longer system prompt adds no tokens, though a longer user message does."""
        baseline = await self._count_prompt_tokens(system=_SHORT_TEXT, user=_SHORT_TEXT)
        if not baseline:
            return False
        if await self._count_prompt_tokens(system=_LONG_TEXT, user=_SHORT_TEXT) != baseline:
            return False
        # Unless a longer user message raises the count, the server's counts prove nothing.
        return await self._count_prompt_tokens(system=_SHORT_TEXT, user=_LONG_TEXT) > baseline

    async def _starts_new_reply_after_prefill(self) -> bool:
        """Return whether the prompt ends with the same token after two different pre-fills.

        The template has then closed the pre-filled message. vLLM does so for gpt-oss.
        """
        last_tokens = set()
        for prefill in ("Answer: red", "Answer: 7"):
            response = await self._send(
                first_turn(None, _SHORT_TEXT), prefill, return_token_ids=True
            )
            last_tokens.add(response["prompt_token_ids"][-1])
        return len(last_tokens) == 1

    async def _count_prompt_tokens(self, *, system: str, user: str) -> int:
        """Return the server's count of input tokens for these messages, or 0 if it gives none."""
        response = await self._send(first_turn(system, user))
        input_tokens, _ = self._provider.token_counts(response)
        return int(input_tokens or 0)

    async def _send(self, messages: list[dict[str, str]], prefill: str = "", **fields: Any) -> Any:
        """Send the usual request with this prompt, a low cap and any further `fields`.

        Record the call's usage, and return the response's JSON.
        """
        usual_body = self._sender.request.body
        query = Query(messages, prefill, sampling={}, extra={})
        prompt_body = self._provider.body(usual_body["model"], query, _MAX_TOKENS)

        replaced = (*_PROMPT_FIELDS, *_OMITTED_FIELDS)
        body = {name: value for name, value in usual_body.items() if name not in replaced}
        body |= {name: prompt_body[name] for name in _PROMPT_FIELDS if name in prompt_body}
        cap_field = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
        body[cap_field] = _MAX_TOKENS
        if "stream" in body:
            body["stream"] = False

        response = await self._retry(self._sender.call_with, body | fields)
        input_tokens, output_tokens = self._provider.token_counts(response)
        self.usage.append(Usage(int(input_tokens or 0), int(output_tokens or 0)))
        return response
