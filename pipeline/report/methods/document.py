"""Puts the sections of the methods in order, for the page and for `methods.md`."""

from pipeline import __version__
from pipeline.analysis.tables import Analysis
from pipeline.report.methods.analysis import exclusion_blocks, reading_blocks, statistics_blocks
from pipeline.report.methods.blocks import Block, Heading, Paragraph, Quotation, Table, markdown
from pipeline.report.methods.design import design_blocks
from pipeline.report.opening import unfinished_warning
from pipeline.report.wordings import ScenarioPrompts
from pipeline.text import usd
from storage.runs import total_spend


def methods_blocks(analysis: Analysis) -> list[Block]:
    """Return the whole of the methods, but for the prompts' texts."""
    blocks = [
        *map(Paragraph, unfinished_warning(analysis)[:1]),
        *design_blocks(analysis),
        *reading_blocks(analysis),
        *exclusion_blocks(analysis),
        *statistics_blocks(analysis),
        Heading("Cost and software"),
        Paragraph(_cost_and_software(analysis)),
    ]
    blocks = [
        block.without_empty_columns() if isinstance(block, Table) else block for block in blocks
    ]
    # A heading is dropped if its section has nothing.
    followers = [*blocks[1:], Heading("")]
    return [
        block
        for block, follower in zip(blocks, followers, strict=True)
        if not (isinstance(block, Heading) and isinstance(follower, Heading))
    ]


def methods_markdown(name: str, blocks: list[Block], prompts: list[ScenarioPrompts]) -> str:
    """Return the text of `methods.md`, which ends with every wording of each scenario's first item."""
    appendix: list[Block] = []
    for scenario in prompts:
        appendix.append(Heading(f"The prompts of {scenario.name}"))
        appendix += [Quotation(*system) for system in scenario.system_prompts]
        first_item = scenario.groups[0].key.item
        for group in scenario.groups:
            if group.key.item == first_item:
                title = str(group.key)[0].upper() + str(group.key)[1:]
                appendix += [Quotation(f"{title}, {text.title}", text.text) for text in group.texts]
        if scenario.item_count > 1:
            appendix.append(
                Paragraph(
                    f"These are for the first of {scenario.item_count:,} items. The store's "
                    "prompts.parquet has them all."
                )
            )
    return markdown(f"Methods: {name}", [*blocks, *appendix])


def _cost_and_software(analysis: Analysis) -> str:
    spend = total_spend(analysis.runs, analysis.catalog)
    costs = []
    if spend.charged:
        costs.append(f"All of the study's runs cost {usd(spend.confirmed)}, at the study's prices.")
    if spend.unconfirmed:
        costs.append(f"Calls that got no reply may have cost up to {usd(spend.unconfirmed)} more.")
    if spend.unpriced_tokens:
        costs.append(
            f"The cost of {spend.unpriced_tokens:,} tokens is not known, as they had no price."
        )
    cost = " ".join(costs) or "No call was charged for."
    versions = ", ".join(sorted({run.version for run in analysis.runs}))
    drawn = f"run with mindread {versions}, and " if versions else ""
    return (
        f"{cost} The study was {drawn}analysed with mindread {__version__}. The design follows the "
        'essay "Large Language Mind-Reading". The statistics, and any bundled prompts, are '
        "mindread's own."
    )
