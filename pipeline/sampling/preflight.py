"""What a sweep needs besides a valid study, checked before any work starts."""

import math
from datetime import date, timedelta

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.keys import find_key, find_secret_headers
from pipeline.backends.local.weights import missing_extra
from pipeline.errors import InputError
from pipeline.sampling.cluster import joins_a_cluster
from pipeline.sampling.permission import check_permission
from pipeline.study.plan import Plan
from pipeline.text import usd

MOST_USD_WITHOUT_A_BUDGET = 100
_PRICES_KEEP = timedelta(days=90)


def check_prices(plan: Plan) -> None:
    for model in plan.hosted_models:
        if plan.study.budget_usd is not None and model.price is None:
            raise plan.source.model_error(
                model.name,
                "price",
                "a budget cannot be kept without it; add `price: {input: ..., output: ...}` in "
                "USD per million tokens (zeros for a server of your own), or lift the store's budget "
                "with --budget none",
            )


def needs_a_budget(plan: Plan, worst_usd: float) -> bool:
    is_uncapped = plan.study.budget_usd is None and plan.source.budget_option != math.inf
    return is_uncapped and worst_usd > MOST_USD_WITHOUT_A_BUDGET


def check_budget(plan: Plan, expected_usd: float, worst_usd: float) -> None:
    if needs_a_budget(plan, worst_usd):
        raise InputError(
            f"This sweep has no budget. It is expected to cost {usd(expected_usd)}, and could cost "
            f"{usd(worst_usd)} if every reply ran to its token cap. Give --budget N to cap the "
            "store's spend at N dollars, or --budget none to run with no cap."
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
    # On a cluster the driver's node may rightly lack an extra, so there each worker checks.
    for local in () if joins_a_cluster() else plan.local_models:
        if advice := missing_extra(local.backend):
            raise plan.source.model_error(local.name, "backend", advice)
    endpoints = {}
    for model in plan.hosted_models:
        try:
            key = find_key(model)
        except ValueError as error:
            raise plan.source.model_error(model.name, "api_key_env", str(error)) from None
        try:
            endpoints[model.name] = Endpoint(model, key, find_secret_headers(model))
        except ValueError as error:
            raise plan.source.model_error(model.name, "headers", str(error)) from None
    return endpoints
