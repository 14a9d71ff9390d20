import os
import tempfile
from pathlib import Path

# Before anything reads them. One cache serves every test, so the questions and kernels are built once.
os.environ.setdefault("TRUSTLAB_CACHE", str(Path(tempfile.gettempdir()) / f"trustlab-tests-{os.getuid()}"))
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MLFLOW_DISABLE_TELEMETRY="true")
for name in (
    "MLFLOW_TRACKING_URI",
    "RAY_ADDRESS",
    "TRUSTLAB_WORKSPACE",
    "TRUSTLAB_OPTUNA_URL",
    "TRUSTLAB_CPUS",
):
    os.environ.pop(name, None)

pytest_plugins = ["tests.servers", "tests.browser"]
