"""Recognising the one kind of server that a request's seed crashes: vLLM before 0.36, on a CPU.

When it splits a seeded prompt over two steps, it calls `Generator.get_offset`, which only a GPU has.
"""

import random
import re
from contextlib import suppress

from pipeline.backends.failure import Failure
from pipeline.backends.hosted.http import Caller
from storage.schema import opening

_FIXED_IN = (0, 36)
# Only official builds have `+cpu` in their version. The others show the CPU's cache settings.
_CPU_CACHE = re.compile(
    r'^vllm:cache_config_info.*(\bblock_size="128"|kv_cache_memory_bytes="\d)', re.MULTILINE
)


async def crashes_on_seeds(caller: Caller) -> bool:
    """Raise Failure if the server cannot be reached."""
    version = await caller.get_page("/version")
    number = re.search(r'"version": ?"(\d+)\.(\d+)', version)
    if number is None or (int(number[1]), int(number[2])) >= _FIXED_IN:
        return False
    return "cpu" in version or _CPU_CACHE.search(await caller.get_page("/metrics")) is not None


async def advance_random_stream(caller: Caller) -> None:
    """Use up a random amount of the server's own stream, which is the same after every start."""
    body = {"model": caller.request.body["model"], "messages": opening(None, "Hello")}
    amount = {"n": random.randint(1, 16), "max_tokens": random.randint(1, 16), "ignore_eos": True}
    with suppress(Failure):
        await caller.call_with(body | amount | {"temperature": 1.0})
