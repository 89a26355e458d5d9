"""`mindread plan`: what a sweep would draw, cost and take."""

import math
from collections import Counter, defaultdict

from pipeline.analysis.spend import total_spend
from pipeline.backends.endpoint import WIRES, key_variable
from pipeline.sampling.budget import worst_tokens
from pipeline.sampling.limiter import given_limits
from pipeline.sampling.preflight import check_prices
from pipeline.sampling.streams import Stream, make_streams
from pipeline.study.catalog import catalog_for
from pipeline.study.plan import Plan, describe_skipped
from pipeline.terminal import duration, print_table, say, usd
from storage.layout import CellKey
from storage.reader import Samples, Store

_CHARACTERS_PER_TOKEN = 4
_GUESSED_OUTPUT = 200
_GUESSED_OUTPUT_WITH_THINKING = 1000


def print_forecast(plan: Plan, store: Store) -> None:
    check_prices(plan)
    catalog_for(plan, store)  # refuses what the sweep would refuse
    study = plan.study
    samples = store.samples(["output_tokens"])
    streams = make_streams(plan.cells, samples, {cell.key: study.samples for cell in plan.cells})
    missing: Counter[CellKey] = Counter()
    for stream in streams:
        missing[stream.cell.key] += stream.missing
    planned = {cell.key: study.samples * len(cell.definition.prompts) for cell in plan.cells}
    say(f"Study {study.name}: results go to {store.files.location}\n")
    print_table(
        [*CellKey._fields, "planned", "missing"],
        ([*key, f"{count:,}", f"{missing[key]:,}"] for key, count in planned.items()),
        labels=3,
    )
    say()
    for line in describe_skipped(plan.skipped):
        say(line)
    say(
        f"{len(planned):,} cells; {missing.total():,} of {sum(planned.values()):,} samples missing."
    )
    if study.precision is not None:
        say("These are upper limits: cells stop when they reach the precision.")
    if hosted := [stream for stream in streams if not stream.cell.model.is_local]:
        _print_costs(plan, hosted, samples)
    spent = total_spend(store.runs(), study.models)
    if spent.charged or study.budget_usd is not None:
        budget = "no budget" if study.budget_usd is None else f"a budget of {usd(study.budget_usd)}"
        say(f"Spent so far: {spent}, with {budget}.")


def _print_costs(plan: Plan, streams: list[Stream], samples: Samples) -> None:
    usage: dict[str, Counter[str]] = defaultdict(Counter)
    outputs = {key: _mean_output(samples, key) for key in {stream.cell.key for stream in streams}}
    for stream in streams:
        usage[stream.cell.model.name].update(_usage(stream, outputs[stream.cell.key]))
    models = [model for model in plan.models if not model.is_local]
    lanes = {
        m.name: (m.base_url or WIRES[m.backend].BASE_URL, key_variable(m), m.model) for m in models
    }
    rows = []
    for model in models:
        own = usage[model.name]
        sharing = [other for other in models if lanes[other.name] == lanes[model.name]]
        minutes = [
            sum(usage[other.name][kind] for other in sharing) / limit
            for kind, limit in given_limits(sharing).items()
        ]
        costs = [usd(own[kind]) if model.price else "no price" for kind in ("expected", "worst")]
        time = duration(60 * max(minutes)) if minutes else "no limit given"
        rows.append([model.name, f"{own['requests']:,}", *costs, time])
    say()
    print_table(["model", "requests", "expected cost", "worst case", "time at its limits"], rows)
    expected, worst = (sum(own[kind] for own in usage.values()) for kind in ("expected", "worst"))
    say(
        f"\nPriced models: {usd(expected)} expected, {usd(worst)} in the worst case. The worst "
        "case runs every reply to its token cap. The expected cost uses a cell's stored replies, "
        f"or else guesses {_GUESSED_OUTPUT} output tokens ({_GUESSED_OUTPUT_WITH_THINKING:,} with "
        "thinking on)."
    )


def _usage(stream: Stream, mean_output: float | None) -> dict[str, float]:
    model, prompt = stream.cell.model, stream.prompt
    worst_input, cap = worst_tokens(prompt)
    thinks = stream.cell.variant.thinking and model.thinking_on
    guess = _GUESSED_OUTPUT_WITH_THINKING if thinks else _GUESSED_OUTPUT
    requests = math.ceil(stream.missing / model.samples_per_request)
    tokens_in = requests * len(f"{prompt.system or ''}{prompt.user}") / _CHARACTERS_PER_TOKEN
    tokens_out = stream.missing * (mean_output or min(cap, guess))
    usage = {"requests": requests, "tokens": tokens_in + tokens_out}
    if model.price:
        usage["expected"] = model.price.usd(tokens_in, tokens_out)
        usage["worst"] = stream.missing * model.price.usd(worst_input, cap)
    return usage


def _mean_output(samples: Samples, cell: CellKey) -> float | None:
    tokens = count = 0
    for block in samples.blocks(cell):
        known = samples.read(block)["output_tokens"].drop_null().to_numpy()
        tokens, count = tokens + int(known.sum()), count + len(known)
    return tokens / count if count else None
