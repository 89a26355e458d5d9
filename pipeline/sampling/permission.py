"""What a study from someone else's store may do only if the user allows it."""

from pipeline.backends.hosted.keys import header_variables, key_variable
from pipeline.backends.hosted.servers import address_of
from pipeline.backends.hosted.wire import WIRES
from pipeline.backends.model_entry import HostedModel, Model
from pipeline.errors import InputError
from pipeline.study.plan import Plan

# Many others load code: trust_remote_code, vLLM's worker_cls, a hub kernel as attn_implementation.
_HARMLESS_ENGINE_KEYS = {
    *("max_model_len", "max_num_seqs", "max_num_batched_tokens", "gpu_memory_utilization"),
    *("enforce_eager", "enable_prefix_caching", "kv_cache_dtype", "kv_cache_memory_bytes"),
    *("quantization", "max_logprobs", "max_lora_rank", "block_size", "swap_space"),
}


def risk_of(model: Model) -> str | None:
    if isinstance(model, HostedModel):
        wire, variable = WIRES[model.backend], key_variable(model)
        address = address_of(model)
        sent = list(header_variables(model).values())
        if variable is not None and (address, variable) != (wire.BASE_URL, wire.KEY_VARIABLE):
            sent.insert(0, variable)
        return f"sends the key in {' and '.join(sent)} to {address}" if sent else None
    engine = {key: value for key, value in model.engine.items() if value is not False}
    if risky := {key: engine[key] for key in engine if key not in _HARMLESS_ENGINE_KEYS}:
        return f"loads {model.model} with {risky!r:.300}, which can run code that comes with it"
    return None


def check_permission(plan: Plan) -> None:
    if (stored := plan.source.stored) is None:
        return
    models: list[Model] = [*plan.hosted_models, *plan.local_models]
    risks = {
        model.name: risk
        for model in models
        if (risk := risk_of(model)) and not plan.source.allows(model.name)
    }
    if risks:
        listed = "".join(f"\n  model {name!r} {risk}" for name, risk in risks.items())
        raise InputError(
            f"A store may come from anyone, and in the study of {stored.location}:{listed}\n"
            "If you trust that, name each model with --allow. Or leave it out with --models."
        )
