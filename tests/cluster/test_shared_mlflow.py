"""The flags that `compose.yaml` gives MLflow, against a browser that reaches it at a lab's address."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests import browser
from tests.cluster.sandbox import in_sandbox
from tests.cluster.test_files import read
from tests.servers import Server, wait_for

pytestmark = pytest.mark.slow

BIND = "198.18.0.1"
SEARCHES = """return performance.getEntriesByType("resource")
    .filter(each => /runs\\/search/.test(each.name)).map(each => each.responseStatus)"""


def search_from_the_ui():
    subprocess.run(["ip", "address", "add", f"{BIND}/32", "dev", "lo"], check=True)
    words = shlex.split(
        read("compose.yaml")["services"]["mlflow"]["command"].replace("${BIND:-127.0.0.1}", BIND)
    )
    flags = dict(zip(words[2::2], words[3::2], strict=True))
    del flags["--app-name"], flags["--artifacts-destination"]  # They need the other services.
    flags |= {"--workers": "1", "--backend-store-uri": "sqlite:///mlflow.db"}
    command = [sys.executable, "-m", *words[:2], *(word for flag in flags.items() for word in flag)]
    browser.OPTIONS = (*browser.OPTIONS[:-1], f"{browser.OPTIONS[-1]}, EXCLUDE {BIND}")
    lean = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with Server(command, Path("mlflow.log"), 5000, BIND, env=lean) as server, browser.start() as chromium:
        chromium.get(f"{server.url}/#/experiments/0/runs?workflowType=machine_learning")
        assert set(wait_for(lambda: chromium.execute_script(SEARCHES), "the UI to search")) == {200}


def test_the_shared_mlflow_answers_its_own_ui_on_another_machine(tmp_path):
    in_sandbox(search_from_the_ui, tmp_path)
