"""The `vllm` engine: one request a sample, so that each is saved as soon as it ends."""

import os
import secrets
from collections.abc import Iterator
from itertools import count

from vllm import LLM, SamplingParams
from vllm.sampling_params import RequestOutputKind

from pipeline.backends.local.engine import Generated, Job
from pipeline.backends.local.weights import versioned_name
from pipeline.study.model import LocalModel


class VllmEngine:
    def __init__(self, model: LocalModel, source: str, gpus: int) -> None:
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        # vLLM would otherwise listen on the machine's outward address. An engine spans one node.
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        arguments = {
            "tensor_parallel_size": max(1, gpus),
            "enable_prefix_caching": True,
            "use_tqdm_on_load": False,
            **({"distributed_executor_backend": "mp"} if gpus > 1 else {}),
            **model.engine,
        }
        self._llm = LLM(
            source,
            revision=model.revision,
            dtype=model.dtype or "auto",
            seed=secrets.randbits(31),  # its default is 0 in every process
            **arguments,
        )
        self._engine = self._llm.llm_engine
        self.tokenizer = self._llm.get_tokenizer()
        self.context_length: int = self._engine.model_config.max_model_len
        self.served_model = versioned_name(model, source, self._engine.model_config.dtype)
        self._requests: dict[str, tuple[int, int]] = {}
        self._ids = count()

    def submit(self, job: Job) -> None:
        # Explicit parameters inherit nothing from the model's generation config but its stops.
        parameters = SamplingParams(
            **job.sampling, detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY
        )
        (prompt,) = self._engine.renderer.render_cmpl([{"prompt_token_ids": job.tokens}])
        for index in job.indices:
            request = f"sample-{next(self._ids)}"
            self._requests[request] = (job.task, index)
            self._engine.add_request(request, prompt, parameters)

    def busy(self) -> bool:
        return bool(self._requests)

    def unreleased(self) -> int:
        return 0

    def close(self) -> None:
        self._engine.engine_core.shutdown()

    def step(self) -> Iterator[Generated]:
        for output in self._engine.step():
            if not output.finished:
                continue
            tokens, finish = list(output.outputs[0].token_ids), output.outputs[0].finish_reason
            if finish not in ("stop", "length", "repetition"):
                raise RuntimeError(f"vLLM ended a request with `{finish}`")
            tokens = tokens[:-1] if finish == "stop" else tokens
            yield Generated(*self._requests.pop(output.request_id), tokens, finish)

    def log_probabilities(self, context: list[int], endings: list[list[int]]) -> list[float]:
        # One next token at a time. `prompt_logprobs` would skip the prefix cache, and needs a
        # tokens-by-vocabulary tensor that vLLM's memory sizing leaves out.
        steps = list({tuple(e[: n + 1]) for e in endings for n in range(len(e))})
        outputs = self._llm.generate(
            [{"prompt_token_ids": [*context, *step[:-1]]} for step in steps],
            [
                SamplingParams(max_tokens=1, logprob_token_ids=[step[-1]], detokenize=False)
                for step in steps
            ],
            use_tqdm=False,
        )
        logs = {
            step: output.outputs[0].logprobs[0][step[-1]].logprob
            for step, output in zip(steps, outputs, strict=True)
        }
        return [sum(logs[tuple(e[: n + 1])] for n in range(len(e))) for e in endings]
