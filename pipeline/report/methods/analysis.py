"""The parts of the methods that say how replies were read, what was excluded, and which tests were made.

A cell is one model, scenario and variant. A method is a source of data, such as sampled replies or
token probabilities. A judge is a model that answers a listed question about each reply.
docs/appendix/formulas.md defines the statistics that are named here.
"""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from pipeline.analysis.measures import DEFAULT_MIN_EFFECT
from pipeline.analysis.tables import Analysis
from pipeline.analysis.trust import plain_words
from pipeline.analysis.verdict import CLOSE_BELOW, SIGNIFICANCE
from pipeline.backends.local.likelihood import MAX_COMPLETION_TOKENS
from pipeline.report.invalid_replies import own_rows, summarise_invalid
from pipeline.report.methods.blocks import Block, Heading, Paragraph, Quotation, Table
from pipeline.report.unread import reader_sentences
from pipeline.text import counted
from storage.catalog import SELF, U_CURVE

_SCORE_TABLES = ("kl", "games", "answers", "programs")
_RULES = {
    "mark": 'after a label such as "Answer:"',
    "tag": "in an answer tag",
    "box": "in a LaTeX box",
    "bare": "as the whole reply",
    "last line": "alone on the last line",
    "emphasis": "in bold or in brackets",
    "decision": 'after words such as "I choose"',
    "imported label": "as labels that were imported ready-made",
    "pattern": "by the study's own pattern",
    "correction": "by the study's own corrections",
    "model reader": "by a model that read what the rules could not",
}
_PROMPT_TABLES = ("by_prompt", "games_by_prompt", "answers_by_prompt", "programs_by_prompt")


def reading_blocks(analysis: Analysis) -> Iterator[Block]:
    """Yield the section on how answers were read from replies, if any reply was read."""
    rules = own_rows(analysis, "rules").group_by("rule").agg(pl.sum("count"))
    judges = [judge for judge in analysis.catalog.judges if not judge.is_reader]
    if rules.is_empty() and not judges:
        return
    yield Heading("How answers were read")
    counts = rules.sort("count", "rule", descending=[True, False]).rows()
    found = (f"{count:,} {_RULES.get(rule, f'by the rule “{rule}”')}" for rule, count in counts)
    yield Paragraph(
        "Each reply was stored whole, and its answer was read by mindread's fixed rules, which ignore "
        "any reasoning. A reply with no single clear answer was not drawn again. Answers were found "
        f"as follows: {'; '.join(found) or 'none was'}."
    )
    yield from map(Paragraph, reader_sentences(analysis.tables["reader"]))
    rows = [
        [
            name,
            scenario.pattern or "",
            "; ".join(f"{label}: {', '.join(names)}" for label, names in scenario.aliases.items()),
            ", ".join(scenario.filler),
        ]
        for name, scenario in analysis.catalog.scenarios.items()
        if scenario.pattern or scenario.aliases or scenario.filler
    ]
    if rows:
        yield Table(["scenario", "pattern", "spellings that were merged", "words ignored"], rows)
    for judge in judges:
        model = "the model that wrote the reply" if judge.model == SELF else judge.model
        labels = analysis.tables["judgements"].filter(judge=judge.name)["label"]
        temperatures = {
            settings.sampling.get("temperature") for settings in judge.settings.values()
        }
        at = " at temperature 0" if temperatures == {0} else ""
        yield Paragraph(
            f'The labels "{judge.name}" are model-labelled: {model} chose{at} among '
            f"{', '.join(judge.options)}. It labelled {labels.count():,} of {len(labels):,} replies."
        )
        yield Quotation("Its question", judge.prompt.strip())


def exclusion_blocks(analysis: Analysis) -> Iterator[Block]:
    """Yield the section that counts the replies, prompts and cells which are in no result."""
    yield Heading("Exclusions")
    rows = []
    for summary in summarise_invalid(analysis):
        text = f"An answer could be read from all {summary.total:,} {summary.noun}."
        if summary.invalid:
            text = (
                f"Of {summary.total:,} {summary.noun}, {summary.invalid:,} were unusable: no single "
                f"answer could be read from them. {summary.treatment}"
            )
        yield Paragraph(text)
        rows += [
            [summary.noun, cause.explanation or cause.reason, f"{cause.replies:,}"]
            for cause in summary.causes
        ]
    for noun, names in (
        ("cells' scores", _SCORE_TABLES),
        ("single prompts' scores", _PROMPT_TABLES),
    ):
        reasons: Counter[str] = Counter()
        for name in names:
            reasons.update(analysis.tables[name]["left_out"].drop_nulls())
        rows += [
            [noun, f"Left out of every mean, as {plain_words(reason)}.", f"{count:,}"]
            for reason, count in reasons.most_common()
        ]
    skipped = Counter(analysis.tables["skipped"]["reason"])
    rows += [["cells", f"Not run, as {reason}.", f"{count:,}"] for reason, count in skipped.items()]
    yield Paragraph(
        "A prompt or a cell is left out of every mean if most of a role's replies are unusable, or if "
        "the listed options hold under half of the model's probability. So is a cell in which over a "
        "tenth of a role's sampled replies were cut off or lost."
        + ("" if rows else " Nothing was excluded.")
    )
    if rows:
        yield Table(["what", "why", "how many"], rows)
    if any(run.censored for run in analysis.runs):
        yield Paragraph(
            "A sweep was interrupted. The replies to calls that were sent after the first lost one were "
            "set aside and drawn again, so that quick answers are not favoured."
        )
    yield from map(Paragraph, [*analysis.view.describe_retired(), *analysis.view.describe_stale()])


def statistics_blocks(analysis: Analysis) -> Iterator[Block]:
    """Yield the section that names each score, test and interval which the results have."""
    yield Heading("Statistics")
    yield Paragraph("All intervals are 95% intervals, and comparisons are tested on both sides.")
    for sentences in (_on_guesses, _on_one_role, _on_other_experiments, _on_effects):
        text = " ".join(sentences(analysis))
        if text:
            yield Paragraph(text)


def _on_guesses(analysis: Analysis) -> Iterator[str]:
    kl = analysis.tables["kl"]
    methods = set(kl["method"])
    if not methods:
        return
    yield (
        "The gap is the Kullback-Leibler divergence, the sum of p ln(p / q) in nats, where p is the "
        "Actor's share of an answer and q the Mentalizer's or the reference's. It was computed for "
        "each prompt, and averaged over prompts."
    )
    if methods & {"sampled", "stated"}:
        yield (
            f"Sampled shares were first mixed with the uniform distribution at a weight of "
            f"{analysis.smoothing:g}, over 100 answers or as many as were seen. One prompt's interval "
            "comes from Dirichlet posterior draws and the Bayesian bootstrap. The overlap is the "
            "Morisita-Horn index, taken as a ratio of sums over prompts, with an interval by linearisation "
            "(the delta method). Whether the two sides differ was tested by a sequential permutation "
            "test of the G statistic, or against a known distribution by a Monte Carlo G test, with the "
            "Benjamini-Hochberg correction over cells."
        )
        if "stated" in methods:
            yield "For stated percentages, the test draws both sides again from their pooled distribution."
        scenarios = analysis.catalog.scenarios
        if any(scenarios[name].answer == "number" for name in kl["scenario"].unique()):
            yield (
                "For numbers, the Wasserstein distance between ranks was tested too, with a Bonferroni "
                "correction for the two tests."
            )
    if "exact" in methods:
        yield (
            "The exact method takes the model's probability of each option, normalised over the options. "
            "It has no sampling error."
        )
    if "likelihood" in methods:
        caps = {
            min(
                MAX_COMPLETION_TOKENS,
                result.record.settings.for_role("actor").sampling.get(
                    "max_tokens", MAX_COMPLETION_TOKENS
                ),
            )
            for result in analysis.results
            if result.method == "likelihood"
        }
        yield (
            f"The likelihood method draws completions of up to {' or '.join(map(str, sorted(caps)))} tokens from the "
            "Actor, and scores each under both roles' prompts. Their mean is a Monte Carlo estimate of the "
            "divergence between completions, Rao-Blackwellised on the transformers engine, with "
            "Student's t interval. It is at least the divergence between the answers that they hold."
        )
    yield (
        f'A cell is "close" if the upper bound of its gap is under {CLOSE_BELOW}, and under a tenth of '
        "its replies are unusable."
    )
    if methods & {"sampled", "stated"}:
        yield (
            f'Otherwise a sampled cell "differs" if its adjusted p-value is at most {SIGNIFICANCE}, also '
            "when its unusable replies are given the least favourable answers."
        )
    if methods & {"exact", "likelihood"}:
        yield f'By token probabilities, a cell "differs" if its lower bound is {CLOSE_BELOW} or more.'


def _on_one_role(analysis: Analysis) -> Iterator[str]:
    measures = analysis.tables["measures"]
    shown = measures.filter(pl.col("is_main") | pl.col("labelled_by").is_not_null())
    names = set(shown["measure"])
    by_name = {
        "mean": "A mean on one prompt has Student's t interval, padded for unseen answers.",
        "median": "A median has an interval between order statistics, or over prompts Woodruff's.",
        "self_agreement": "Self-agreement is the unbiased estimate of Simpson's index.",
        "entropy": "Entropy is the estimate of Chao, Wang and Jost, with a jackknife variance.",
    }
    yield from (sentence for name, sentence in by_name.items() if name in names)
    if not shown.filter(pl.col("valid").is_not_null()).is_empty():
        if names - by_name.keys():
            yield "A sampled share on one prompt has the Clopper-Pearson interval."
        yield (
            "Such intervals are widened by worst-case (Manski) bounds for the unusable replies, other "
            "than refusals."
        )
    if len(analysis.tables["games"]):
        yield "A game's expected payoff is that when all players draw from the model's own distribution."


def _on_other_experiments(analysis: Analysis) -> Iterator[str]:
    if analysis.tables["kl"]["pairs"].count():
        yield "Where the Mentalizer saw an Actor's reply, the test permutes the roles within each pair."
    if len(analysis.tables["programs"]):
        yield (
            "The fit of programs is the share of all pairs of a function and a caller that agree, with "
            "the Clopper-Pearson interval for the smaller role's count."
        )
    if len(analysis.tables["trajectory_summary"]):
        yield (
            "Trajectories are forced early answers: each reply was cut short at sentence ends, and the "
            "options' probabilities were computed there. R-squared is the squared Pearson correlation "
            "of those with the final answer. The exclusions above do not apply to trajectories: a mean "
            "curve has every scored reply, whether or not it ended in a usable answer."
        )


def _on_effects(analysis: Analysis) -> Iterator[str]:
    if any(len(result.prompts) > 1 for result in analysis.results):
        yield (
            "A mean over prompts has a Student's t interval with standard errors clustered by wording "
            "and by item (Cameron, Gelbach and Miller), widened on the log scale for skew."
        )
    findings = analysis.tables["findings"]
    if findings.is_empty():
        return
    least = analysis.catalog.min_effect
    smallest = f"{DEFAULT_MIN_EFFECT} in nats or as a share, and 0 in other units"
    if least:
        smallest += (
            f", except for {', '.join(f'{name} ({size:g})' for name, size in least.items())}"
        )
    yield (
        f"The study makes {counted(len(findings), 'comparison')}. Each is a mean of differences that are "
        "paired by prompt, in which every scenario, model and variant weighs the same. With four or more "
        "prompts its interval allows for other wordings and items; a second interval holds the prompts "
        "fixed. P-values were adjusted by the Benjamini-Hochberg procedure, among the comparisons of one "
        f"measure and method. A difference is called sure if its adjusted p-value is at most "
        f"{SIGNIFICANCE}, and its interval excludes 0 after allowing for unusable replies. It is called "
        f"no difference if its interval lies within the smallest effect of interest, which is {smallest}."
    )
    if len(analysis.tables["effects"].filter(measure="kl", method="sampled")):
        yield (
            "A sampled difference in the gap is of the gap less its mean under permutation, on the "
            "prompts that have enough samples for their answers."
        )
    if U_CURVE in findings["kind"]:
        yield (
            "For a claim about the weakest and the strongest models, which are the first and the last "
            "that the claim lists, each is compared with the mean of those between. Both must be sure."
        )
