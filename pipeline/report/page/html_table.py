"""Makes a table from the rows that a template wrote, less any column that is empty in all of them."""

import re
from collections.abc import Sequence

from markupsafe import Markup, escape

_NOTHING = ("", "n/a")
_END_TAGS = re.compile(r"</t[dr]>")
_INTERVAL = re.compile(r"(?<=[\d%?] )\[[-+\d?][-+\d?.,%e ]{1,40}\]")


def html_table(headers: Sequence[str], rows: Markup) -> Markup:
    """Return the table. Each row is a `<tr>` and then a `<td>` for each header.

    The template has escaped every value, so those tags can only be its own. The headers are ours too.
    On a narrow screen, the style sheet puts each header above its value.
    """
    html = _INTERVAL.sub(r'<span class="word">\g<0></span>', _END_TAGS.sub("", str(rows)))
    # Each cell is the rest of its tag and then its content. A row may end early.
    cells = [[cell.strip() for cell in row.split("<td")[1:]] for row in html.split("<tr>")[1:]]
    cells = [row + [">"] * (len(headers) - len(row)) for row in cells]
    kept = [
        column
        for column in range(len(headers))
        if any(row[column].partition(">")[2].strip() not in _NOTHING for row in cells)
    ]
    titles = [escape(headers[column].replace("'", "’")) for column in kept]
    labels = "".join(f"--h{number}:'{title}';" for number, title in enumerate(titles, 1))
    head = "".join(f"<th>{title}</th>" for title in titles)
    body = "".join("<tr>" + "".join(f"<td {row[column]}</td>" for column in kept) for row in cells)
    return Markup(
        f'<table class="plain" style="{labels}"><thead><tr>{head}</tr></thead>\n{body}</table>'
    )
