"""What the page and the terminal both open with: any warning of missing data, a ranking, and the claims.

A finding is a row of the `findings` table. It compares two sides, `first` and `second`, and has a
verdict. It is a claim if the study states what it expects. Pairs of models are shown by the ranking,
and are listed as well only if they are few.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from pipeline.analysis.decisions import NO, OPPOSITE, SWAPPED_VERDICTS, YES
from pipeline.analysis.phrases import Basis
from pipeline.analysis.sentences import FindingText
from pipeline.analysis.tables import Analysis
from pipeline.analysis.trust import flags_that_matter
from pipeline.analysis.verdict import CANNOT_TELL
from pipeline.report.forest import MAX_MODEL_PAIRS, ForestLine, finding_lines
from pipeline.report.formatting import (
    Caveat,
    Row,
    best_mix_sentences,
    caveats_in,
    display_tables,
    flag_signs,
    game_sentences,
    imported_model_names,
    scenarios_with_a_reference,
)
from pipeline.report.ranking import Ranking, choose_ranking, describe_ranking
from pipeline.report.unfinished import explain_unfinished
from pipeline.report.variants import UNCHANGED, describe_variants
from pipeline.text import counted
from storage.catalog import U_CURVE

_MOST_VARIANTS_EXPLAINED = 4  # The methods have them all.
MAX_FINDINGS = 200  # That are listed. The table has them all.


class FindingLine(NamedTuple):
    """One finding, as one line and the details that open from it."""

    row: Row
    text: FindingText  # Less any part of its basis that all the lines share.
    effect: ForestLine | None

    @property
    def mark(self) -> str:
        """Its verdict, or "mixed" if its answer says more than that."""
        is_plain = not self.row["models_disagree"] and "depends" not in self.text.answer
        if self.row["verdict"] == CANNOT_TELL:
            is_plain = is_plain and self.row["verdict_fixed"] == CANNOT_TELL
        verdict: str = self.row["verdict"]
        return verdict if is_plain else "mixed"

    @property
    def sides(self) -> str:
        """What is subtracted from what, unless the statement itself names the two in that order."""
        if self.row["kind"] == U_CURVE:
            return "the lower of the two ends − the models between"
        return f"{self.row['first']} − {self.row['second']}" if self.row["claim"] else ""

    @property
    def flags(self) -> str | None:
        return flags_that_matter(self.row["flags"], self.row["measure"])

    @property
    def signs(self) -> str:
        return flag_signs({"flags": self.flags})


@dataclass(frozen=True, kw_only=True)
class Opening:
    """The summary of a study."""

    unfinished: list[str]  # A warning that data are missing, and the reasons.
    ranking: Ranking | None
    headline: list[str]  # A sentence or two on the ranking.
    findings: list[FindingLine]  # The claims, and then the other comparisons.
    model_pairs: list[FindingLine]
    unlisted: int  # How many findings are in neither list.
    shared_basis: str  # What holds for every finding that is listed.
    context: list[str]  # Sentences that explain the games, and the variants if they are few.

    @property
    def findings_title(self) -> str:
        claims = sum(line.row["claim"] is not None for line in self.findings)
        if claims == len(self.findings):
            return "The claims"
        return "The claims, and other comparisons" if claims else "The comparisons"

    @property
    def caveats(self) -> list[Caveat]:
        """The warnings whose signs the ranking and the findings have."""
        entries = self.ranking.entries if self.ranking else []
        lines = [*self.findings, *self.model_pairs]
        return caveats_in([*(entry.flags for entry in entries), *(line.flags for line in lines)])


def make_opening(analysis: Analysis) -> Opening:
    """Choose the ranking, and sort the findings into those that are listed and the others."""
    tables = display_tables(analysis)
    ranking = choose_ranking(tables, scenarios_with_a_reference(analysis))
    headline = []
    if ranking is not None:
        renamed = pl.col("first", "second").replace(imported_model_names(analysis))
        headline = describe_ranking(ranking, tables["findings"].with_columns(renamed))

    findings = tables["findings"].with_row_index("number")
    is_model_pair = (pl.col("kind") == "model") & pl.col("claim").is_null()
    pairs = findings.filter(is_model_pair)
    if len(pairs) == 1:  # One line needs no list of its own.
        is_model_pair, pairs = pl.lit(False), pairs.clear()
    is_decided = pl.col("verdict_fixed").is_in([YES, OPPOSITE, NO]) | pl.col("models_disagree")
    others = findings.filter(~is_model_pair).sort(
        pl.col("claim").is_null(), pl.col("claim").is_null() & ~is_decided, maintain_order=True
    )
    others = others.head(MAX_FINDINGS)
    listed = pl.concat([others, pairs if len(pairs) <= MAX_MODEL_PAIRS else pairs.clear()])

    texts = [analysis.finding_texts[number] for number in listed["number"]]
    listed = _in_order_of_statements(listed, texts)
    shared = _shared_basis(texts)
    lines = [
        FindingLine(row, _without(text, shared), effect)
        for row, text, effect in zip(listed.to_dicts(), texts, finding_lines(listed), strict=True)
    ]
    return Opening(
        unfinished=unfinished_warning(analysis),
        ranking=ranking,
        headline=headline,
        findings=lines[: len(others)],
        model_pairs=lines[len(others) :],
        unlisted=len(findings) - len(listed),
        shared_basis=str(shared),
        context=[
            *game_sentences(analysis),
            *best_mix_sentences(analysis),
            *_variant_sentences(analysis),
        ],
    )


def _in_order_of_statements(findings: pl.DataFrame, texts: list[FindingText]) -> pl.DataFrame:
    """Return the findings with their sides in the order in which their statements name them.

    Only the columns that a line shows are swapped: the names, the verdicts, the effect and its bounds.
    """
    swapped = {
        "first": pl.col("second"),
        "second": pl.col("first"),
        "verdict": pl.col("verdict").replace(SWAPPED_VERDICTS),
        "verdict_fixed": pl.col("verdict_fixed").replace(SWAPPED_VERDICTS),
        "difference": -pl.col("difference"),
        "low": -pl.col("high"),
        "high": -pl.col("low"),
        "low_fixed": -pl.col("high_fixed"),
        "high_fixed": -pl.col("low_fixed"),
    }
    is_reversed = pl.Series([text.is_reversed for text in texts], dtype=pl.Boolean)
    return findings.with_columns(
        pl.when(is_reversed).then(column).otherwise(pl.col(name)).alias(name)
        for name, column in swapped.items()
    )


def _variant_sentences(analysis: Analysis) -> list[str]:
    descriptions = describe_variants(analysis)
    changed = {name: text for name, text in descriptions.items() if text not in ("", UNCHANGED)}
    if len(changed) > _MOST_VARIANTS_EXPLAINED:
        return []
    return [f"Under the variant {name}, {text}." for name, text in changed.items()]


def _shared_basis(texts: list[FindingText]) -> Basis:
    """Return the caveats that every finding with an effect has, if there are several such findings."""
    bases = [text.basis for text in texts if text.basis.data]
    if len(bases) < 2:
        return Basis()
    shared = Basis(
        *(values[0] if len(set(values)) == 1 else "" for values in zip(*bases, strict=True))
    )
    return shared._replace(data="", left_out="")


def _without(text: FindingText, shared: Basis) -> FindingText:
    own = ("" if common else part for part, common in zip(text.basis, shared, strict=True))
    return replace(text, basis=Basis(*own))


def unfinished_warning(analysis: Analysis) -> list[str]:
    """Return a warning that data are missing, followed by the reasons, or [] if none are."""
    missing_samples, unscored_cells = analysis.shortfall
    shortfalls = []
    if missing_samples:
        shortfalls.append(f"{missing_samples:,} planned samples are missing")
    if unscored_cells:
        shortfalls.append(
            f"scores from token probabilities are missing in {counted(unscored_cells, 'cell')}"
        )
    if not shortfalls:
        return []
    warning = f"This run is unfinished: {' and '.join(shortfalls)}, so the findings may change."
    return [warning, *explain_unfinished(analysis.runs)]
