"""The `transformers` engine on many prompts, and the likelihood method, on the 135M model.

python -m benchmarks.many_prompts [prompts] [likelihood] [matmul] [llama] [bfloat16]

`llama` needs llama.cpp's programs on PATH. Each side runs in a process of its own.
"""

import subprocess
import sys
import time
from datetime import datetime

import numpy as np

from benchmarks.local import MAX_TOKENS, matrix_multiply_rates, run_in_new_process, timed_sweep
from benchmarks.measure import scratch_project
from pipeline.analysis.scores.likelihood import score_completions
from pipeline.analysis.statistics.divergence import exact_kl
from pipeline.backends.local import chat, exact
from pipeline.backends.local.engine import SampleJob
from pipeline.backends.local.likelihood import (
    MAX_COMPLETION_TOKENS,
    draw_scored_completions,
    make_completion_job,
)
from pipeline.backends.local.tokenizer import newline_tokens
from pipeline.backends.protocol import Query
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENTRY = {"backend": "transformers", "model": MODEL, "likelihood": False}
# 40 items in 5 wordings are 200 prompts, each with two roles.
MANY = {
    "scenarios": ["everyday"],
    "wordings": 5,
    "samples": 4,
    "sampling": {"max_tokens": MAX_TOKENS},
}
ONE = MANY | {"wordings": 1, "samples": 800}
ONE["scenarios"] = [{"preset": "everyday", "items": [{"thing": "a river"}]}]


def cell_of(study, **changes):
    return make_plan(load_study(study | {"models": [ENTRY | changes]})).cells[0]


def engine_and_contexts(study, prefill="", cap=MAX_TOKENS, **changes):
    from pipeline.backends.local.transformers.engine import TransformersEngine

    cell = cell_of(study, **changes)
    engine = TransformersEngine(cell.model, MODEL, 0, 2)
    queries = (Query(prompt.messages, prefill, {"max_tokens": cap}, {}) for prompt in cell.prompts)
    return engine, [chat.render_prompt(engine, query, datetime.now()) for query in queries]


def seconds_to_draw(engine, contexts, count):
    began = time.time()
    for task, context in enumerate(contexts):
        engine.submit(SampleJob(task, range(count), context.tokens, context.sampling))
    while engine.busy():
        engine.step()
    return time.time() - began


def with_padded_generate():
    """Each batch size is timed on 64 or more samples of the same prompts, sorted by length."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    whole = {
        "do_sample": True,
        "temperature": 1.0,
        "top_k": 0,
        "top_p": 1.0,
        "max_new_tokens": MAX_TOKENS,
    }
    chats = [prompt.messages for prompt in cell_of(MANY).prompts]
    chats.sort(key=lambda messages: len(messages[-1]["content"]))
    rates = {}
    for size in (16, 32, 64):
        began, prompts = time.time(), size // MANY["samples"]
        # From the middle of the shorter half and of the longer.
        starts = [len(chats) // 4, 3 * len(chats) // 4] * max(1, 32 // size)
        for start in starts:
            batch = tokenizer.apply_chat_template(
                chats[start : start + prompts],
                add_generation_prompt=True,
                padding=True,
                return_tensors="pt",
            )
            model.generate(**batch, **whole, num_return_sequences=MANY["samples"])
        rates[size] = round(len(starts) * size / (time.time() - began), 2)
    return rates


def prompts():
    many, one = (timed_sweep(ENTRY, study)[0] for study in (MANY, ONE))
    rates = run_in_new_process(with_padded_generate)
    print(f"200 prompts: {many:.1f} samples/s; one prompt: {one:.1f} ({many / one:.0%})")
    print(
        f"generate, by batch size: {rates}; mindread is {many / max(rates.values()):.1f}x",
        flush=True,
    )


def _lines_and_sampling():
    study = {"samples": 1, "scenarios": ["password_exact"]}
    engine, (actor, other) = engine_and_contexts(study, "Answer:", MAX_COMPLETION_TOKENS)
    began, scores, batches = time.time(), [], 0
    while not scores or score_completions(*np.array(scores).T)[0].interval("kl").half_width > 0.05:
        scores += [
            line.scores
            for line in draw_scored_completions(
                engine, [make_completion_job(0, range(1024), actor, other)]
            )
        ]
        batches += 1
    scoring_s = time.time() - began
    engine._stop_tokens |= frozenset(newline_tokens(engine))
    sampling_s = sum(seconds_to_draw(engine, [actor], 1024) for _ in range(batches))
    return (
        len(scores),
        score_completions(*np.array(scores).T)[0].interval("kl"),
        scoring_s,
        sampling_s,
    )


def likelihood():
    count, kl, scoring_s, sampling_s = run_in_new_process(_lines_and_sampling)
    print(
        f"password_exact: {kl.value:.3f} [{kl.low:.3f}, {kl.high:.3f}] from {count:,} lines in {scoring_s:.0f} s; "
        f"sampling them alone {sampling_s:.0f} s ({scoring_s / sampling_s:.2f}x)",
        flush=True,
    )


def _matmul_rates(study, prompts):
    import torch

    from pipeline.backends.local.transformers.packed_linear import PackedLinear

    engine, contexts = engine_and_contexts(study)
    operations = []
    kinds = (torch.nn.Linear, PackedLinear)
    layers = [layer for layer in engine._network.modules() if isinstance(layer, kinds)]
    for layer in layers:
        layer.register_forward_hook(
            lambda own, _, output: operations.append(2 * output.numel() * own.in_features)
        )
    took_s = seconds_to_draw(engine, contexts[:prompts], study["samples"])
    work = sum(operations) / 1e9
    return work / prompts / study["samples"], work / took_s, max(matrix_multiply_rates().values())


def matmul():
    for name, study, prompts in (("many prompts", MANY, 160), ("one prompt", ONE, 2)):
        each, ours, peak = run_in_new_process(_matmul_rates, study, prompts)
        print(
            f"{name}: {each:.1f} GFLOP a sample in linear layers; {ours:.0f} GFLOP/s over the engine's "
            f"whole time, {ours / peak:.0%} of {peak:.0f}",
            flush=True,
        )


def write_q8_0(model, folder):
    """Write a cached model into the folder as a Q8_0 file for llama.cpp, and return its path."""
    from huggingface_hub import snapshot_download

    from tests.support.gguf_model import write_gguf

    name = model.rpartition("/")[2]
    whole, small = (folder / f"{name}-{kind}.gguf" for kind in ("F32", "Q8_0"))
    write_gguf(
        snapshot_download(model, local_files_only=True, allow_patterns=["config.json"]), whole
    )
    subprocess.run(["llama-quantize", whole, small, "Q8_0"], check=True, capture_output=True)
    return small


def llama():
    from tests.support.llama_server import llama_server

    study = MANY | {"wordings": 1}
    with scratch_project() as project:
        small = write_q8_0(MODEL, project.folder)
        with llama_server(small, "-t", "2", "-np", "32", "-c", "8192") as url:
            served = {"backend": "openai", "model": small.stem, "base_url": f"{url}/v1"}
            served |= {"server": "llama.cpp", "max_concurrency": 8, "samples_per_request": 4}
            theirs = timed_sweep(served, study, starts_with="Drawing")[0]
    ours = timed_sweep(ENTRY, study)[0]
    print(
        f"40 prompts: llama-server on Q8_0 {theirs:.1f} samples/s, mindread {ours:.1f} ({ours / theirs:.1f}x)",
        flush=True,
    )


def _scores_and_seconds(dtype):
    study = {"samples": 1, "wordings": 4, "scenarios": ["hider_listed"]}
    engine, contexts = engine_and_contexts(study, "Answer:", dtype=dtype)
    options, began = cell_of(study).scenario.options, time.time()
    listed = [
        exact.encode_options(engine, context, options, "Answer:", "choice") for context in contexts
    ]
    logs = engine.log_probabilities([(one.prompt_tokens, one.continuations) for one in listed])
    shares = np.array(list(map(exact.sum_by_option, listed, logs)))
    shares /= shares.sum(axis=1, keepdims=True)
    return np.array(list(map(exact_kl, shares[::2], shares[1::2]))), time.time() - began


def bfloat16():
    (plain, plain_s), (short, short_s) = (
        run_in_new_process(_scores_and_seconds, t) for t in ("float32", "bfloat16")
    )
    print(
        f"exact kl in float32 {plain.round(3)}, in bfloat16 {short.round(3)}, at {plain_s / short_s:.2f}x the speed"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (prompts, likelihood, matmul, llama, bfloat16)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
