"""Sources of weights that no engine can load."""

import pytest

from pipeline.backends.failure import Failure
from tests.support.tiny_networks import load_engine


def test_gguf_is_sent_to_llama_server(tmp_path):
    for name in ("smol-q8.gguf", "sha256-1f2e"):  # the second as Ollama keeps it
        (tmp_path / name).write_bytes(b"GGUF\x03\0\0\0")
    for source in (*tmp_path.iterdir(), tmp_path, tmp_path / "Smol-GGUF:Q4_K_M"):
        with pytest.raises(Failure, match="llama-server"):
            load_engine(source)
