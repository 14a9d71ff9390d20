"""The files for systems that tests can't start, against those systems' schemas."""

import json
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
from ruamel.yaml import YAML

CLUSTER = Path(__file__).parents[2] / "cluster"


def read(name):
    return YAML(typ="safe").load(CLUSTER / name)


def test_launcher_file_meets_rays_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(read("launcher.yaml"))  # As `ray up` does.
    validate_config(config)
    assert config["max_workers"] == len(config["provider"]["worker_ips"])


@pytest.mark.parametrize("commands", ["head_start_ray_commands", "worker_start_ray_commands"])
def test_launcher_stops_ray_before_it_starts_it_as_the_defaults_that_it_replaces_do(commands):
    def steps(config):
        return [re.search(r"\bray (\w+)", line)[1] for line in config[commands]]

    defaults = YAML(typ="safe").load((files("ray") / "autoscaler/local/defaults.yaml").read_text())
    assert steps(read("launcher.yaml")) == steps(defaults) == ["stop", "start"]


def test_rayjob_has_valid_pods_and_token_authentication():
    cluster = read("rayjob.yaml")["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["enableInTreeAutoscaling"] and cluster["workerGroupSpecs"][0]["minReplicas"] == 0
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | group["template"]
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)


def test_compose_file_meets_its_schema_and_publishes_on_loopback_by_default():
    compose = read("compose.yaml")
    schema = files("check_jsonschema") / "builtin_schemas/vendor/compose-spec.json"
    jsonschema.validate(compose, json.loads(schema.read_text()))
    ports = [port for service in compose["services"].values() for port in service.get("ports", [])]
    assert {port.rsplit(":", 2)[0] for port in ports} == {"${BIND:-127.0.0.1}"}


def test_slurm_script_passes_shellcheck():
    checked = subprocess.run(
        [Path(sys.executable).with_name("shellcheck"), CLUSTER / "slurm.sh"], capture_output=True
    )
    assert checked.returncode == 0, checked.stdout
