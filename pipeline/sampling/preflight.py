"""Check what a sweep needs besides a valid study, before any work starts.

It needs a price for each model if there is a budget, a budget if it could cost much, API keys, and
the packages of its local models. If the study was read from a store, which may come from anyone, it
also needs the user's permission for whatever could leak a key or run foreign code.
"""

import math
from datetime import date, timedelta

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.keys import (
    find_key,
    find_secret_headers,
    header_variables,
    key_variable,
)
from pipeline.backends.model_entry import HostedModel, LocalModel, Model
from pipeline.backends.providers.registry import PROVIDERS
from pipeline.errors import InputError
from pipeline.sampling.cluster import joins_a_cluster
from pipeline.study.plan.planner import Plan
from pipeline.text import usd

_MAX_USD_WITHOUT_A_BUDGET = 100
_MAX_PRICE_AGE = timedelta(days=90)
# The keys of a local model's `engine` field that need no permission. Many others can load code:
# `trust_remote_code`, vLLM's `worker_cls`, or a hub kernel as `attn_implementation`.
_HARMLESS_ENGINE_KEYS = {
    "block_size",
    "enable_prefix_caching",
    "enforce_eager",
    "gpu_memory_utilization",
    "kv_cache_dtype",
    "kv_cache_memory_bytes",
    "max_logprobs",
    "max_lora_rank",
    "max_model_len",
    "max_num_batched_tokens",
    "max_num_seqs",
    "quantization",
    "swap_space",
}


def check_prices(plan: Plan) -> None:
    """Raise InputError if there is a budget and a hosted model has no price to count against it."""
    if plan.study.budget_usd is None:
        return
    for model in plan.hosted_models:
        if model.price is None:
            raise plan.source.model_error(
                model.name,
                "price",
                "a budget cannot be kept without it; add `price: {input: ..., output: ...}` in "
                "USD per million tokens (zeros for a server of your own), or lift the store's budget "
                "with --budget none",
            )


def old_price_warnings(plan: Plan) -> list[str]:
    """Return a warning for each model whose price was last checked too long ago."""
    warnings = []
    for model in plan.hosted_models:
        checked_on = model.price.checked if model.price else None
        if checked_on and date.today() - checked_on > _MAX_PRICE_AGE:
            warnings.append(
                f"{model.name}: its price was checked on {checked_on}. Check it again, and give "
                "`price`."
            )
    return warnings


def needs_a_budget(plan: Plan, worst_usd: float) -> bool:
    """Return whether the sweep could cost much, and the user has neither set nor waived a cap."""
    has_budget = plan.study.budget_usd is not None
    waived_budget = plan.source.budget_option == math.inf  # with `--budget none`
    return not has_budget and not waived_budget and worst_usd > _MAX_USD_WITHOUT_A_BUDGET


def check_budget(plan: Plan, expected_usd: float, worst_usd: float) -> None:
    """Raise InputError if a sweep of this cost needs a budget and has none."""
    if needs_a_budget(plan, worst_usd):
        raise InputError(
            f"This sweep has no budget. It is expected to cost {usd(expected_usd)}, and could cost "
            f"{usd(worst_usd)} if every reply ran to its token cap. Give --budget N to cap the "
            "store's spend at N dollars, or --budget none to run with no cap."
        )


def checked_endpoints(plan: Plan) -> dict[str, Endpoint]:
    """Check permission, packages and keys, and return each hosted model's endpoint by its name."""
    _check_permission(plan)
    # On a cluster, the driver's node may rightly lack a model's packages, so each worker checks.
    if not joins_a_cluster():
        _check_local_packages(plan)
    return {model.name: _endpoint_with_secrets(plan, model) for model in plan.hosted_models}


def describe_risk(model: Model) -> str | None:
    """Return what a model entry does that a stranger could abuse, or None if it is harmless.

    The text is the rest of a sentence that begins with the model's name.
    """
    if isinstance(model, HostedModel):
        return _describe_key_risk(model)
    return _describe_code_risk(model)


def _describe_key_risk(model: HostedModel) -> str | None:
    """Say which environment variables the model's calls send, or return None if there are none.

    A provider's usual key does not count if it goes to that provider's usual address.
    """
    provider = PROVIDERS[model.backend]
    address = model.address
    key_name = key_variable(model)
    sent_variables = list(header_variables(model).values())
    is_usual_pair = address == provider.base_url and key_name == provider.key_variable
    if key_name is not None and not is_usual_pair:
        sent_variables.insert(0, key_name)
    if not sent_variables:
        return None
    return f"sends the key in {' and '.join(sent_variables)} to {address}"


def _describe_code_risk(model: LocalModel) -> str | None:
    """Say which of its engine's options might run code. An option set to false runs none."""
    risky = {
        key: value
        for key, value in model.engine.items()
        if key not in _HARMLESS_ENGINE_KEYS and value is not False
    }
    if not risky:
        return None
    return f"loads {model.model} with {risky!r:.300}, which can run code that comes with it"


def _check_permission(plan: Plan) -> None:
    """Raise InputError if the study came from a store and has risky models not named in --allow."""
    stored_study = plan.source.stored
    if stored_study is None:
        return
    models: list[Model] = [*plan.hosted_models, *plan.local_models]
    risks = {}
    for model in models:
        risk = describe_risk(model)
        if risk and not plan.source.allows(model.name):
            risks[model.name] = risk
    if risks:
        listed = "".join(f"\n  model {name!r} {risk}" for name, risk in risks.items())
        raise InputError(
            f"A store may come from anyone, and in the study of {stored_study.location}:{listed}\n"
            "If you trust that, name each model with --allow. Or leave it out with --models."
        )


def _check_local_packages(plan: Plan) -> None:
    """Raise InputError if this machine lacks the packages of a local model's engine."""
    for model in plan.local_models:
        if advice := model.engine_spec.missing_extra_message():
            raise plan.source.model_error(model.name, "backend", advice)


def _endpoint_with_secrets(plan: Plan, model: HostedModel) -> Endpoint:
    """Return a model's endpoint, with its key and its secret headers read from the environment."""
    try:
        key = find_key(model)
    except ValueError as error:
        raise plan.source.model_error(model.name, "api_key_env", str(error)) from None
    try:
        return Endpoint(model, key, find_secret_headers(model))
    except ValueError as error:
        raise plan.source.model_error(model.name, "headers", str(error)) from None
