import gc
import os
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import pytest

# Before anything reads them. One cache serves every test, so the questions and kernels are built once.
os.environ.setdefault("TRUSTLAB_CACHE", str(Path(tempfile.gettempdir()) / f"trustlab-tests-{os.getuid()}"))
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MLFLOW_DISABLE_TELEMETRY="true")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # S3 clients would ask a cloud which region this is.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  Or Ray's workers would starve beside other tests.
for name in (
    "MLFLOW_TRACKING_URI",
    "RAY_ADDRESS",
    "TRUSTLAB_WORKSPACE",
    "TRUSTLAB_OPTUNA_URL",
    "TRUSTLAB_CPUS",
):
    os.environ.pop(name, None)

pytest_plugins = ["tests.servers", "tests.browser"]

SERVERS = {"new_database", "s3_environment", "browser", "shared_ray"}
LONGEST = (
    "tests/cluster/",
    "tests/sweep/driver/test_driver.py",
    "tests/sweep/worker/test_limits.py",
    "tests/test_docs.py",
)


@pytest.fixture(autouse=True)
def own_environment():
    """MLflow and Ray set variables when they are used, which would steer the commands of later tests."""
    with patch.dict(os.environ):
        yield


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would begin with the files that have the most tests.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever needs a server or a browser is slow. Long files go first, so that the workers end together."""
    slow = defaultdict(set)
    for item in items:
        if SERVERS & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("slow"):
            slow[item.path].add(item.originalname)
    items.sort(key=lambda item: (not item.nodeid.startswith(LONGEST), -len(slow[item.path])))


def pytest_collection_finish():
    gc.freeze()  # What is imported stays, and each collection would look through all of it.
