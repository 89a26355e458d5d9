import gc
import os
import signal
from collections import Counter

import pytest
from hypothesis import settings

from tests.support.batch_server import BatchServer
from tests.support.cluster import free_port, ray_cluster
from tests.support.server import Server
from tests.support.sweeps import Project

# Before anything imports Ray or the AWS SDK: loopback only, and no metadata look-ups.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "AWS_EC2_METADATA_DISABLED": "true"}
for name in ("RAY_ADDRESS", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
    os.environ.pop(name, None)
# The tests start hundreds of processes, and each would compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Several tests run at once: no thread may spin as it waits, and no worker may be starved.
os.environ |= {
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_NUM_THREADS": "1",
    "RAY_worker_niceness": "0",
}
# Nothing reads Ray's metrics.
os.environ |= {"RAY_enable_metrics_collection": "false", "REPORTER_UPDATE_INTERVAL_MS": "600000"}
os.environ["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1"]))

# Under nohup, sweeps would inherit an ignored SIGHUP. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


SLOW_FIXTURES = {"project", "alone", "nodes", "small_model", "base_model", "bucket"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need Ray or a model as slow, and put the longest files first."""
    weights = Counter()
    for item in items:
        if not SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker("slow")
        sweeps = not {"project", "alone"}.isdisjoint(item.fixturenames)
        weights[item.path] += sweeps + 5 * ("small_model" in item.fixturenames)
    items.sort(key=lambda item: -weights[item.path])


@pytest.fixture(scope="session")
def small_model():
    return _downloaded(SMALL_MODEL)


@pytest.fixture(scope="session")
def base_model():
    """The same model before its instruction tuning. It has no chat template."""
    return _downloaded(SMALL_MODEL.removesuffix("-Instruct"))


def _downloaded(name):
    """The hub is asked only if the cache lacks it. Sweeps then run offline."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    return name


@pytest.fixture
def server():
    # The server shares this process. A full garbage collection, with torch and Ray loaded, would
    # pause it for up to a second, and calls that were sent evenly would seem to arrive at once.
    gc.freeze()
    yield (running := Server())
    running.close()
    gc.unfreeze()


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    """A head with no CPUs, and two workers. One has a logical GPU."""
    with ray_cluster(tmp_path_factory.mktemp("home"), num_cpus=0) as cluster:
        cluster.add(num_cpus=1, num_gpus=1)
        cluster.add(num_cpus=1)
        yield cluster


@pytest.fixture
def alone(tmp_path):
    """A project whose sweeps start their own Ray."""
    yield (made := Project(tmp_path, {"HF_HUB_OFFLINE": "1"}))
    made.close()


@pytest.fixture
def project(tmp_path, nodes):
    """A project whose sweeps join the shared cluster."""
    yield (made := Project(tmp_path, nodes.environment | {"RAY_ADDRESS": nodes.address}))
    made.close()


@pytest.fixture
def bucket(monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    s3 = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    s3.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    boto3.client("s3").create_bucket(Bucket=(name := f"results-{port}"))
    yield f"s3://{name}"
    s3.stop()


@pytest.fixture
def batches():
    yield (running := BatchServer())
    running.close()
