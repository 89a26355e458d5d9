"""Calls that only a vLLM server needs or answers: scoring options, and a check on seeds.

The exact method reads each option's probability from the model. Through a vLLM server, it pre-fills
the reply with each spelling of each option, and sums the log-probabilities of those tokens.

A request's seed crashes vLLM before 0.36 on a CPU. When it splits a seeded prompt over two steps, it
calls `Generator.get_offset`, which only a GPU has. Such a server is therefore sent no seeds.
"""

import math
import random
import re
from collections.abc import Sequence
from contextlib import suppress

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.hosted.body import MALFORMED_JSON_ERRORS
from pipeline.backends.hosted.http import RequestSender
from pipeline.backends.options import (
    Tokens,
    ends_in_opening_symbol,
    option_index_by_tokens,
    option_totals,
    spellings,
)
from pipeline.backends.providers.openai.provider import with_prefill
from storage.prompts import first_turn

# The options may total a little over 1, since each is scored by a call of its own, and 16-bit
# arithmetic rounds each call differently.
_MAX_TOTAL_PROBABILITY = 1.1
# A log-probability above zero is the server's fault. It is clipped to this value, at which `exp`
# cannot overflow, and the total still fails the check above.
_MAX_LOG_PROBABILITY = 10.0

_SEEDS_FIXED_IN_VERSION = (0, 36)
# Only official builds have `+cpu` in their version. Other CPU builds are recognised by the cache
# settings on their /metrics page.
_CPU_CACHE_METRIC = re.compile(
    r'^vllm:cache_config_info.*(\bblock_size="128"|kv_cache_memory_bytes="\d)', re.MULTILINE
)


async def option_probabilities(
    sender: RequestSender, prefix: str, options: Sequence[str]
) -> list[float]:
    """Return the probability that a reply which begins with `prefix` goes on with each option.

    The sender's request must be for one token, with no pre-fill.
    """
    prefix_tokens, _ = await _score_prompt(sender, prefix)
    encoded_spellings = []  # for each spelling, its option's index and its tokens
    log_probability_by_tokens = {}
    for index, spelling in spellings(options, prefix):
        tokens, token_log_probabilities = await _score_prompt(sender, prefix + spelling)
        spelling_tokens = tokens[len(prefix_tokens) :]
        if tokens[: len(prefix_tokens)] != prefix_tokens or not spelling_tokens:
            if ends_in_opening_symbol(prefix) and not spelling.startswith(" "):
                continue  # The option is still scored after a space.
            raise Failure(
                FailureKind.REFUSED,
                f"`{spelling}` joins the prompt's last token; end `answer_prefix` otherwise",
            )
        encoded_spellings.append((index, spelling_tokens))
        log_probability_by_tokens[spelling_tokens] = sum(
            token_log_probabilities[len(prefix_tokens) :]
        )

    index_by_tokens = option_index_by_tokens(encoded_spellings, options)
    log_probabilities = [
        min(log_probability_by_tokens[spelling_tokens], _MAX_LOG_PROBABILITY)
        for spelling_tokens in index_by_tokens
    ]
    totals = option_totals(index_by_tokens, log_probabilities)
    if any(map(math.isnan, log_probabilities)) or sum(totals) > _MAX_TOTAL_PROBABILITY:
        raise Failure(
            FailureKind.REFUSED,
            f"by its `prompt_logprobs`, the options total {sum(totals):.0%}; upgrade the server, or "
            "start it without prefix caching",
        )
    return totals


async def _score_prompt(sender: RequestSender, prefill: str) -> tuple[Tokens, list[float]]:
    """Return the tokens of the prompt with this pre-fill, and each token's log-probability.

    The log-probabilities do not depend on the temperature. The first token has none, and gets 0.
    """
    body = with_prefill(sender.request.body, prefill)
    # To vLLM, `prompt_logprobs: 0` means each prompt token's own log-probability and no others.
    response = await sender.call_with(body | {"prompt_logprobs": 0, "return_token_ids": True})
    try:
        tokens = tuple(response["prompt_token_ids"])
        log_probabilities = [0.0]
        for token, entry in zip(tokens[1:], response["prompt_logprobs"][1:], strict=True):
            log_probabilities.append(float(entry[str(token)]["logprob"]))
    except MALFORMED_JSON_ERRORS:
        problem = "it gave no `prompt_logprobs`; is it really vLLM?"
        raise Failure(FailureKind.REFUSED, problem) from None
    return tokens, log_probabilities


async def crashes_on_seeds(sender: RequestSender) -> bool:
    """Return whether the server is an old vLLM on a CPU. Raise Failure if it cannot be reached."""
    version_page = await sender.get_page("/version")
    match = re.search(r'"version": ?"(\d+)\.(\d+)', version_page)
    if match is None or (int(match[1]), int(match[2])) >= _SEEDS_FIXED_IN_VERSION:
        return False
    if "cpu" in version_page:
        return True
    return _CPU_CACHE_METRIC.search(await sender.get_page("/metrics")) is not None


async def advance_random_stream(sender: RequestSender) -> None:
    """Use up a random amount of the server's own random numbers.

    Its random stream is the same after every start, so without seeds a restarted server would repeat
    its samples.
    """
    body = {
        "model": sender.request.body["model"],
        "messages": first_turn(None, "Hello"),
        "n": random.randint(1, 16),
        "max_tokens": random.randint(1, 16),
        "ignore_eos": True,
        "temperature": 1.0,
    }
    with suppress(Failure):
        await sender.call_with(body)
