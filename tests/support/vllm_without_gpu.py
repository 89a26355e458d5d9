"""vLLM's official wheel on a machine with no GPU.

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
    """An engine core whose model always writes `reply`, and gives each token a log of -1."""

    def __init__(self, vllm_config, **_):
        from vllm import SamplingParams
        from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

        self.config = vllm_config
        self.reply = [100]
        self.received = []  # each request's sampling parameters
        self._waiting = []
        self._encoder, self._decoder = MsgpackEncoder(), MsgpackDecoder(SamplingParams)

    def add_request(self, request):
        # The real core is another process. Decoding validates the parameters a second time there.
        self.received.append(self._decoder.decode(self._encoder.encode(request.sampling_params)))
        self._waiting.append(request)

    def get_output(self):
        from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
        from vllm.v1.outputs import LogprobsLists

        outputs, rows, row_starts = [], [], [0]
        for request in self._waiting:
            parameters = request.sampling_params
            stops = {parameters.eos_token_id, *parameters.stop_token_ids}
            tokens, finish = [], FinishReason.LENGTH
            for token in self.reply[: parameters.max_tokens]:
                tokens.append(token)
                if token in stops:
                    finish = FinishReason.STOP
                    break
            outputs.append(EngineCoreOutput(request.request_id, tokens, finish_reason=finish))
            if parameters.num_logprobs is not None:
                rows += [[token, *(parameters.logprob_token_ids or ())] for token in tokens]
            row_starts.append(len(rows))
        self._waiting = []
        if not rows:
            return EngineCoreOutputs(outputs=outputs)
        width = max(map(len, rows))
        ids = np.array([row + [0] * (width - len(row)) for row in rows])
        logs = LogprobsLists(ids, np.full(ids.shape, -1.0), np.ones(len(ids), int), row_starts)
        return EngineCoreOutputs(outputs=outputs, packed_logprobs=logs)

    def get_supported_tasks(self):
        return ("generate",)

    def dp_engines_running(self):
        return False

    def abort_requests(self, request_ids):
        self._waiting = [one for one in self._waiting if one.request_id not in request_ids]

    def reset_mm_cache(self):
        """It holds no images."""

    def shutdown(self):
        self._waiting = []
