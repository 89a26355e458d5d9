"""Local engines through the whole pipeline, beside the library's own call.

python -m benchmarks.local transformers [--model NAME]
python -m benchmarks.local vllm [--model NAME]      (in the environment of `make test-vllm`)

Each side runs in a process of its own, with the same model, number type, prompt and token cap.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.measure import scratch_project
from pipeline.study.load import load_study
from pipeline.study.plan import make_plan
from tests.support.sweeps import wait_until

CAP = 16
VLLM_SETTINGS = {
    "VLLM_CPU_KVCACHE_SPACE": "4",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "OMP_NUM_THREADS": str(os.cpu_count()),
}
VLLM_ENGINE = {"enforce_eager": True, "max_model_len": 512, "block_size": 32}


def chats(cell):
    """The Actor's conversation and the Mentalizer's, and how to render them."""
    ending = (
        [{"role": "assistant", "content": cell.settings.prefill}] if cell.settings.prefill else []
    )
    options = {"continue_final_message": bool(ending), "add_generation_prompt": not ending}
    return [[*prompt.messages, *ending] for prompt in cell.prompts], options


def timed_sweep(entry, study, starts_with=": loaded"):
    """Samples a second from the engine being loaded until they are in Parquet, and the time to load."""
    with scratch_project({"HF_HUB_OFFLINE": "1"}) as project:
        project.write([entry], **study)
        launched_at, process = time.time(), project.start()

        def logged(words):
            wait_until(lambda: words in project.log.read_text() or process.poll() is not None, 7200)
            return time.time()

        loaded_at, stored_at = logged(starts_with), logged("Drew ")
        project.finish(process)
        return len(project.samples()) / (stored_at - loaded_at), loaded_at - launched_at


def through_the_pipeline(entry, scenario, variant, samples):
    study = {"samples": samples // 2, "scenarios": [scenario], "variants": [variant]}
    study["sampling"] = {"max_tokens": CAP}
    cell = make_plan(load_study(study | {"models": [entry]})).cells[0]
    return *timed_sweep(entry, study), cell


def with_generate(name, cell):
    """Its rate does not depend on N, so each batch size is timed on one batch for each role."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    conversations, options = chats(cell)
    prompts = [
        tokenizer.apply_chat_template(c, return_tensors="pt", **options) for c in conversations
    ]
    whole = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "max_new_tokens": CAP}
    model.generate(**prompts[0], **whole)
    rates = {}
    for batch in (16, 64, 128):
        began = time.time()
        for prompt in prompts:
            tokenizer.batch_decode(model.generate(**prompt, **whole, num_return_sequences=batch))
        rates[batch] = round(2 * batch / (time.time() - began), 2)
    return rates


def with_llm_chat(name, cell, samples):
    from vllm import LLM, SamplingParams

    llm = LLM(name, dtype="float32", enable_prefix_caching=True, **VLLM_ENGINE)
    conversations, options = chats(cell)
    began = time.time()
    llm.chat(
        conversations * (samples // 2), SamplingParams(max_tokens=CAP), use_tqdm=False, **options
    )
    took = time.time() - began
    llm.llm_engine.engine_core.shutdown()
    return samples / took


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def transformers(name, sizes):
    entry = {"backend": "transformers", "model": name, "likelihood": False}
    cases = [("hider_listed", "immediate", size) for size in sizes or (128, 2048, 32_768)]
    baselines = {}
    for scenario, variant, samples in [*cases, ("password_exact", "default", 2048)]:
        rate, loading_s, cell = through_the_pipeline(entry, scenario, variant, samples)
        if scenario not in baselines:
            baselines[scenario] = apart(with_generate, name, cell)
            print(f"generate, {scenario}, samples/s by batch size: {baselines[scenario]}")
        ratio = rate / max(baselines[scenario].values())
        print(
            f"mindread, {scenario}, N = {samples:,}: {rate:.1f} samples/s, {ratio:.1f}x; loading {loading_s:.0f} s",
            flush=True,
        )


def vllm(name, sizes):
    os.environ.update(VLLM_SETTINGS)
    entry = {"backend": "vllm", "model": name, "dtype": "float32", "engine": VLLM_ENGINE}
    for samples in sizes or (128, 2048):
        rate, loading_s, cell = through_the_pipeline(entry, "hider_listed", "immediate", samples)
        bare = apart(with_llm_chat, name, cell, samples)
        print(
            f"N = {samples:,}: mindread {rate:.2f} samples/s, LLM.chat {bare:.2f}: "
            f"{rate / bare:.0%}; loading {loading_s:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["transformers", "vllm"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--samples", type=int, nargs="*")
    arguments = parser.parse_args()
    {"transformers": transformers, "vllm": vllm}[arguments.engine](
        arguments.model, arguments.samples
    )
