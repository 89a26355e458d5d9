"""The implementation of mindread, which measures whether a language model can predict its own copy.

Programs use the `mindread` package. `from pipeline import compare` is public too.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.analysis.compare import compare

__version__ = "0.3.0"
__all__ = ["__version__", "compare"]


def __getattr__(name: str) -> Any:
    """Import `compare` on first use, so that `mindread --help` does not wait for NumPy."""
    if name == "compare":
        from pipeline.analysis.compare import compare

        return compare
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
