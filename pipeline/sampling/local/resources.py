"""Work out what a local model reserves on a Ray node, and whether a new node is on its way."""

import functools
import math
from dataclasses import dataclass

from pipeline.backends.model_entry import LocalModel
from pipeline.sampling.cluster import (
    CPUS_PER_HOSTED_WORKER,
    MAX_HOSTED_WORKERS_PER_NODE,
    Cluster,
    Node,
)

# The wait for a starting node needs a bound. A node whose set-up fails is replaced again and again,
# so there would always be one starting.
MAX_NODE_START_S = 3600.0
_ASK_AUTOSCALER_EVERY_S = 5.0
_AUTOSCALER_TIMEOUT_S = 2

_GIB = 2**30
# What a replica that runs on a GPU takes of its node's CPUs.
_CPUS_BESIDE_A_GPU = 0.5
_THREADS_BESIDE_A_GPU = 2
# A model on the CPU leaves this much of its node for the workers that call hosted models.
_CPUS_FOR_HOSTED_WORKERS = 2 * MAX_HOSTED_WORKERS_PER_NODE * CPUS_PER_HOSTED_WORKER


@dataclass(frozen=True)
class ReplicaResources:
    """What one replica (one loaded copy) of a local model reserves, and its number of threads."""

    cpus: float
    gpus: int
    memory: float  # in bytes, or zero if the study does not say
    threads: int

    def fits(self, node: Node) -> bool:
        """Return whether the node is large enough, were nothing else running on it."""
        return self.cpus <= node.cpus and self.gpus <= node.gpus and self.memory <= node.memory

    def __str__(self) -> str:
        text = f"{self.gpus} GPU(s)" if self.gpus else f"{self.threads} CPU(s)"
        if self.memory:
            text += f" and {self.memory / _GIB:g} GiB of memory"
        return text


def replica_resources(model: LocalModel, cluster: Cluster) -> ReplicaResources:
    """Return what each replica of a model should reserve on this cluster."""
    nodes = cluster.nodes()
    memory = (model.memory_gb or 0) * _GIB
    gpus = model.gpus
    if gpus is None:
        # A cluster's GPU nodes may not exist until something asks for one. An "embedded" cluster
        # is a private Ray on this machine, which never gains any.
        expects_gpu_node = model.engine_spec.prefers_gpu and not cluster.embedded
        gpus = 1 if expects_gpu_node or any(node.gpus for node in nodes) else 0
    if gpus:
        return ReplicaResources(_CPUS_BESIDE_A_GPU, gpus, memory, threads=_THREADS_BESIDE_A_GPU)

    # On the CPU, a model's replicas divide the largest nodes among them. So different models run
    # one after another, and a node's memory holds only one of them.
    node_cpus = max(1, *(node.cpus for node in nodes))
    largest_nodes = [node for node in nodes if node.cpus == node_cpus]
    replicas_per_node = math.ceil(model.replicas / max(1, len(largest_nodes)))
    cpus = (node_cpus - _CPUS_FOR_HOSTED_WORKERS) / replicas_per_node
    return ReplicaResources(
        cpus=math.floor(cpus * 1000) / 1000,  # rounded down, so that all the replicas fit
        gpus=0,
        memory=memory,
        threads=max(1, int(node_cpus) // replicas_per_node),
    )


def is_node_starting(cluster: Cluster, now: float) -> bool:
    """Return whether the autoscaler has launched a machine that has not joined the cluster yet.

    A mere request for a machine does not count, since it may never be met.
    """
    if cluster.embedded:  # a private Ray on this machine has no autoscaler
        return False
    return _autoscaler_has_pending_nodes(now // _ASK_AUTOSCALER_EVERY_S)


@functools.lru_cache(maxsize=1)
def _autoscaler_has_pending_nodes(_period: float) -> bool:
    """Ask the autoscaler. `_period` is only the cache's key, so each period asks once."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    try:
        status = get_cluster_status(ray.get_runtime_context().gcs_address, _AUTOSCALER_TIMEOUT_S)
    except ray.exceptions.RayError:
        return False
    return bool(status.pending_nodes)
