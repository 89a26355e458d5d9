"""Joining a Ray cluster, or starting a private one that contacts nothing."""

import logging
import os
import pickle
import re
import secrets
import signal
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mindread_launcher import Actor
from pipeline.errors import InputError, SweepError

# For a worker that calls APIs: enough that the autoscaler keeps its node, and little enough to fit
# beside an engine.
CPUS_PER_CALLER = 0.01
MOST_CALLERS_PER_NODE = 4
# Ray reads the first when it is imported.
_PRIVATE_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps every port on loopback, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1/",
}


@dataclass(frozen=True)
class Node:
    id: str
    cpus: float
    gpus: float
    memory: float


@dataclass(frozen=True)
class Cluster:
    embedded: bool

    def nodes(self) -> list[Node]:
        import ray

        return [
            Node(node["NodeID"], *(node["Resources"].get(k, 0) for k in ("CPU", "GPU", "memory")))
            for node in ray.nodes()
            if node["Alive"]
        ]


def start_actor(worker: type, *arguments: Any, **options: Any) -> Any:
    import ray

    named = type(worker.__name__, (Actor,), {})
    return ray.remote(named).options(**options).remote(pickle.dumps((worker, arguments)))


def ray_is_running() -> bool:
    """In this process, started by our caller."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def joins_a_cluster() -> bool:
    return ray_is_running() or os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def private_ray_environment(home: Path) -> dict[str, str]:
    """A head asks cloud metadata addresses where it runs, unless its HOME holds this file."""
    (home / "ray_bootstrap_config.yaml").write_text("cluster_name: local\n")
    return _PRIVATE_RAY | {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def connect() -> Iterator[Cluster]:
    """Unless Ray is running, this changes the process for good. The API gives it one of its own."""
    cluster = Cluster(embedded=not joins_a_cluster())
    if ray_is_running():
        yield cluster
        return
    with tempfile.TemporaryDirectory(prefix="mindread-ray-") as home:
        if cluster.embedded:
            _start(Path(home))
        else:
            _join(os.environ["RAY_ADDRESS"])
        import ray

        try:
            yield cluster
        finally:
            ray.shutdown()


def _start(home: Path) -> None:
    real_home = str(Path.home())
    os.environ.update(private_ray_environment(home), RAY_AUTH_TOKEN=secrets.token_hex(32))
    # Ray's processes inherit this, so they outlast a closed terminal and run on through Ctrl-Z.
    unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP, signal.SIGTSTP])
    try:
        import ray

        # "local", or Ray would wait for minutes on the address that a dead `ray start` left.
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            object_store_memory=512 << 20,
        )
    except Exception as error:  # Ray raises plain ones, as when its start times out
        cause = " ".join(str(error).split())[:300]
        raise SweepError(
            f"Ray did not start ({cause}). If the machine is busy, try again when it is not."
        ) from error
    finally:
        os.environ["HOME"] = real_home
        signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)


def _join(address: str) -> None:
    """In a Ray job, joining unpacks the working folder anew, so `os.getcwd()` fails afterwards."""
    cure = (
        "Set it to the head's host:port or `auto`, use `ray job submit`, or unset it to run on "
        "this machine."
    )
    if "://" in address:
        raise InputError(f"RAY_ADDRESS={address} is not the address of a cluster's head. {cure}")
    import ray

    try:
        if host_and_port := re.fullmatch(r"\[?(.+?)\]?:(\d+)", address):
            # Ray itself would try for minutes.
            socket.create_connection((host_and_port[1], int(host_and_port[2])), 10).close()
        ray.init(address=address, logging_level=logging.ERROR)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join RAY_ADDRESS={address} ({error}). {cure}") from error
