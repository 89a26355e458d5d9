"""Record the golden outputs after an intended change: `python -m tests.golden.record [NAME ...]`.

A name is a case, a transcript or `python_api`, and the default is all of them. It prints how each table
has changed. `git diff tests/golden/expected` shows how the texts have.
"""

import io
import sys
import tempfile
from pathlib import Path

import polars as pl

from tests.golden.differences import table_differences
from tests.golden.outputs import (
    CASES,
    EXPECTED,
    PYTHON_API,
    TRANSCRIPTS,
    analyze_case,
    python_api_tables,
    recorded_tables,
    transcript,
    write_archive,
)


def record_tables(case: str, tables: dict[str, pl.DataFrame]) -> None:
    archive = EXPECTED / case / "tables.tar.xz"
    changes = ["recorded for the first time"]
    if archive.exists():
        changes = table_differences(recorded_tables(case), tables)
    print(f"{case}:", "\n  ".join(changes) or "the tables are unchanged")
    # Tables that differ only by rounding are kept, so that the archive does not change for nothing.
    if changes:
        files = {}
        for name, table in tables.items():
            table.write_parquet(buffer := io.BytesIO(), compression="uncompressed")
            files[f"{name}.parquet"] = buffer.getvalue()
        write_archive(archive, files)


def record_case(case: str, folder: Path) -> None:
    outputs = analyze_case(case, folder)
    record_tables(case, outputs.tables)
    (EXPECTED / case / "terminal.txt").write_text(outputs.terminal, encoding="utf-8")
    (EXPECTED / case / "page.txt").write_text(outputs.page, encoding="utf-8")


def main(names: list[str]) -> None:
    for name in names or [*CASES, *TRANSCRIPTS, PYTHON_API]:
        with tempfile.TemporaryDirectory() as folder:
            if name in TRANSCRIPTS:
                text = transcript(name, Path(folder))
                (EXPECTED / f"{name}.txt").write_text(text, encoding="utf-8")
            elif name == PYTHON_API:
                record_tables(name, python_api_tables(Path(folder)))
            else:
                record_case(name, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
