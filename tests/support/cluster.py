"""Several real Ray nodes on this machine. They listen on loopback and contact nothing."""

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
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Nodes:
    def __init__(self, home, environment, cluster):
        self.home, self.environment, self._cluster = home, environment, cluster

    def add(self, **options):
        with mock.patch.dict(os.environ, self.environment):
            return self._cluster.add_node(object_store_memory=100 << 20, **options)

    def kill(self, node):
        """As a power cut would: its workers go with it."""
        for process in self._processes(node):
            with suppress(psutil.Error):
                process.kill()
        self._cluster.worker_nodes.discard(node)
        node.kill_all_processes(check_alive=False, allow_graceful=False)

    def actors(self, kind, node=None):
        found = []
        for one in [node] if node else self._cluster.list_all_nodes():
            for process in self._processes(one):
                with suppress(psutil.Error):
                    if "".join(process.cmdline()).startswith(f"ray::{kind}"):
                        found.append(process)
        return found

    def _processes(self, node):
        with suppress(psutil.Error):
            raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
            return [raylet, *raylet.children(recursive=True)]
        return []


@contextmanager
def ray_cluster(home, dashboard=False, **head):
    """Gives Nodes, whose `environment` is what a driver needs to join."""
    scratch = tempfile.mkdtemp(prefix="ray-")  # short, for its sockets' names
    environment = private_ray_environment(home) | {
        "RAY_TMPDIR": scratch,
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
        nodes.dashboard = f"http://127.0.0.1:{(port := free_port())}"
        # Any other Ray on the machine may hold the agent's usual port, and jobs need the agent.
        ports = {"dashboard_port": port, "dashboard_agent_listen_port": free_port()}
        unused = {"include_log_monitor": False, "no_monitor": True}
        nodes.add(include_dashboard=dashboard, **ports, **unused, **head)
        nodes.address = cluster.address
        # As `ray start` does. A job would otherwise join any Ray on the machine.
        Path(scratch, "ray", "ray_current_cluster").write_text(cluster.address)
        yield nodes
    finally:
        with mock.patch.dict(os.environ, environment):
            cluster.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)
