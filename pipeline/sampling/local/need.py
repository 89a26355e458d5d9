"""What a local model asks of a node, and whether a node is on its way."""

import functools
import math
from dataclasses import dataclass

from pipeline.backends.model_entry import LocalModel
from pipeline.sampling.cluster import CPUS_PER_CALLER, MOST_CALLERS_PER_NODE, Cluster, Node

# A node whose set-up fails is replaced again and again, so there is always one starting.
LONGEST_NODE_START_S = 3600.0
_ASK_AUTOSCALER_EVERY_S = 5.0


@dataclass(frozen=True)
class Need:
    """What one replica reserves."""

    cpus: float
    gpus: int
    memory: float
    threads: int

    def fits(self, node: Node) -> bool:
        return self.cpus <= node.cpus and self.gpus <= node.gpus and self.memory <= node.memory

    def __str__(self) -> str:
        memory = f" and {self.memory / 2**30:g} GiB of memory" if self.memory else ""
        return (f"{self.gpus} GPU(s)" if self.gpus else f"{self.threads} CPU(s)") + memory


def need_of(model: LocalModel, cluster: Cluster) -> Need:
    nodes = cluster.nodes()
    gpus = model.gpus
    if gpus is None:
        # A cluster's GPU nodes may not exist until something asks for one.
        can_grow = model.backend == "vllm" and not cluster.embedded
        gpus = int(can_grow or any(node.gpus for node in nodes))
    memory = (model.memory_gb or 0) * 2**30
    if gpus:
        return Need(0.5, gpus, memory, threads=2)
    # On the CPU a model takes whole nodes, so that models run in turn and memory holds one.
    largest = max(1, *(node.cpus for node in nodes))
    per_node = math.ceil(model.replicas / max(1, sum(node.cpus == largest for node in nodes)))
    cpus = (largest - 2 * MOST_CALLERS_PER_NODE * CPUS_PER_CALLER) / per_node
    return Need(math.floor(cpus * 1000) / 1000, 0, memory, max(1, int(largest) // per_node))


def a_node_is_starting(cluster: Cluster, now: float) -> bool:
    """The autoscaler has a machine that has not joined yet. A mere request may never be met."""
    return not cluster.embedded and _autoscaler_has_pending_nodes(now // _ASK_AUTOSCALER_EVERY_S)


@functools.lru_cache(maxsize=1)
def _autoscaler_has_pending_nodes(_period: float) -> bool:
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    try:
        return bool(get_cluster_status(ray.get_runtime_context().gcs_address, 2).pending_nodes)
    except ray.exceptions.RayError:
        return False
