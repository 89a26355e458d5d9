"""Joining a Ray cluster, or starting a private one that contacts nothing."""

import logging
import os
import re
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import InputError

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


def joins_a_cluster() -> bool:
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def private_ray_environment(home: Path) -> dict[str, str]:
    """A head asks cloud metadata addresses where it runs, unless its HOME holds this file."""
    (home / "ray_bootstrap_config.yaml").write_text("cluster_name: local\n")
    return _PRIVATE_RAY | {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def connect() -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="mindread-ray-") as home:
        if joins_a_cluster():
            _join(os.environ["RAY_ADDRESS"])
        else:
            _start(Path(home))
        import ray

        try:
            yield Cluster(embedded=not joins_a_cluster())
        finally:
            ray.shutdown()


def _start(home: Path) -> None:
    real_home = str(Path.home())
    os.environ.update(private_ray_environment(home), RAY_AUTH_TOKEN=secrets.token_hex(32))
    try:
        import ray

        # "local", or Ray would wait for minutes on the address that a dead `ray start` left.
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            object_store_memory=512 << 20,
        )
    finally:
        os.environ["HOME"] = real_home


def _join(address: str) -> None:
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
