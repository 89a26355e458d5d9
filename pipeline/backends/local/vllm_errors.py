"""Finding the root cause when one of vLLM's child processes fails.

vLLM runs the model in child processes. When one fails, the parent's exception says only "See root
cause above", and the cause is in the child's log. So the children also log their errors to a file.
"""

import builtins
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.backends.local.errors import DETERMINISTIC_ERRORS, EngineError, describe

_CONFIG_VARIABLE = "VLLM_LOGGING_CONFIG_PATH"
_RECORD_SEPARATOR = "\x1e"
# vLLM logs some errors that it survives. The records of the fatal ones begin with these words.
_FATAL_RECORDS = ("EngineCore", "WorkerProc")
_TRACEBACK = "Traceback (most recent call last):\n"


class ErrorLog:
    """The errors of the vLLM processes that start while this is open."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="mindread-vllm-")
        self._file = Path(self._folder.name, "errors.log")
        self._file.touch()
        self._config = Path(self._folder.name, "logging.json")
        self._config.write_text(json.dumps(_logging_config(self._file)))
        # A user who has configured vLLM's logging keeps it, and finds the cause there.
        if os.environ.get("VLLM_CONFIGURE_LOGGING") != "0":
            os.environ.setdefault(_CONFIG_VARIABLE, str(self._config))

    def close(self) -> None:
        if os.environ.get(_CONFIG_VARIABLE) == str(self._config):
            del os.environ[_CONFIG_VARIABLE]
        self._folder.cleanup()

    def clear(self) -> None:
        self._file.write_text("")

    @contextmanager
    def root_causes(self) -> Iterator[None]:
        """Replace an exception from vLLM with the one that caused it, if a child logged that."""
        try:
            yield
        except Exception as error:
            if cause := _root_cause(self._file.read_text(encoding="utf-8", errors="replace")):
                raise EngineError(cause, _is_deterministic(cause)) from error
            if _is_deterministic(describe(error)):
                raise EngineError(describe(error), is_deterministic=True) from error
            raise


def _root_cause(log: str) -> str | None:
    """Return the exception of the first fatal record. Those after it are its consequences."""
    for record in log.split(_RECORD_SEPARATOR):
        if record.startswith(_FATAL_RECORDS) and _TRACEBACK in record:
            last_traceback = record.rpartition(_TRACEBACK)[2]
            # The frames are indented, and the exception after them is not.
            if exception := re.search(r"^\S.*", last_traceback, re.MULTILINE | re.DOTALL):
                return exception[0].strip()
    return None


def _is_deterministic(description: str) -> bool:
    name = description.partition(":")[0]
    if name.endswith("ValidationError"):  # vLLM's own, or pydantic's
        return True
    error_type = getattr(builtins, name, None)
    return isinstance(error_type, type) and issubclass(error_type, DETERMINISTIC_ERRORS)


def _logging_config(file: Path) -> dict[str, Any]:
    level = os.environ.get("VLLM_LOGGING_LEVEL", "WARNING").upper()
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {
            "console": {"format": "%(levelname)s %(asctime)s [%(name)s] %(message)s"},
            "file": {"format": f"{_RECORD_SEPARATOR}%(message)s"},
        },
        "handlers": {
            "console": {"class": "logging.StreamHandler", "formatter": "console"},
            "file": {
                "class": "logging.FileHandler",
                "filename": str(file),
                "encoding": "utf-8",
                "formatter": "file",
                "level": "ERROR",
            },
        },
        "loggers": {"vllm": {"handlers": ["console", "file"], "level": level, "propagate": False}},
    }
