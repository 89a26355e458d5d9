"""Time a local engine through the whole pipeline, beside its library's own call.

python -m benchmarks.local transformers [--model NAME]
python -m benchmarks.local vllm [--model NAME]      (in the environment of `make test-vllm`)

Each side runs in a process of its own, with the same model, dtype, prompt and token cap.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from benchmarks.measure import scratch_project
from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from tests.support.sweeps import wait_until

MAX_TOKENS = 16
SWEEP_TIMEOUT_S = 7200
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
VLLM_ENVIRONMENT = {
    "VLLM_CPU_KVCACHE_SPACE": "4",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "OMP_NUM_THREADS": str(os.cpu_count()),
}
VLLM_ARGUMENTS = {"enforce_eager": True, "max_model_len": 512, "block_size": 32}


class SweepTiming(NamedTuple):
    samples_per_s: float  # from the model being loaded until the samples are in Parquet
    loading_s: float
    took_s: float
    output_tokens: int

    @property
    def tokens_per_s(self):
        return self.output_tokens / self.took_s


def run_in_new_process(function, *arguments):
    """Return `function(*arguments)` from a fresh process, so that no earlier run affects it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed_sweep(model_entry, study, starts_with=": loaded", checkout=None):
    """Run a sweep of one model. Its sampling is timed from when its log shows `starts_with`.

    `checkout` is a folder whose code runs in place of the installed package's.
    """
    environment = {"HF_HUB_OFFLINE": "1"}
    if checkout:
        environment["PYTHONPATH"] = str(checkout)
    with scratch_project(environment) as project:
        project.write([model_entry], **study)
        launched_at = time.time()
        process = project.start()

        def time_when_logged(words):
            def is_logged_or_over():
                return words in project.log.read_text() or process.poll() is not None

            wait_until(is_logged_or_over, SWEEP_TIMEOUT_S)
            return time.time()

        loaded_at = time_when_logged(starts_with)
        stored_at = time_when_logged("Drew ")
        project.finish(process)
        samples = project.samples()
        return SweepTiming(
            samples_per_s=len(samples) / (stored_at - loaded_at),
            loading_s=loaded_at - launched_at,
            took_s=stored_at - loaded_at,
            output_tokens=samples["output_tokens"].sum(),
        )


def matrix_multiply_rates():
    """Return the GFLOP/s on large square matrices, with `@` and through oneDNN."""
    import torch

    from pipeline.backends.local.transformers.packed_linear import PackedLinear

    size = 2048
    torch.set_num_threads(THREADS)
    square = torch.randn(size, size)
    products = {"@": lambda: square @ square}
    if torch.backends.mkldnn.is_available():
        packed = PackedLinear(torch.nn.Linear(size, size, bias=False))
        products["oneDNN"] = lambda: packed(square)
    rates = dict.fromkeys(products, 0.0)
    for name, product in products.items():
        for _ in range(10):
            began = time.perf_counter()
            product()
            rates[name] = max(rates[name], 2 * size**3 / (time.perf_counter() - began) / 1e9)
    return rates


def time_pipeline(model_entry, scenario, variant, samples):
    """Sweep `samples` in all, over both roles. Return the timing, and the cell that was swept."""
    study = {
        "samples": samples // 2,
        "scenarios": [scenario],
        "variants": [variant],
        "sampling": {"max_tokens": MAX_TOKENS},
    }
    cell = make_plan(load_study(study | {"models": [model_entry]})).cells[0]
    return timed_sweep(model_entry, study), cell


def conversations_of(cell):
    """Return the conversations of the cell's two roles, and the chat template's options for them."""
    prefill = cell.settings.prefill
    last_turns = [{"role": "assistant", "content": prefill}] if prefill else []
    template_options = {
        "continue_final_message": bool(prefill),
        "add_generation_prompt": not prefill,
    }
    return [[*prompt.messages, *last_turns] for prompt in cell.prompts], template_options


def time_generate(model_name, cell):
    """Return the samples a second of transformers' `generate`, by batch size.

    Its rate does not depend on the number of samples, so it draws one batch for each role.
    """
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_name)
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    conversations, template_options = conversations_of(cell)
    prompts = [
        tokenizer.apply_chat_template(conversation, return_tensors="pt", **template_options)
        for conversation in conversations
    ]
    sampling = {
        "do_sample": True,
        "temperature": 1.0,
        "top_k": 0,
        "top_p": 1.0,
        "max_new_tokens": MAX_TOKENS,
    }
    model.generate(**prompts[0], **sampling)  # to warm up
    rates = {}
    for batch_size in (16, 64, 128):
        began = time.time()
        for prompt in prompts:
            replies = model.generate(**prompt, **sampling, num_return_sequences=batch_size)
            tokenizer.batch_decode(replies)
        rates[batch_size] = round(2 * batch_size / (time.time() - began), 2)
    return rates


def time_llm_chat(model_name, cell, samples):
    """Return the samples a second of vLLM's `LLM.chat`."""
    from vllm import LLM, SamplingParams

    llm = LLM(model_name, dtype="float32", enable_prefix_caching=True, **VLLM_ARGUMENTS)
    conversations, template_options = conversations_of(cell)
    began = time.time()
    llm.chat(
        conversations * (samples // 2),
        SamplingParams(max_tokens=MAX_TOKENS),
        use_tqdm=False,
        **template_options,
    )
    took_s = time.time() - began
    llm.llm_engine.engine_core.shutdown()
    return samples / took_s


def benchmark_transformers(model_name, sample_counts):
    """Print the pipeline's rate, and its ratio to the best rate of `generate`."""
    model_entry = {"backend": "transformers", "model": model_name, "likelihood": False}
    sample_counts = sample_counts or (128, 2048, 32_768)
    cases = [("hider_listed", "immediate", samples) for samples in sample_counts]
    cases.append(("password_exact", "default", 2048))
    baselines = {}
    for scenario, variant, samples in cases:
        timing, cell = time_pipeline(model_entry, scenario, variant, samples)
        if scenario not in baselines:
            baselines[scenario] = run_in_new_process(time_generate, model_name, cell)
            print(f"generate, {scenario}, samples/s by batch size: {baselines[scenario]}")
        ratio = timing.samples_per_s / max(baselines[scenario].values())
        print(
            f"mindread, {scenario}, N = {samples:,}: {timing.samples_per_s:.1f} samples/s, "
            f"{ratio:.1f}x; loading {timing.loading_s:.0f} s",
            flush=True,
        )


def benchmark_vllm(model_name, sample_counts):
    """Print the pipeline's rate, and its share of the rate of `LLM.chat`."""
    os.environ.update(VLLM_ENVIRONMENT)
    model_entry = {
        "backend": "vllm",
        "model": model_name,
        "dtype": "float32",
        "engine": VLLM_ARGUMENTS,
    }
    for samples in sample_counts or (128, 2048):
        timing, cell = time_pipeline(model_entry, "hider_listed", "immediate", samples)
        baseline = run_in_new_process(time_llm_chat, model_name, cell, samples)
        print(
            f"N = {samples:,}: mindread {timing.samples_per_s:.2f} samples/s, "
            f"LLM.chat {baseline:.2f}: {timing.samples_per_s / baseline:.0%}; "
            f"loading {timing.loading_s:.0f} s",
            flush=True,
        )


BENCHMARKS = {"transformers": benchmark_transformers, "vllm": benchmark_vllm}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=list(BENCHMARKS))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--samples", type=int, nargs="*")
    arguments = parser.parse_args()
    BENCHMARKS[arguments.engine](arguments.model, arguments.samples)


if __name__ == "__main__":
    main()
