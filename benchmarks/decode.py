"""The `transformers` engine's speed, against an earlier checkout and against `llama-server`.

python -m benchmarks.decode --baseline FOLDER [long] [llama] [thinking] [prompts] [prefilled]

FOLDER is a checkout of the commit to compare with, which runs in this environment. `llama` needs
llama.cpp's programs on PATH. `--tiny` only checks that the benchmark runs.
"""

import argparse
import functools
import json
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.local import (
    MAX_TOKENS,
    THREADS,
    matrix_multiply_rates,
    run_in_new_process,
    timed_sweep,
)
from benchmarks.many_prompts import MANY, write_q8_0
from benchmarks.measure import scratch_project

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"
THINKING = "HuggingFaceTB/SmolLM3-3B"
CHECKOUT = Path(__file__).parents[1]
# Each topic is asked about in two ways, one for each role, which makes two prompts.
TOPICS = ["a lighthouse keeper", "a lost map", "the last train", "a winter market"]
REQUESTS = [
    "Write a long story of at least 1,000 words about {topic}.",
    "Write a long and detailed essay, with many sections, on {topic}.",
]
SAMPLES_PER_PROMPT = 4


class Sizes(NamedTuple):
    """What the cases run on."""

    long_model: str = MEDIUM
    long_cap: int = 200
    llama_slots: tuple[int, ...] = (8, 16, 32)
    llama_flash_attention: tuple[str, ...] = ("off", "on")
    thinking_model: str = THINKING
    thinking_cap: int = 64
    many_prompts: dict = MANY
    prefilled_samples: int = 2048


TINY = Sizes(
    long_model=SMALL,
    long_cap=3,
    llama_slots=(16,),
    llama_flash_attention=("off",),
    thinking_model=SMALL,
    thinking_cap=6,
    many_prompts=MANY | {"wordings": 1, "samples": 1, "sampling": {"max_tokens": 1}},
    prefilled_samples=8,
)


def long_study(topics, cap):
    scenario = {
        "name": "long",
        "answer": "text",
        "actor": REQUESTS[0],
        "mentalizer": REQUESTS[1],
        "items": [{"topic": topic} for topic in topics],
    }
    return {"scenarios": [scenario], "samples": SAMPLES_PER_PROMPT, "sampling": {"max_tokens": cap}}


def sweep_in(checkout, model, study):
    """Time a sweep with the code of this checkout, in float32 on the CPU."""
    entry = {"backend": "transformers", "model": model, "likelihood": False, "gpus": 0}
    return timed_sweep(entry, study, checkout=checkout)


@functools.cache
def time_long_replies(checkout, model, cap):
    return sweep_in(checkout, model, long_study(TOPICS, cap))


def gflop_per_token(model):
    """Return the work in the model's linear layers for one decoded token."""
    import torch
    import transformers

    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(model)
        network = transformers.AutoModelForCausalLM.from_config(config)
    layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.Linear)]
    return 2 * sum(layer.weight.numel() for layer in layers) / 1e9


def long(baseline, sizes):
    """Print the share of the matrix-multiply rate. Prompts take time, but count as no work."""
    peaks = run_in_new_process(matrix_multiply_rates)
    work = run_in_new_process(gflop_per_token, sizes.long_model)
    for name, checkout in (("baseline", baseline), ("mindread", CHECKOUT)):
        timing = time_long_replies(checkout, sizes.long_model, sizes.long_cap)
        rate = work * timing.tokens_per_s
        shares = [f"{rate / peak:.0%} of {peak:.0f} with {way}" for way, peak in peaks.items()]
        print(
            f"long replies, {name}: {timing.output_tokens:,} tokens at {timing.tokens_per_s:.1f}/s; "
            f"{rate:.0f} GFLOP/s, {' and '.join(shares)}",
            flush=True,
        )


def llama_tokens_per_s(url, cap):
    """Send all the long study's requests to a warm server at once, and return their rate."""

    def count_tokens(prompt, max_tokens=cap):
        body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": max_tokens}
        body |= {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
        request = urllib.request.Request(
            f"{url}/v1/chat/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request) as response:
            return json.load(response)["usage"]["completion_tokens"]

    count_tokens("Hello.", max_tokens=2)
    prompts = [request.format(topic=topic) for topic in TOPICS for request in REQUESTS]
    prompts = sorted(prompts * SAMPLES_PER_PROMPT)
    began = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as pool:
        tokens = sum(pool.map(count_tokens, prompts))
    return tokens / (time.perf_counter() - began)


def llama(baseline, sizes):
    """Print the ratio to `llama-server` on Q8_0, which is timed with no pipeline around it."""
    from tests.support.llama_server import llama_server

    rates = {}
    with scratch_project() as project:
        weights = write_q8_0(sizes.long_model, project.folder)
        for slots in sizes.llama_slots:
            for flash in sizes.llama_flash_attention:
                options = ["-t", THREADS, "-np", slots, "-c", 512 * slots, "-fa", flash]
                with llama_server(weights, *map(str, options)) as url:
                    rates[slots, flash] = round(llama_tokens_per_s(url, sizes.long_cap), 1)
    print(f"llama-server, tokens/s by slots and flash attention: {rates}", flush=True)
    for name, checkout in (("baseline", baseline), ("mindread", CHECKOUT)):
        rate = time_long_replies(checkout, sizes.long_model, sizes.long_cap).tokens_per_s
        print(
            f"{name}: {rate:.1f} tokens/s, {rate / max(rates.values()):.2f}x its best", flush=True
        )


def thinking(baseline, sizes):
    """Print the decoding rate. A sweep with a cap of one token gives the time for the prompts."""
    rates = {}
    for name, checkout in (("baseline", baseline), ("mindread", CHECKOUT)):
        prefill, whole = (
            sweep_in(checkout, sizes.thinking_model, long_study(TOPICS[:2], cap))
            for cap in (1, sizes.thinking_cap)
        )
        if whole.took_s <= prefill.took_s:
            print(f"thinking, {name}: its decoding took too little time to measure", flush=True)
            return
        decoded_tokens = whole.output_tokens - prefill.output_tokens
        rates[name] = decoded_tokens / (whole.took_s - prefill.took_s)
        print(
            f"thinking, {name}: decodes {rates[name]:.2f} tokens/s; {whole.took_s:.0f} s in all, "
            f"of which prompts {prefill.took_s:.0f} s; loading {whole.loading_s:.0f} s",
            flush=True,
        )
    print(f"thinking: {rates['mindread'] / rates['baseline']:.1f}x", flush=True)


def compare_samples_per_s(title, baseline, study):
    before, now = (
        sweep_in(checkout, SMALL, study).samples_per_s for checkout in (baseline, CHECKOUT)
    )
    print(f"{title}: {now:.1f} samples/s, baseline {before:.1f} ({now / before:.2f}x)", flush=True)


def prompts(baseline, sizes):
    compare_samples_per_s("many prompts", baseline, sizes.many_prompts)


def prefilled(baseline, sizes):
    study = {
        "scenarios": ["hider_listed"],
        "variants": ["immediate"],
        "samples": sizes.prefilled_samples // 2,  # for each role
        "sampling": {"max_tokens": MAX_TOKENS},
    }
    compare_samples_per_s(f"{sizes.prefilled_samples:,} pre-filled samples", baseline, study)


CASES = {case.__name__: case for case in (long, llama, thinking, prompts, prefilled)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--baseline", type=Path, required=True)
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.baseline / "pipeline").is_dir():
        parser.error("--baseline must be a checkout of mindread")
    if not set(arguments.cases) <= set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}")
    for name in arguments.cases or CASES:
        CASES[name](arguments.baseline.resolve(), TINY if arguments.tiny else Sizes())


if __name__ == "__main__":
    main()
