"""What is shipped: the wheel, and the cluster's configuration."""

import os
import re
import subprocess
import sys
import zipfile

import pytest
import yaml
from hatchling.builders.wheel import WheelBuilder

from tests.support.paths import ROOT


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    code = "import mindread, mindread_launcher; print(mindread.__file__); mindread_launcher.main()"
    output = subprocess.check_output(
        [sys.executable, "-c", code, "plan", "essay", "--out", "x"], cwd=site, text=True
    )
    assert output.startswith(str(site))
    assert "samples missing" in output
    assert (site / "pipeline/report/templates/report.html.j2").exists()


def test_cluster_yaml_passes_rays_validator_and_opens_no_ray_port():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    types = config["available_node_types"]
    assert "InstanceMarketOptions" not in types[config["head_node_type"]]["node_config"]
    assert types["gpu"]["min_workers"] == 0
    # A node type's own set-up replaces the common one.
    assert types["gpu"]["worker_setup_commands"][:-1] == config["setup_commands"][:-1]
    assert "[local,vllm]" in types["gpu"]["worker_setup_commands"][-1]
    assert "security_group" not in config["provider"]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_a_gpu_node_offers_all_the_gpus_of_its_instance_type(monkeypatch):
    from ray.autoscaler._private.aws import node_provider

    larger = {
        "InstanceType": "g6e.12xlarge",
        "VCpuInfo": {"DefaultVCpus": 48},
        "MemoryInfo": {"SizeInMiB": 393_216},
        "GpuInfo": {"Gpus": [{"Name": "L40S", "Manufacturer": "NVIDIA", "Count": 4}]},
    }
    monkeypatch.setattr(node_provider, "list_ec2_instances", lambda *_: [larger])
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    gpu = config["available_node_types"]["gpu"]
    gpu["node_config"]["InstanceType"] = "g6e.12xlarge"  # as the file advises for `gpus: 4`
    config["available_node_types"] = {"gpu": gpu}
    filled = node_provider.AWSNodeProvider.fillout_available_node_types_resources(config)
    assert filled["available_node_types"]["gpu"]["resources"]["GPU"] == 4


def test_nodes_raise_the_limit_on_open_files_before_they_start_ray():
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    for commands in (config["head_start_ray_commands"], config["worker_start_ray_commands"]):
        # Each command has a shell of its own.
        (start,) = (command for command in commands if "ray start" in command)
        assert start.startswith("ulimit -n 65536;")


def test_the_head_has_the_folder_that_the_docs_copy_keys_to(tmp_path):
    (target,) = re.findall(
        r"ray rsync-up .* '~/(.*)'", (ROOT / "docs/guides/cluster.md").read_text()
    )
    for command in yaml.safe_load((ROOT / "cluster.yaml").read_text())["head_setup_commands"]:
        subprocess.run(
            ["bash", "-c", command], env=os.environ | {"HOME": str(tmp_path)}, check=True
        )
    assert (tmp_path / target).stat().st_mode & 0o777 == 0o700
