"""What the page and the terminal both open with: any warning of missing data, then the findings.

A finding is a row of the `findings` table. It compares two sides, `first` and `second`, and has a
verdict and a `sentence` or more of prose. It is a claim if the study states what it expects.
The verdict YES means that the first side is ahead, and OPPOSITE that the second side is.
`verdict` allows for other prompts like the study's where it can, and `verdict_fixed` is on the
study's own prompts alone.
"""

from collections import Counter
from typing import NamedTuple

import polars as pl

from pipeline.analysis.decisions import OPPOSITE, YES
from pipeline.analysis.tables import Analysis
from pipeline.analysis.verdict import CANNOT_TELL
from pipeline.report.formatting import Row
from pipeline.report.unfinished import explain_unfinished
from pipeline.text import counted

_MAX_SHOWN_FINDINGS = 6  # In a group, except that all claims are shown.
_MAX_RANKED_MODELS = 10
_ONE_SIDE_IS_AHEAD = [YES, OPPOSITE]
_MIXED = "mixed"


class FindingGroup(NamedTuple):
    """The findings under one heading."""

    title: str  # The heading.
    lead: str | None  # A sentence that sums them up.
    shown: list[Row]
    hidden: list[Row]  # The page collapses these, and the terminal only counts them.


def unfinished_warning(analysis: Analysis) -> list[str]:
    """Return a warning that data are missing, followed by the reasons, or [] if none are."""
    missing_samples, unscored_cells = analysis.shortfall
    shortfalls = []
    if missing_samples:
        shortfalls.append(f"{missing_samples:,} planned samples are missing")
    if unscored_cells:
        shortfalls.append(f"{unscored_cells:,} cells lack scores from token probabilities")
    if not shortfalls:
        return []
    warning = f"This run is unfinished: {' and '.join(shortfalls)}, so the findings may change."
    return [warning, *explain_unfinished(analysis.runs)]


def group_findings(findings: pl.DataFrame) -> list[FindingGroup]:
    """Sort the findings under their headings, and leave out any heading that has none."""
    is_claim = pl.col("claim").is_not_null()
    # These two measure how well a model's copy predicts its answers.
    # A finding with no measure gives null here, which must count as False.
    is_about_guesses = pl.col("measure").is_in(["kl", "overlap"]).fill_null(False)
    is_about_guesses &= pl.col("scenario").is_null()  # A finding on a reference has its scenario.
    compares_models = (pl.col("kind") == "model") & is_about_guesses
    model_pairs = findings.filter(compares_models & ~is_claim)
    groups = [
        _shortened_group(
            "Which model predicts its copy better", model_pairs, lead=_describe_wins(model_pairs)
        ),
        FindingGroup("The claims", None, findings.filter(is_claim).to_dicts(), []),
        _shortened_group("Other comparisons", findings.filter(~compares_models & ~is_claim)),
    ]
    return [group for group in groups if group.shown]


def finding_mark(finding: Row) -> str:
    """Return a finding's verdict, or "mixed" if its models or its two verdicts disagree."""
    verdict: str = finding["verdict"]
    if finding["models_disagree"] or finding["verdict_fixed"] != verdict:
        return _MIXED
    return verdict


def headline_and_rest(finding: Row) -> tuple[str, str]:
    """Split a finding's prose into its first sentence and the rest."""
    prose = finding["sentence"]
    # A claim or a side's name may hold a full stop of its own, so the search starts after them.
    if finding["claim"]:
        quoted = [finding["claim"].rstrip(".?")]
    else:
        quoted = [finding["first"], finding["second"]]
    ends_of_quoted = [prose.find(text) + len(text) for text in quoted if text in prose]
    full_stop = prose.find(". ", max(ends_of_quoted, default=0))
    if full_stop == -1:
        return prose, ""
    return prose[: full_stop + 1], prose[full_stop + 2 :]


def _shortened_group(title: str, findings: pl.DataFrame, lead: str | None = None) -> FindingGroup:
    """Return a group that shows only a few findings, starting with those that found a difference."""
    found_difference = pl.col("verdict").is_in(_ONE_SIDE_IS_AHEAD) | pl.col("models_disagree")
    found_on_these_prompts = pl.col("verdict_fixed").is_in(_ONE_SIDE_IS_AHEAD)
    rows = findings.sort(~found_difference, ~found_on_these_prompts, maintain_order=True).to_dicts()
    return FindingGroup(title, lead, rows[:_MAX_SHOWN_FINDINGS], rows[_MAX_SHOWN_FINDINGS:])


def _describe_wins(model_pairs: pl.DataFrame) -> str | None:
    """Say how many others each model beats, or return None for fewer than two pairs."""
    if len(model_pairs) < 2:
        return None
    wins = Counter(model_pairs.filter(verdict=YES)["first"])
    wins.update(model_pairs.filter(verdict=OPPOSITE)["second"])
    on_these_prompts_only = model_pairs.filter(
        pl.col("verdict_fixed").is_in(_ONE_SIDE_IS_AHEAD), verdict=CANNOT_TELL
    ).height
    ahead_here = "one model is ahead on these prompts, but may not be on others"
    if not wins:
        if on_these_prompts_only:
            return f"In {on_these_prompts_only:,} of {len(model_pairs):,} pairs, {ahead_here}."
        return "No model is shown to predict its copy better than another."
    other_models = len({*model_pairs["first"], *model_pairs["second"]}) - 1
    listed = ", ".join(f"{model} {count}" for model, count in wins.most_common(_MAX_RANKED_MODELS))
    text = f"Of the {other_models} other models, how many each is shown to beat: {listed}."
    if on_these_prompts_only:
        text += f" In {counted(on_these_prompts_only, 'more pair')}, {ahead_here}."
    return text
