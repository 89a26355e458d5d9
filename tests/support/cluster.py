"""Start several real Ray nodes on this machine. They listen on loopback and contact nothing."""

import os
import shutil
import socket
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

from pipeline.sampling.cluster import private_ray_environment


def free_port():
    """Return a loopback port that nothing listens on just now."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Nodes:
    """A running test cluster. A driver joins it with `environment`, and `address` as RAY_ADDRESS."""

    def __init__(self, home, environment, cluster):
        self.home = home
        self.environment = environment
        self.address = None  # the head's, once it has started
        self.dashboard = None  # its URL, which answers only if a dashboard was asked for
        self._cluster = cluster

    def add(self, **ray_options):
        """Start a node, and return it. The first is the head."""
        with mock.patch.dict(os.environ, self.environment):
            return self._cluster.add_node(object_store_memory=100 << 20, **ray_options)

    def kill(self, node):
        """End a node together with its workers, as a power cut would."""
        for process in _processes_of(node):
            with suppress(psutil.Error):
                process.kill()
        self._cluster.worker_nodes.discard(node)
        node.kill_all_processes(check_alive=False, allow_graceful=False)

    def actors(self, class_name, node=None):
        """Return the processes of the actors of this class, on one node or on all."""
        nodes = [node] if node else self._cluster.list_all_nodes()
        actors = []
        for searched_node in nodes:
            for process in _processes_of(searched_node):
                with suppress(psutil.Error):
                    if "".join(process.cmdline()).startswith(f"ray::{class_name}"):
                        actors.append(process)
        return actors


def _processes_of(node):
    """Return a node's raylet and all its descendants, or nothing if the node has died."""
    try:
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        return [raylet, *raylet.children(recursive=True)]
    except psutil.Error:
        return []


@contextmanager
def ray_cluster(home, dashboard=False, **head_options):
    """Start a head node with `home` as its HOME, and yield the cluster's Nodes."""
    ray_folder = tempfile.mkdtemp(prefix="ray-")  # a short path, since it holds Unix sockets
    environment = private_ray_environment(home) | {
        "RAY_TMPDIR": ray_folder,
        "RAY_AUTH_MODE": "disabled",
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
        "HF_HUB_OFFLINE": "1",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    with mock.patch.dict(os.environ, environment):
        from ray._private import ray_constants
        from ray.cluster_utils import Cluster

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it was confined"
        cluster = Cluster(enable_token_auth=False)
    nodes = Nodes(home, environment, cluster)
    try:
        dashboard_port = free_port()
        nodes.dashboard = f"http://127.0.0.1:{dashboard_port}"
        nodes.add(
            include_dashboard=dashboard,
            dashboard_port=dashboard_port,
            # Any other Ray on the machine may hold the agent's usual port, and jobs need the agent.
            dashboard_agent_listen_port=free_port(),
            include_log_monitor=False,
            no_monitor=True,
            **head_options,
        )
        nodes.address = cluster.address
        # `ray start` writes this file. Without it, a job would join any Ray on the machine.
        Path(ray_folder, "ray", "ray_current_cluster").write_text(cluster.address)
        yield nodes
    finally:
        with mock.patch.dict(os.environ, environment):
            cluster.shutdown()
        shutil.rmtree(ray_folder, ignore_errors=True)
