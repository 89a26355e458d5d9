"""The exact method through a vLLM server, from the log-probabilities of a pre-filled prompt."""

from collections.abc import Sequence
from typing import Any

from pipeline.backends.failure import Failure, Kind
from pipeline.backends.hosted import openai
from pipeline.backends.hosted.body import ODD_SHAPE
from pipeline.backends.hosted.http import Caller
from pipeline.backends.hosted.invariants import check_probabilities
from pipeline.backends.options import Tokens, option_totals, owners_of, spellings


async def option_probabilities(caller: Caller, prefix: str, options: Sequence[str]) -> list[float]:
    """`caller` has the request for one token, with no pre-fill."""
    context, _ = await _scored(caller, prefix)
    endings, logs = [], {}
    for position, spelling in spellings(options, prefix):
        tokens, own_logs = await _scored(caller, prefix + spelling)
        if tokens[: len(context)] != context or len(tokens) == len(context):
            raise Failure(
                Kind.REFUSED,
                f"`{spelling}` joins the prompt's last token; end `answer_prefix` otherwise",
            )
        endings.append((position, ending := tokens[len(context) :]))
        logs[ending] = sum(own_logs[len(context) :])
    owners = owners_of(endings, options)
    # A log-probability above zero is a fault too, and must not overflow before it is named.
    option_logs = [min(logs[ending], 10.0) for ending in owners]
    totals = option_totals(owners, option_logs)
    check_probabilities(option_logs, totals)
    return totals


async def _scored(caller: Caller, prefill: str) -> tuple[Tokens, list[float]]:
    """The prompt's tokens, each with its log-probability. Those never depend on the temperature."""
    asked = {"prompt_logprobs": 0, "return_token_ids": True}
    reply: Any = await caller.call_with(openai.prefilled(caller.request.body, prefill) | asked)
    try:
        tokens = tuple(reply["prompt_token_ids"])
        later = zip(tokens[1:], reply["prompt_logprobs"][1:], strict=True)
        return tokens, [0.0, *(float(entry[str(token)]["logprob"]) for token, entry in later)]
    except ODD_SHAPE:
        raise Failure(Kind.REFUSED, "it gave no `prompt_logprobs`; is it really vLLM?") from None
