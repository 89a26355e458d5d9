"""Rewrite every generated file that is out of date."""

from docgen import ROOT
from docgen.files import generated_files

for path, text in generated_files().items():
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
        print(f"Wrote {path.relative_to(ROOT)}")
