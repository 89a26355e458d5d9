"""Whether a server's chat template passes on a system prompt and a pre-fill.

If it does not, the cell would be a copy of `default` under another name. The prompt cannot be seen
from outside, so each check compares two short calls that differ only in that part.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted.body import ODD_SHAPE
from pipeline.backends.hosted.http import Caller
from pipeline.backends.hosted.wire import WIRES
from pipeline.backends.protocol import Query, Usage
from storage.schema import opening

_SHORT = "Say hi."
_LONG = "Say hi. Please keep it as short as you can, with no more words than that one."
_MAX_TOKENS = 16  # some servers take no fewer
_PROMPT_FIELDS = ("messages", "system", "continue_final_message", "add_generation_prompt")

Retry = Callable[..., Awaitable[Any]]  # calls a function with its arguments until it succeeds


class TemplateCheck:
    """It is run after a call has succeeded, since it copies that request's other fields."""

    def __init__(self, caller: Caller, retry: Retry) -> None:
        self._caller, self._retry = caller, retry
        self._wire = WIRES[caller.request.backend]
        self.usage: list[Usage] = []  # of its own calls

    async def run(self, part: str) -> Failure | None:
        """Return why this part does not reach the model, or None unless that is plain."""
        try:
            if part == "system" and await self._drops_system_prompts():
                return Failure(Kind.NOT_APPLIED, "the server leaves out system prompts")
            if part == "prefill" and await self._closes_prefills():
                cause = "the server starts a new reply after a pre-fill; use `backend: vllm`"
                return Failure(Kind.NOT_APPLIED, cause)
        except (Failure, *ODD_SHAPE):
            pass  # a server that cannot answer these has shown nothing
        return None

    async def _drops_system_prompts(self) -> bool:
        plain = await self._prompt_tokens(_SHORT, _SHORT)
        if not plain or await self._prompt_tokens(_LONG, _SHORT) != plain:
            return False
        # A server whose counts never change has not shown it.
        return await self._prompt_tokens(_SHORT, _LONG) > plain

    async def _closes_prefills(self) -> bool:
        """vLLM does so for gpt-oss. The prompt's last token then does not depend on the pre-fill."""
        last_tokens = set()
        for prefill in ("Answer: red", "Answer: 7"):
            reply = await self._send(opening(None, _SHORT), prefill, return_token_ids=True)
            last_tokens.add(reply["prompt_token_ids"][-1])
        return len(last_tokens) == 1

    async def _prompt_tokens(self, system: str, user: str) -> int:
        return int(self._wire.tokens(await self._send(opening(system, user)))[0] or 0)

    async def _send(self, messages: list[dict[str, str]], prefill: str = "", **fields: Any) -> Any:
        usual = self._caller.request.body
        prompt = self._wire.body(usual["model"], Query(messages, prefill, {}, {}), _MAX_TOKENS)
        left_out = (*_PROMPT_FIELDS, "stream_options", "thinking")  # a budget must fit in the cap
        body = {name: value for name, value in usual.items() if name not in left_out}
        body |= {name: prompt[name] for name in _PROMPT_FIELDS if name in prompt}
        body["max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"] = (
            _MAX_TOKENS
        )
        if "stream" in body:
            body["stream"] = False
        reply = await self._retry(self._caller.call_with, body | fields)
        tokens_in, tokens_out = self._wire.tokens(reply)
        self.usage.append(Usage(int(tokens_in or 0), int(tokens_out or 0)))
        return reply
