"""Generates the parts of the docs that come from the code. Run it with `make docs`.

A page in docs/reference/ marks each such part with `<!-- generated: NAME -->` and `<!-- end -->`.
`files.py` says which function fills each name. tests/docs/ fails if a file is out of date.
"""

from pathlib import Path

ROOT = Path(__file__).parents[1]
