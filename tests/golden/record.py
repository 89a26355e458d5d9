"""Record the golden outputs after an intended change: `python -m tests.golden.record [NAME ...]`.

A name is that of a case or a transcript, and the default is all of them. It prints how each table
has changed. `git diff tests/golden/expected` shows how the texts have.
"""

import io
import sys
import tempfile
from pathlib import Path

from tests.golden.differences import table_differences
from tests.golden.outputs import (
    CASES,
    EXPECTED,
    TRANSCRIPTS,
    analyze_case,
    recorded_tables,
    transcript,
    write_archive,
)


def record_case(case: str, folder: Path) -> None:
    outputs = analyze_case(case, folder)
    archive = EXPECTED / case / "tables.tar.xz"
    changes = ["recorded for the first time"]
    if archive.exists():
        changes = table_differences(recorded_tables(case), outputs.tables)
    print(f"{case}:", "\n  ".join(changes) or "the tables are unchanged")
    # Tables that differ only by rounding are kept, so that the archive does not change for nothing.
    if changes:
        files = {}
        for name, table in outputs.tables.items():
            table.write_parquet(buffer := io.BytesIO(), compression="uncompressed")
            files[f"{name}.parquet"] = buffer.getvalue()
        write_archive(archive, files)
    (EXPECTED / case / "terminal.txt").write_text(outputs.terminal, encoding="utf-8")
    (EXPECTED / case / "page.txt").write_text(outputs.page, encoding="utf-8")


def main(names: list[str]) -> None:
    for name in names or [*CASES, *TRANSCRIPTS]:
        with tempfile.TemporaryDirectory() as folder:
            if name in TRANSCRIPTS:
                text = transcript(name, Path(folder))
                (EXPECTED / f"{name}.txt").write_text(text, encoding="utf-8")
            else:
                record_case(name, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
