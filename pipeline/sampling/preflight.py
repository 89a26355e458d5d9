"""What a sweep needs besides a valid study, checked before any work starts."""

from pipeline.backends.endpoint import Endpoint, find_key
from pipeline.backends.weights import missing_extra
from pipeline.sampling.cluster import joins_a_cluster
from pipeline.study.plan import Plan


def check_prices(plan: Plan) -> None:
    for model in plan.models if plan.study.budget_usd is not None else ():
        if not model.is_local and model.price is None:
            raise plan.source.model_error(
                model.name,
                "price",
                "a budget cannot be kept without it; add `price: {input: ..., output: ...}` in "
                "USD per million tokens (zeros for a server of your own)",
            )


def _check_extras(plan: Plan) -> None:
    # On a cluster the driver's node may rightly lack them, so there each worker checks.
    for model in () if joins_a_cluster() else plan.models:
        if model.is_local and (advice := missing_extra(model.backend)):
            raise plan.source.model_error(model.name, "backend", advice)


def checked_endpoints(plan: Plan) -> dict[str, Endpoint]:
    """Make every check, and give each API model's endpoint by its name."""
    check_prices(plan)
    _check_extras(plan)
    endpoints = {}
    for model in plan.models:
        try:
            if not model.is_local:
                endpoints[model.name] = Endpoint(model, find_key(model))
        except ValueError as error:
            raise plan.source.model_error(model.name, "api_key_env", str(error)) from None
    return endpoints
