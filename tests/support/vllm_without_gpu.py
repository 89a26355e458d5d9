"""Run vLLM's official wheel on a machine with no GPU.

Everything up to the engine's core is vLLM's own code, on its CUDA platform: the engine's arguments,
its configuration, and each request's validation and encoding. Only the card and the core, which
would run the model, are stand-ins.
"""

import sys
from types import ModuleType

import numpy as np
import torch


def pretend_to_have_a_gpu():
    """Select vLLM's CUDA platform, with four 24 GB cards. Call this before importing its engine."""
    import vllm.platforms
    from vllm.platforms.interface import DeviceCapability

    # The compiled kernels need CUDA's libraries, and nothing here calls them.
    for kernels in ("vllm._C_stable_libtorch", "vllm.vllm_flash_attn._vllm_fa2_C"):
        sys.modules[kernels] = ModuleType(kernels)
    # vLLM asks these at import. The answer is that there are no CUTLASS kernels.
    for kind in ("fp8", "block_fp8", "fp4"):
        setattr(torch.ops._C, f"cutlass_scaled_mm_supports_{kind}", lambda capability: False)
    from vllm.platforms.cuda import NonNvmlCudaPlatform

    class FourL4s(NonNvmlCudaPlatform):
        @classmethod
        def device_count(cls):
            return 4

        @classmethod
        def get_device_capability(cls, device_id=0):
            return DeviceCapability(8, 9)

        @classmethod
        def get_device_name(cls, device_id=0):
            return "NVIDIA L4"

        @classmethod
        def get_device_total_memory(cls, device_id=0):
            return 24 << 30

    vllm.platforms.current_platform = FourL4s()


class ScriptedCore:
    """An engine core whose model always writes `reply`, and whose every log-probability is -1."""

    def __init__(self, vllm_config, **_):
        from vllm import SamplingParams
        from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

        self.config = vllm_config
        self.reply = [100]
        self.received = []  # each request's sampling parameters
        self._waiting = []
        self._encoder = MsgpackEncoder()
        self._decoder = MsgpackDecoder(SamplingParams)

    def add_request(self, request):
        # The real core is another process. Decoding validates the parameters a second time there.
        self.received.append(self._decoder.decode(self._encoder.encode(request.sampling_params)))
        self._waiting.append(request)

    def get_output(self):
        """Finish every waiting request at once, and return the outputs as vLLM's core would."""
        from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs

        outputs = []
        scored_tokens = []  # a row for each generated token: it, and any others that were asked for
        first_row_of_request = [0]
        for request in self._waiting:
            parameters = request.sampling_params
            tokens, finish_reason = self._generate(parameters)
            outputs.append(
                EngineCoreOutput(request.request_id, tokens, finish_reason=finish_reason)
            )
            if parameters.num_logprobs is not None:
                requested = parameters.logprob_token_ids or ()
                scored_tokens += [[token, *requested] for token in tokens]
            first_row_of_request.append(len(scored_tokens))
        self._waiting = []
        if not scored_tokens:
            return EngineCoreOutputs(outputs=outputs)
        logprobs = _pack_logprobs(scored_tokens, first_row_of_request)
        return EngineCoreOutputs(outputs=outputs, packed_logprobs=logprobs)

    def get_supported_tasks(self):
        return ("generate",)

    def dp_engines_running(self):
        return False

    def abort_requests(self, request_ids):
        self._waiting = [
            request for request in self._waiting if request.request_id not in request_ids
        ]

    def reset_mm_cache(self):
        """Do nothing, since this core holds no images."""

    def shutdown(self):
        self._waiting = []

    def _generate(self, parameters):
        """Return `reply` up to a request's first stop token or its cap, and why it ended there."""
        from vllm.v1.engine import FinishReason

        stop_tokens = {parameters.eos_token_id, *parameters.stop_token_ids}
        tokens = self.reply[: parameters.max_tokens]
        for position, token in enumerate(tokens):
            if token in stop_tokens:
                return tokens[: position + 1], FinishReason.STOP
        return tokens, FinishReason.LENGTH


def _pack_logprobs(scored_tokens, first_row_of_request):
    """Return vLLM's arrays for rows of tokens, padded to one width, each with a score of -1."""
    from vllm.v1.outputs import LogprobsLists

    width = max(map(len, scored_tokens))
    token_ids = np.array([row + [0] * (width - len(row)) for row in scored_tokens])
    ranks = np.ones(len(token_ids), int)
    return LogprobsLists(token_ids, np.full(token_ids.shape, -1.0), ranks, first_row_of_request)
