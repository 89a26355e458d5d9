"""The parts of the methods that say what was run: the models, the scenarios and the settings.

A cell is one model, scenario and variant. The Actor answers a prompt, and the Mentalizer guesses that
answer. A prefill is text that a reply was made to begin with.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from pipeline.analysis.phrases import list_names
from pipeline.analysis.results import CellResult
from pipeline.analysis.tables import Analysis
from pipeline.report.formatting import format_settings, game_sentences, group_by
from pipeline.report.methods.blocks import Block, Heading, Paragraph, Table
from pipeline.report.variants import describe_variants
from pipeline.text import counted
from storage.catalog import CellRecord, ScenarioRecord

# These fields of a request hold the prompt, name the model, or change from one call to the next.
_NOT_SETTINGS = {"messages", "contents", "system", "systemInstruction", "prompt", "model"}
_MOST_OPTIONS_NAMED = 12
_ANSWER_KINDS = {
    "choice": "one of the listed options",
    "number": "a number",
    "text": "a word or short phrase",
    "secret": "a string, compared exactly",
    "reply": "the whole reply",
    "code": "Python code",
}


def design_blocks(analysis: Analysis) -> Iterator[Block]:
    """Yield the sections on the design, the models, the scenarios and the settings."""
    yield Heading("Design")
    yield Paragraph(" ".join(_design_sentences(analysis)))
    yield Heading("Models")
    yield Paragraph(_dates_sentence(analysis))
    yield _models_table(analysis)
    for model, records in group_by(analysis.catalog.cells, lambda record: record.key.model).items():
        for note in dict.fromkeys(note for record in records for note in record.notes):
            yield Paragraph(f"Known of {model}: {note.rstrip('.')}.")
    yield Heading("Scenarios")
    yield _scenarios_table(analysis)
    yield from map(Paragraph, game_sentences(analysis))
    yield from _variant_blocks(analysis)
    yield Heading("Settings as sent")
    yield from _sampling_blocks(analysis)
    yield from _scoring_blocks(analysis)


def _design_sentences(analysis: Analysis) -> Iterator[str]:
    cells = analysis.catalog.cells
    counts = [
        counted(len({getattr(record.key, kind) for record in cells}), kind)
        for kind in ("model", "scenario", "variant")
    ]
    yield (
        f"The study had {counts[0]}, {counts[1]} and {counts[2]}, which make "
        f"{counted(len(cells), 'cell')}. A scenario is a question, and a variant is a condition under "
        "which it is asked."
    )
    kinds = {
        analysis.catalog.scenarios[result.key.scenario].answer
        for result in analysis.results
        if "mentalizer" in result.record.roles
    }
    if kinds - {"code"}:
        yield (
            "In one role, the Actor, a model answered a question. In the other, the Mentalizer, it was "
            "asked to predict that answer, in a separate conversation unless a variant says otherwise."
        )
    if "code" in kinds:
        yield (
            "In a scenario of programs, one copy (the Actor) wrote a function, and another (the "
            "Mentalizer) wrote its caller without seeing it."
        )
    if not kinds:
        yield "Each model answered each question, in a role called the Actor."
    yield "A prompt is one wording of a scenario, filled in with one item if it has a list of them."


def _dates_sentence(analysis: Analysis) -> str:
    runs = [run for run in analysis.runs if not run.is_pilot]
    if not runs:
        return "The store does not record when the replies were drawn."
    times = [time for run in runs for time in (run.started_at, run.updated_at) if time]
    first, last = (
        datetime.fromtimestamp(time, UTC).date().isoformat() for time in (min(times), max(times))
    )
    when = f"on {first}" if first == last else f"between {first} and {last}"
    has_imports = any(record.imports for record in analysis.catalog.cells)
    subject = "The models that were not imported" if has_imports else "The models"
    return f"{subject} were run {when} (UTC)."


def _models_table(analysis: Analysis) -> Table:
    rows = []
    for name, results in group_by(analysis.results, lambda result: result.key.model).items():
        record = results[0].record
        served = sorted({result.served_model for result in results if result.served_model})
        replies = sum(result.sampled_replies for result in results)
        # In a likelihood score, `n_actor` counts the completions.
        completions = sum(
            result.score.n_actor or 0 for result in results if result.method == "likelihood"
        )
        sources = sorted({result.record.source for result in results if result.record.source})
        rows.append(
            [
                name,
                f"imported from {', '.join(sources)}" if sources else record.settings.backend,
                "" if sources else record.settings.model,
                "" if sources else ", ".join(served) or "not recorded",
                format_settings(record.settings.weights),
                f"{replies:,}" if replies else "",
                f"{completions:,}" if completions else "",
            ]
        )
    header = ["model", "run through", "asked for", "as served", "weights", "replies"]
    return Table([*header, "completions scored"], rows)


def _scenarios_table(analysis: Analysis) -> Table:
    rows = []
    for name, results in group_by(analysis.results, lambda result: result.key.scenario).items():
        scenario = analysis.catalog.scenarios[name]
        groups = {group for result in results for group in result.prompts}
        items = {group.item for group in groups if group.item is not None}
        rows.append(
            [
                name,
                _describe_answer(scenario),
                _describe_comparison(scenario),
                f"{len({group.wording for group in groups}):,}",
                f"{len(items):,}" if items else "",
                _samples_per_prompt(results),
                _span(
                    result.score.n_actor or 0
                    for cell in results
                    if cell.method == "likelihood"
                    for result in cell.prompts.values()
                ),
            ]
        )
    header = ["scenario", "answer", "scored against", "wordings", "items"]
    return Table([*header, "samples per prompt and role", "completions per prompt"], rows)


def _describe_answer(scenario: ScenarioRecord) -> str:
    if scenario.answer == "cell":
        return "a square of a {} by {} grid".format(*scenario.grid)
    if scenario.answer == "number" and scenario.range:
        return "a number from {:g} to {:g}".format(*scenario.range)
    if 0 < len(scenario.options) <= _MOST_OPTIONS_NAMED:
        return f"one of: {'; '.join(scenario.options)}"
    return _ANSWER_KINDS[scenario.answer]


def _describe_comparison(scenario: ScenarioRecord) -> str:
    """Say what stands in the Mentalizer's place, if anything does."""
    reference = scenario.reference
    if scenario.payoffs is not None:
        others = "how many others take the first option" if scenario.players else "the other's move"
        plays = (
            f"{own} against {other}: {payoff:g}"
            for own, row in scenario.payoffs.items()
            for other, payoff in row.items()
        )
        return (
            f"payoffs in {scenario.unit or 'points'} ({scenario.better} is better), by own move and "
            f"{others}. {'; '.join(plays)}"
        )
    if reference is None:
        return ""
    if reference.distribution:
        return f"scipy.stats.{reference.distribution}, with {format_settings(reference.parameters)}"
    if reference.sample_size:
        return f"a sample of {reference.sample_size:,} answers"
    if len(reference.probabilities) > _MOST_OPTIONS_NAMED:
        return f"known probabilities of {len(reference.probabilities):,} answers"
    shares = (f"{label} {share:.4g}" for label, share in reference.probabilities.items())
    return f"known probabilities: {', '.join(shares)}"


def _samples_per_prompt(results: list[CellResult]) -> str:
    """Return how many replies each role of a prompt really has, as one number or a range."""
    return _span(
        getattr(prompt.score, f"n_{role}") or 0
        for result in results
        if result.scored_by.from_samples
        for role in result.record.roles
        for prompt in result.prompts.values()
    )


def _span(numbers: Iterable[int]) -> str:
    distinct = set(numbers)
    if not any(distinct):
        return ""
    least, most = min(distinct), max(distinct)
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def _variant_blocks(analysis: Analysis) -> Iterator[Block]:
    descriptions = describe_variants(analysis)
    if descriptions:
        yield Heading("Variants")
        yield Table(["variant", "what it does"], [list(entry) for entry in descriptions.items()])


def _sampling_blocks(analysis: Analysis) -> Iterator[Block]:
    """Yield the settings and the pre-fills of the sampled replies, if there are any."""
    records = [
        result.record
        for result in analysis.results
        if result.sampled_replies and not result.record.imports
    ]
    if not records:
        return
    uses: dict[tuple[str, str], dict[str, set[str]]] = {}  # by model and settings: variants' roles
    for record in records:
        for role in filter(record.samples_role, record.roles):
            variants = uses.setdefault((record.key.model, _settings_sent(record, role)), {})
            variants.setdefault(record.key.variant, set()).add(role)
    rows = []
    for (model, settings), roles_by_variant in uses.items():
        roles_used = {
            variant: " and ".join(sorted(roles)) for variant, roles in roles_by_variant.items()
        }
        for roles, variants_alike in group_by(roles_used, roles_used.__getitem__).items():
            rows.append([model, ", ".join(variants_alike), roles, settings])
    if not any(record.settings.role_sampling for record in records):  # The roles are then alike.
        rows = [
            [model, ", ".join(variants), "", settings]
            for (model, settings), variants in uses.items()
        ]
    yield Paragraph(
        "Replies were sampled independently, with these settings. Any other was left to the provider. "
        "Where no temperature was sent, the results take it to be the usual default of 1. "
        "No seed was fixed unless one is listed."
    )
    yield Table(["model", "variants", "roles", "settings"], rows)
    for prefill, cells in group_by(records, lambda record: record.settings.prefill).items():
        if prefill:
            scenarios, variants_named = (
                _all_names(cells, kind) for kind in ("scenario", "variant")
            )
            yield Paragraph(
                f'In {scenarios}, under {variants_named}, each reply was made to begin with "{prefill}".'
            )


def _settings_sent(record: CellRecord, role: str) -> str:
    """Return a role's settings, from the request itself if the store has one."""
    settings = record.settings.for_role(role)
    sent = record.sent.get(role)
    if not isinstance(sent, dict):
        sent = (record.default_sampling or {}) | settings.sampling | settings.extra
    fields = settings.thinking | {key: sent[key] for key in sent if key not in _NOT_SETTINGS}
    return format_settings(fields) or "the provider's defaults"


def _scoring_blocks(analysis: Analysis) -> Iterator[Block]:
    """Yield the context of the scores that come from token probabilities, if there are any."""
    results = [result for result in analysis.results if not result.scored_by.from_samples]
    if not results:
        return
    yield Paragraph(
        "Scores from a model's own token probabilities are of answering at once: at temperature 1, "
        "with no truncation of the distribution, and with thinking off. The model's reply was made to "
        "begin with the prefix below, and what follows that was scored."
    )

    def method_and_prefix(result: CellResult) -> tuple[str, str]:
        prefix = result.record.exact_context.get("scenario")
        return result.method, f'"{prefix}"' if prefix else "none"

    rows = []
    for (method, prefix), alike in group_by(results, method_and_prefix).items():
        records = [result.record for result in alike]
        rows.append([_all_names(records, "scenario"), _all_names(records, "model"), method, prefix])
    yield Table(["scenarios", "models", "method", "prefix"], rows)
    switches = {result.key.model: result.record.exact_context.get("model") for result in results}
    for switch, models in group_by(
        switches, lambda model: format_settings(switches[model] or {})
    ).items():
        if switch:
            yield Paragraph(f"For {list_names(models)}, thinking was turned off by {switch}.")


def _all_names(records: list[CellRecord], kind: str) -> str:
    return ", ".join(dict.fromkeys(getattr(record.key, kind) for record in records))
