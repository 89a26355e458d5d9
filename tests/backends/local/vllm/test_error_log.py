"""The root cause of an error in one of vLLM's child processes, and whether it is retried."""

import os
import subprocess
import sys

import pytest

from pipeline.backends.local.engine import describe_error, is_deterministic
from pipeline.backends.local.vllm.error_log import ErrorLog

# It configures its logging as vLLM does, and logs as vLLM's worker and then its core do.
CHILD = """
import json, logging.config, os, sys
logging.config.dictConfig(json.load(open(os.environ["VLLM_LOGGING_CONFIG_PATH"])))
def log(message, error):
    try:
        try:
            {}["handled"]
        except KeyError:
            raise error
    except Exception:
        logging.getLogger("vllm.v1.engine.core").exception(message)
log("An optional module failed to import.", ImportError("harmless"))
log("WorkerProc hit an exception.", eval(sys.argv[1]))
log("EngineCore encountered a fatal error.", RuntimeError("Worker failed"))
"""


@pytest.fixture
def log():
    opened = ErrorLog()
    yield opened
    opened.close()


@pytest.mark.parametrize(
    ("raised_in_child", "description", "would_recur"),
    [
        ("ValueError('too long:\\n  8192')", "ValueError: too long: 8192", True),
        ("AssertionError()", "AssertionError", True),
        ("RuntimeError('CUDA out of memory')", "RuntimeError: CUDA out of memory", False),
    ],
)
def test_the_first_fatal_error_is_the_cause(log, raised_in_child, description, would_recur):
    subprocess.run([sys.executable, "-c", CHILD, raised_in_child], check=True, capture_output=True)
    with pytest.raises(Exception) as raised, log.root_causes():
        raise RuntimeError("Engine core initialization failed. See root cause above.")
    assert describe_error(raised.value) == description
    assert is_deterministic(raised.value) == would_recur


def test_a_child_that_was_killed_without_a_word_is_retried(log):
    with pytest.raises(RuntimeError, match="EngineCore died") as raised, log.root_causes():
        raise RuntimeError("EngineCore died")
    assert not is_deterministic(raised.value)


def test_a_users_own_logging_configuration_stays(monkeypatch):
    monkeypatch.setenv("VLLM_LOGGING_CONFIG_PATH", "mine.json")
    ErrorLog().close()
    assert os.environ["VLLM_LOGGING_CONFIG_PATH"] == "mine.json"
