"""Shows how the replies that could not be read look, and what a `reader` would cost to read them.

Whether a reply can be read may depend on its answer, so many unread replies can bias every share.
A reply's *form* is how its last sentence begins, with numbers and options masked. A cell is one
model, scenario and variant.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import polars as pl

from pipeline.analysis.labels.counts import REFUSALS
from pipeline.analysis.labels.encoding import decode_dictionaries
from pipeline.analysis.labels.labelling import SAMPLE_COLUMNS
from pipeline.analysis.labels.table import LabelsTable
from pipeline.analysis.phrases import list_names
from pipeline.analysis.statistics.intervals import clopper_pearson
from pipeline.analysis.tables import Analysis
from pipeline.analysis.verdict import MOST_UNLABELLED
from pipeline.backends.hosted.pricing import price_of
from pipeline.backends.model_entry import HostedModel
from pipeline.reading.result import ReadResult
from pipeline.study.file.judge import bundled_model
from pipeline.study.model_reader import CHECKED_SHARE, is_for_reader
from pipeline.study.reader_prompt import READABLE_KINDS, TEMPLATE
from pipeline.study.reconcile.view import StoreView
from pipeline.text import printable, usd
from storage.catalog import CellRecord
from storage.layout import CellKey

_SUGGESTED_READER = "claude-haiku-5-5"
_SAMPLE_KEY = ["prompt", "index"]
_MOST_FORMS = 3
_MOST_CELLS_READ = 50
_WORDS_IN_A_FORM = 3
_EXAMPLE_CHARACTERS = 70
_CHARACTERS_A_TOKEN = 4
_READER_OUTPUT_TOKENS = 10
_SENTENCE_BREAK = re.compile(r"\n+|(?<=[.!?])\s+")
_NUMBER = re.compile(r"\d[\d,.]*")


@dataclass
class _Examples:
    """What the first replies of some cells show about their unread ones."""

    forms: Counter[tuple[str, str]] = field(default_factory=Counter)  # by reason and form
    endings: dict[tuple[str, str], str] = field(default_factory=dict)  # one for each of those
    for_reader: int = 0  # how many a reader would be asked about
    characters: int = 0  # of those and their questions


# For each role of each cell, how many replies have each reason for having no label. None counts the rest.
ReasonsByRole = Mapping[tuple[CellKey, str], Counter[str | None]]


def unread_lines(
    view: StoreView, labels: LabelsTable, reasons: ReasonsByRole, scale: float = 1.0
) -> list[str]:
    """Return the commonest forms and a reader's price, if a tenth of any role's replies are unread.

    `scale` is how many times as many replies the whole study has, if these are a pilot's.
    """
    replies: Counter[CellKey] = Counter()
    unread: Counter[CellKey] = Counter()
    affected_cells = set()
    for (cell, _), counts in reasons.items():
        of_role = sum(count for reason, count in counts.items() if reason not in (None, *REFUSALS))
        replies[cell] += counts.total()
        unread[cell] += of_role
        if of_role >= MOST_UNLABELLED * max(1, counts.total()):
            affected_cells.add(cell)
    affected = [record for record in view.catalog.cells if record.key in affected_cells]
    examples = _Examples()
    # These are spread over the models, which come one after another.
    for record in affected[:: 1 + len(affected) // _MOST_CELLS_READ]:
        _add_examples(examples, view, labels, record)
    if not examples.forms:
        return []

    count = sum(unread[record.key] for record in affected)
    total = sum(replies[record.key] for record in affected)
    cells = f"{len(affected):,} of the {len(replies):,} cells"
    if len(affected) == len(replies):
        cells = "this study"
    lines = [
        f"In {cells}, {count:,} of {total:,} replies ({count / total:.0%}) are unusable, which "
        "may bias the answers. The commonest forms:"
    ]
    for key, seen in examples.forms.most_common(_MOST_FORMS):
        reason, _ = key
        share = seen / examples.forms.total()
        ending = printable(examples.endings[key])
        example = f', as in "{ending}"' if ending else ""
        lines.append(f"  {share:.0%} {reason}{example}")
    if examples.for_reader and view.model_reader is None:
        readable = sum(unread.values()) * examples.for_reader / examples.forms.total()
        lines.append(_price_sentence(examples, scale * readable, scale * sum(replies.values())))
    if any(reason == "truncated" for reason, _ in examples.forms):
        lines.append("No reader can finish a truncated reply. Raise `max_tokens` for those.")
    return lines


def reading_lines(analysis: Analysis) -> list[str]:
    """Return what an analysis says about its reading: of any `reader`, and of many unread replies."""
    reasons: dict[tuple[CellKey, str], Counter[str | None]] = defaultdict(Counter)
    invalid = analysis.tables["invalid"].select(*CellKey._fields, "role", "reason", "count")
    for row in invalid.to_dicts():
        reasons[CellKey.of(row), row["role"]][row["reason"]] += row["count"]
    for result in analysis.results:
        for role in filter(result.record.samples_role, result.record.roles):
            if result.scored_by.from_samples:
                counts = reasons[result.key, role]
                counts[None] = max(0, getattr(result.score, f"n_{role}") - counts.total())
    return [
        *reader_sentences(analysis.tables["reader"]),
        *unread_lines(analysis.view, analysis.labels, reasons),
    ]


def reader_sentences(reader: pl.DataFrame) -> list[str]:
    """Say how many replies the study's `reader` labelled, and how often it agrees with the rules."""
    if reader.is_empty():
        return []
    total = reader.select(pl.col(pl.Int64).sum()).row(0, named=True)
    models = list_names(reader["labelled_by"].unique(maintain_order=True).to_list())
    text = (
        f"The reader, {printable(models)}, labelled {total['labelled']:,} of the {total['unread']:,} "
        "replies that the rules could not."
    )
    if total["checked"]:
        share, low, high = clopper_pearson(total["agreed"], total["checked"])
        text += (
            f" On {total['checked']:,} random replies that the rules did label, it agrees with them "
            f"{share:.0%} of the time (95% interval {low:.0%} to {high:.0%})."
        )
    if total["waiting"]:
        text += f" It has yet to read {total['waiting']:,}; sweep again for those."
    return [text]


def _add_examples(
    examples: _Examples, view: StoreView, labels: LabelsTable, record: CellRecord
) -> None:
    """Add the unread replies among the first of each of a cell's roles."""
    scenario = view.catalog.scenarios[record.key.scenario]
    prompts = {prompt.key: prompt for prompt in view.prompts[record.key]}
    first_labels = labels.first_of_each_role(record.key, [*_SAMPLE_KEY, "reason"])
    for part in view.samples.parts(record.key):
        if part.role not in first_labels:
            continue
        reasons = pl.DataFrame(decode_dictionaries(first_labels[part.role]))
        unread = reasons.filter(~pl.col("reason").is_in(REFUSALS))
        is_readable = scenario.for_role(part.role, record.is_stated).answer in READABLE_KINDS
        for head in part.read(SAMPLE_COLUMNS, head=True):
            rows = pl.DataFrame(decode_dictionaries(head)).join(
                unread, _SAMPLE_KEY, maintain_order="left"
            )
            for number, status, text, reason in rows["prompt", "status", "text", "reason"].rows():
                prompt = prompts[part.role, number]
                whole_text = record.settings.prefill + text
                options = prompt.options or scenario.options
                form = form_of(whole_text, options) if status == "ok" else ""
                examples.forms[reason, form] += 1
                examples.endings.setdefault((reason, form), _ending(whole_text))
                if is_readable and is_for_reader(status, ReadResult(None, reason)):
                    question = prompt.messages[-1]["content"] if prompt.messages else ""
                    examples.for_reader += 1
                    examples.characters += len(question) + len(whole_text)


def form_of(reply: str, options: Iterable[str]) -> str:
    """Return the first words of a reply's last sentence, which replies of one form share."""
    sentence = _SENTENCE_BREAK.split(reply.strip())[-1].casefold()
    for option in sorted(options, key=len, reverse=True):
        sentence = re.sub(rf"\b{re.escape(option.casefold())}\b", "_", sentence)
    return " ".join(_NUMBER.sub("0", sentence).split()[:_WORDS_IN_A_FORM])


def _ending(reply: str) -> str:
    text = " ".join(reply.split())
    return text if len(text) <= _EXAMPLE_CHARACTERS else f"…{text[-_EXAMPLE_CHARACTERS:]}"


def _price_sentence(examples: _Examples, unread: float, replies: float) -> str:
    """Say what a reader would cost at most, since equal replies share one call."""
    model = bundled_model(_SUGGESTED_READER)
    assert isinstance(model, HostedModel)
    price = price_of(model)
    assert price is not None
    calls = unread + CHECKED_SHARE * (replies - unread)
    input_tokens = (len(TEMPLATE) + examples.characters / examples.for_reader) / _CHARACTERS_A_TOKEN
    cost = calls * price.usd(input_tokens, _READER_OUTPUT_TOKENS)
    return (
        f"A model can read about {round(unread):,} such replies: add `reader: {_SUGGESTED_READER}` "
        f"to the study and sweep, for about {usd(cost)}."
    )
