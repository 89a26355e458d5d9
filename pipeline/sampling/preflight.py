"""What a sweep needs besides a valid study, checked before any work starts."""

from datetime import date, timedelta

from pipeline.backends.hosted.endpoint import Endpoint, find_key
from pipeline.backends.local.weights import missing_extra
from pipeline.sampling.cluster import joins_a_cluster
from pipeline.sampling.permission import check_permission
from pipeline.study.plan import Plan

_PRICES_KEEP = timedelta(days=90)


def check_prices(plan: Plan) -> None:
    for model in plan.hosted_models:
        if plan.study.budget_usd is not None and model.price is None:
            raise plan.source.model_error(
                model.name,
                "price",
                "a budget cannot be kept without it; add `price: {input: ..., output: ...}` in "
                "USD per million tokens (zeros for a server of your own)",
            )


def old_prices(plan: Plan) -> list[str]:
    return [
        f"{model.name}: its price was checked on {price.checked}. Check it again, and give `price`."
        for model in plan.hosted_models
        if (price := model.price) and price.checked and date.today() - price.checked > _PRICES_KEEP
    ]


def checked_endpoints(plan: Plan) -> dict[str, Endpoint]:
    """Make every check, and give each hosted model's endpoint by its name."""
    check_permission(plan)
    check_prices(plan)
    # On a cluster the driver's node may rightly lack an extra, so there each worker checks.
    for local in () if joins_a_cluster() else plan.local_models:
        if advice := missing_extra(local.backend):
            raise plan.source.model_error(local.name, "backend", advice)
    endpoints = {}
    for model in plan.hosted_models:
        try:
            endpoints[model.name] = Endpoint(model, find_key(model))
        except ValueError as error:
            raise plan.source.model_error(model.name, "api_key_env", str(error)) from None
    return endpoints
