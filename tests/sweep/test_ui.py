"""`trustlab ui` in a real browser, on a real sweep whose workspace has been moved since it ran."""

import json
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace
from urllib.request import urlopen

import numpy as np
import psutil
import pytest

from tests.mirrored import assert_mirrored, client_for
from tests.servers import kill_tree, wait_for
from trustlab.errors import InputError
from trustlab.store.files import Folder
from trustlab.store.sweep import Sweep
from trustlab.sweep.ui import serve
from trustlab.trainers.ppo.policy import Policy

SPEC = """
env: {id: trustlab/Advisor-v0}
train: {steps: 16000}
eval: {episodes: 20}
seeds: 3
arms: {adaptive: {agent.preset: adaptive}, heuristic: {agent.preset: heuristic}}
"""

LOAD = """
import json, sys, mlflow
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model(sys.argv[2])
import numpy
observations = numpy.array(json.loads(sys.argv[3]))
chances = model.get_raw_model().probabilities(observations)
print(json.dumps([model.predict(observations).tolist(), chances.tolist(), "ray" in sys.modules]))
"""


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    folder, trustlab = tmp_path_factory.mktemp("ui"), [sys.executable, "-m", "trustlab"]
    (folder / "demo.yaml").write_text(SPEC)
    subprocess.run([*trustlab, "run", "demo.yaml"], cwd=folder, check=True)
    workspace = shutil.move(folder / "runs", folder / "copied off a cluster, é 100%")
    command = [*trustlab, "ui", "--workspace", workspace, "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            name, arms, seeds = (process.stdout.readline().split()[-1] for _ in range(3))
            server = arms.partition("/#")[0]
            runs = assert_mirrored(client_for(server), workspace, name)
            yield SimpleNamespace(**locals())
        finally:
            kill_tree(process.pid)


def find(browser, css, count=1):
    return wait_for(lambda: len(found := browser.find_elements("css selector", css)) >= count and found, css)


def page_text(browser):
    return browser.execute_script("return document.body.innerText")


def page_shows(browser, *texts):
    wait_for(lambda: all(text in page_text(browser) for text in texts), texts)


def test_link_opens_on_the_arms_with_their_mean_curves_and_bounds(ui, browser):
    browser.get(ui.arms)
    page_shows(browser, "adaptive", "heuristic", "Summary")
    drawn = "return [...document.querySelectorAll('.js-line')].map(line => line.getAttribute('d'))"
    wait_for(
        lambda: sum("L" in path for path in browser.execute_script(drawn)) >= 2 * 3, "curves with bounds"
    )
    assert "· seed" not in page_text(browser)


def test_two_arms_are_selected_and_compared(ui, browser):
    browser.get("about:blank")
    browser.get(ui.arms.replace("CHART", "TABLE"))
    page_shows(browser, "adaptive", "heuristic", "composite")
    for box in find(browser, ".ag-row .ag-selection-checkbox input", 2):
        browser.execute_script("arguments[0].click()", box)
    find(browser, "[data-testid=runs-compare-button]")[0].click()
    page_shows(browser, "Comparing 2 Runs", ui.runs["adaptive"].info.run_id, ui.runs["heuristic"].info.run_id)


@pytest.mark.slow
def test_artifacts_of_the_moved_workspace_are_served(ui):
    with urlopen(f"{ui.server}/get-artifact?run_id={ui.runs['report'].info.run_id}&path=report.html") as page:
        assert page.read() == (ui.workspace / "demo/report.html").read_bytes()


@pytest.mark.slow
def test_policy_loads_as_an_mlflow_model_in_a_fresh_process(ui):
    sweep = Sweep.open(ui.workspace, "demo")
    run = sweep.arm("adaptive").runs[1]
    policy, observations = (
        Policy(run.settings, sweep.runs.snapshot(run.id)),
        np.random.default_rng(0).random((9, 8)),
    )
    model = f"runs:/{ui.runs['adaptive · seed 1'].info.run_id}/"
    command = [sys.executable, "-c", LOAD, ui.server, model, json.dumps(observations.tolist())]
    loaded = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert loaded == [policy(observations).tolist(), policy.probabilities(observations).tolist(), False]


@pytest.mark.slow
def test_port_in_use_is_refused(ui):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        serve(Folder(ui.workspace), port=taken.getsockname()[1])


def test_empty_workspace_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no sweep"):
        serve(Folder(tmp_path))


@pytest.mark.slow
def test_it_listens_on_loopback_only_and_stops_cleanly(ui):
    family = psutil.Process(ui.process.pid).children(recursive=True)
    assert {link.laddr.ip for process in family for link in process.net_connections()} == {"127.0.0.1"}
    ui.process.terminate()
    assert ui.process.wait(timeout=60) == 0
    assert [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
