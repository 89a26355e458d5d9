"""Connect to Ray: join the user's cluster, or start a private one on this machine.

A private ("embedded") Ray listens on loopback only and contacts nothing, not even the metadata
addresses of cloud providers. Ray is imported inside the functions, because it is slow to import
and reads some of its settings from the environment at that moment.
"""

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

# What a worker that calls hosted APIs reserves. It is enough for the autoscaler to keep the
# worker's node, and little enough to fit beside a local model.
CPUS_PER_HOSTED_WORKER = 0.01
MAX_HOSTED_WORKERS_PER_NODE = 4

_PRIVATE_RAY_SETTINGS = {
    # This keeps every port on loopback, on Linux too. Ray reads it when it is imported.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Should Ray report its usage all the same, the report goes nowhere.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1/",
}
_OBJECT_STORE_BYTES = 512 << 20
_CONNECT_TIMEOUT_S = 10
_MAX_CAUSE_CHARACTERS = 300
_HOST_AND_PORT = re.compile(r"\[?(?P<host>.+?)\]?:(?P<port>\d+)")  # an IPv6 host has brackets


@dataclass(frozen=True)
class Node:
    """One machine of the cluster, with all its resources, whether or not they are in use."""

    id: str
    cpus: float
    gpus: float
    memory: float  # in bytes


@dataclass(frozen=True)
class Cluster:
    """The Ray cluster that this process is connected to."""

    embedded: bool  # whether we started it ourselves, in which case it cannot grow

    def nodes(self) -> list[Node]:
        """Return the nodes that are alive now."""
        import ray

        return [
            Node(
                id=node["NodeID"],
                cpus=node["Resources"].get("CPU", 0),
                gpus=node["Resources"].get("GPU", 0),
                memory=node["Resources"].get("memory", 0),
            )
            for node in ray.nodes()
            if node["Alive"]
        ]


def start_actor(worker_class: type, *arguments: Any, **ray_options: Any) -> Any:
    """Start a Ray actor that holds `worker_class(*arguments)`, and return the actor's handle.

    The class and its arguments travel as bytes, which the launcher's `Actor` unpickles only after
    it has put our `pipeline` package ahead of any `pipeline.py` of the user's.
    """
    import ray

    # Ray names the actor's process and its log lines after this class.
    actor_class = type(worker_class.__name__, (Actor,), {})
    payload = pickle.dumps((worker_class, arguments))
    return ray.remote(actor_class).options(**ray_options).remote(payload)


def ray_is_running() -> bool:
    """Return whether Ray is already initialised in this process, as by the user's own program."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def joins_a_cluster() -> bool:
    """Return whether `connect` will use an existing cluster, and not start a private one."""
    return ray_is_running() or os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def private_ray_environment(home: Path) -> dict[str, str]:
    """Prepare `home` as the HOME of a private Ray, and return the variables to start Ray with."""
    # A head node asks cloud metadata addresses where it runs, unless its HOME holds this file.
    (home / "ray_bootstrap_config.yaml").write_text("cluster_name: local\n")
    # PYTHONUSERBASE lets workers find the packages that are installed under the real HOME.
    return _PRIVATE_RAY_SETTINGS | {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def connect() -> Iterator[Cluster]:
    """Connect to Ray for the length of the `with` block. A Ray that was running is left running.

    Starting or joining Ray changes this process for good, so the Python API does it in a separate
    process.
    """
    cluster = Cluster(embedded=not joins_a_cluster())
    if ray_is_running():
        yield cluster
        return
    with tempfile.TemporaryDirectory(prefix="mindread-ray-") as home:
        if cluster.embedded:
            _start_private_ray(Path(home))
        else:
            _join_cluster(os.environ["RAY_ADDRESS"])
        import ray

        try:
            yield cluster
        finally:
            ray.shutdown()


def _start_private_ray(home: Path) -> None:
    """Start Ray on this machine, with the empty folder `home` as the HOME of its processes."""
    real_home = str(Path.home())
    os.environ.update(private_ray_environment(home), RAY_AUTH_TOKEN=secrets.token_hex(32))
    # Ray's processes inherit this mask, so they outlast a closed terminal and run on after Ctrl-Z.
    earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP, signal.SIGTSTP])
    try:
        import ray

        # Without "local", Ray would wait for minutes on the address that a dead `ray start` left.
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            object_store_memory=_OBJECT_STORE_BYTES,
        )
    except Exception as error:  # Ray raises a plain Exception when its start times out
        cause = " ".join(str(error).split())[:_MAX_CAUSE_CHARACTERS]
        raise SweepError(
            f"Ray did not start ({cause}). If the machine is busy, try again when it is not."
        ) from error
    finally:
        os.environ["HOME"] = real_home
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier_mask)


def _join_cluster(address: str) -> None:
    """Join the cluster whose head is at `address`, or raise InputError.

    In a Ray job, joining unpacks the working folder again, so `os.getcwd()` fails afterwards.
    """
    suggestion = (
        "Set it to the head's host:port or `auto`, use `ray job submit`, or unset it to run on "
        "this machine."
    )
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS={address} is not the address of a cluster's head. {suggestion}"
        )
    import ray

    try:
        if match := _HOST_AND_PORT.fullmatch(address):
            # This fails fast if nothing listens there. Ray itself would try for minutes.
            head = (match["host"], int(match["port"]))
            socket.create_connection(head, timeout=_CONNECT_TIMEOUT_S).close()
        ray.init(address=address, logging_level=logging.ERROR)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join RAY_ADDRESS={address} ({error}). {suggestion}") from error
