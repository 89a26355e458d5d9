"""Find the root cause when one of vLLM's child processes fails.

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

from pipeline.backends.local.engine import DETERMINISTIC_ERRORS, EngineError, describe_error

_CONFIG_VARIABLE = "VLLM_LOGGING_CONFIG_PATH"
_RECORD_SEPARATOR = "\x1e"
# vLLM logs some errors that it survives. The records of the fatal ones begin with these words.
_FATAL_RECORD_PREFIXES = ("EngineCore", "WorkerProc")
_TRACEBACK_HEADING = "Traceback (most recent call last):\n"


class ErrorLog:
    """A temporary file that collects the errors of vLLM processes that start while it is open.

    Making one sets an environment variable, which those processes inherit. `close` unsets it.
    """

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="mindread-vllm-")
        self._log_file = Path(self._folder.name, "errors.log")
        self._log_file.touch()
        self._config_file = Path(self._folder.name, "logging.json")
        self._config_file.write_text(json.dumps(_logging_config(self._log_file)))
        # A user's own configuration of vLLM's logging is left alone. The cause is then in their log.
        if os.environ.get("VLLM_CONFIGURE_LOGGING") != "0":
            os.environ.setdefault(_CONFIG_VARIABLE, str(self._config_file))

    def close(self) -> None:
        """Delete the file, and let later vLLM processes log as usual."""
        if os.environ.get(_CONFIG_VARIABLE) == str(self._config_file):
            del os.environ[_CONFIG_VARIABLE]
        self._folder.cleanup()

    def clear(self) -> None:
        """Forget the errors so far, so that they are not blamed for a later failure."""
        self._log_file.write_text("")

    @contextmanager
    def root_causes(self) -> Iterator[None]:
        """Replace an exception in the `with` block by an EngineError that gives its root cause.

        If no child logged a cause, the exception is replaced only if a retry would raise it again.
        """
        try:
            yield
        except Exception as error:
            cause = _root_cause(self._log_file.read_text(encoding="utf-8", errors="replace"))
            if cause:
                raise EngineError(cause, _is_deterministic(cause)) from error
            description = describe_error(error)
            if _is_deterministic(description):
                raise EngineError(description, is_deterministic=True) from error
            raise


def _root_cause(log: str) -> str | None:
    """Return the exception of the log's first fatal record, or None.

    Later fatal records are only effects of the first.
    """
    for record in log.split(_RECORD_SEPARATOR):
        if record.startswith(_FATAL_RECORD_PREFIXES) and _TRACEBACK_HEADING in record:
            last_traceback = record.rpartition(_TRACEBACK_HEADING)[2]
            # The frames are indented, and the exception after them is not.
            if exception := re.search(r"^\S.*", last_traceback, re.MULTILINE | re.DOTALL):
                return exception[0].strip()
    return None


def _is_deterministic(description: str) -> bool:
    """Return whether an error, given as `Type: message`, would recur in a new engine."""
    type_name = description.partition(":")[0]
    if type_name.endswith("ValidationError"):  # vLLM's own, or pydantic's
        return True
    error_type = getattr(builtins, type_name, None)
    return isinstance(error_type, type) and issubclass(error_type, DETERMINISTIC_ERRORS)


def _logging_config(file: Path) -> dict[str, Any]:
    """Return a `logging` configuration that prints vLLM's log, and also writes errors to `file`."""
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
