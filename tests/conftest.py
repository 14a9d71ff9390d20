import os
import tempfile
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


@pytest.fixture(autouse=True)
def own_environment():
    """MLflow and Ray set variables when they are used, which would steer the commands of later tests."""
    with patch.dict(os.environ):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever needs a server or a browser is slow."""
    for item in items:
        if {"new_database", "s3_environment", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
