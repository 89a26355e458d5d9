"""The parts of a document that is written both as Markdown and into the page.

All of their text is plain. Each writer escapes it, so a name or a prompt never becomes markup.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline.text import printable

# An underscore between two letters or digits has no meaning in Markdown.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]|(?<=^\d)[.)]")


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def without_empty_columns(self) -> "Table":
        """Return the table less each column in which no row has anything."""
        kept = [
            column for column in range(len(self.header)) if any(row[column] for row in self.rows)
        ]
        rows = [[row[column] for column in kept] for row in self.rows]
        return Table([self.header[column] for column in kept], rows)


class Quotation(NamedTuple):
    """A text that is given to the letter, such as a prompt."""

    title: str
    text: str


Block = Heading | Paragraph | Table | Quotation


def markdown(title: str, blocks: Iterable[Block]) -> str:
    """Return the document as Markdown, with GitHub's tables."""
    return "\n\n".join([f"# {_escape(title)}", *map(_block_as_markdown, blocks)]) + "\n"


def _block_as_markdown(block: Block) -> str:
    match block:
        case Heading(text):
            return f"## {_escape(text)}"
        case Paragraph(text):
            return _escape(text)
        case Table(header, rows):
            lines = [map(_escape, header), ["---"] * len(header)]
            lines += [map(_escape, row) for row in rows]
            return "\n".join(f"| {' | '.join(line)} |" for line in lines)
        case Quotation(title, text):
            longest_run = max(map(len, re.findall("`+", text)), default=0)
            fence = "`" * max(3, longest_run + 1)
            return f"{_escape(title)}:\n\n{fence}text\n{printable(text.expandtabs(4))}\n{fence}"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).replace("\n", " "))
