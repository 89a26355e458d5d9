"""Runs a real llama.cpp server on loopback."""

import subprocess
import urllib.request
from contextlib import contextmanager, suppress

from tests.support.cluster import free_port
from tests.support.sweeps import wait_until


@contextmanager
def llama_server(weights, *options):
    """Serve these GGUF weights, and yield the server's URL once it is up."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = ["llama-server", "-m", weights, "--host", "127.0.0.1", "--port", str(port), *options]

    def is_up():
        assert process.poll() is None
        with suppress(OSError):
            return urllib.request.urlopen(f"{url}/health", timeout=2)

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_up)
            yield url
        finally:
            process.kill()
