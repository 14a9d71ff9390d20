"""`trustlab ui` in a real browser, on a real sweep whose workspace has been moved since it ran."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import psutil
import pytest
import requests

from tests.browser import resize
from tests.mirrored import assert_mirrored, client_for
from tests.report.made_up import driven
from tests.servers import kill_tree, wait_for
from tests.sweep.project import Project
from trustlab.engine.policy import Policy
from trustlab.errors import InputError
from trustlab.store.files import Folder
from trustlab.store.sweep import Sweep
from trustlab.sweep.commands.ui import serve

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
for uri in sys.argv[3:]:
    model = mlflow.pyfunc.load_model(uri)
    import numpy
    observations = numpy.array(json.loads(sys.argv[2]))
    chances = model.get_raw_model().probabilities(observations)
    print(json.dumps([model.predict(observations).tolist(), chances.tolist(), "ray" in sys.modules]))
"""


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    folder, trustlab = tmp_path_factory.mktemp("ui"), [sys.executable, "-m", "trustlab"]
    (folder / "demo.yaml").write_text(SPEC)
    with pytest.MonkeyPatch.context() as monkeypatch, patch.dict(os.environ):
        assert Project(folder, monkeypatch, None).command("run", "demo.yaml")[0] == 0
    workspace = shutil.move(folder / "runs", folder / "copied off a cluster, é 100%")
    driven(workspace, {"search": {"agent.lr": [1e-4, 1e-3], "finalists": 1, "test_seeds": 2}, "seeds": 2})
    (opener := folder / "browser").write_text('#!/bin/sh\necho "$1" > opened.part && mv opened.part opened\n')
    opener.chmod(0o755)
    command = [*trustlab, "ui", "demo", "--workspace", workspace, "--port", "0"]
    with (
        patch.dict(os.environ, BROWSER=str(opener)),
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process,
    ):
        try:
            name, arms, seeds, _, studies = (process.stdout.readline().split()[-1] for _ in range(5))
            server, token = re.match(r"(.*)/\?token=(\w+)#", arms).groups()
            os.environ["MLFLOW_TRACKING_TOKEN"] = token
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


def test_it_opens_the_arms_with_their_mean_curves_and_bounds_through_a_private_file(ui, browser):
    wait_for((ui.folder / "opened").exists, "the browser")
    opened = (ui.folder / "opened").read_text().strip()
    assert ui.token not in opened and not Path(opened.removeprefix("file://")).parent.stat().st_mode & 0o077
    browser.get(opened)
    page_shows(browser, "adaptive", "heuristic", "Summary")
    drawn = "return [...document.querySelectorAll('.js-line')].map(line => line.getAttribute('d'))"
    wait_for(
        lambda: sum("L" in path for path in browser.execute_script(drawn)) >= 2 * 3, "curves with bounds"
    )
    assert "· seed" not in page_text(browser) and ui.token not in browser.current_url


def test_two_arms_are_selected_and_compared(ui, browser):
    browser.get("about:blank")
    browser.get(ui.arms.replace("CHART", "TABLE"))
    page_shows(browser, "adaptive", "heuristic", "composite")
    for box in find(browser, ".ag-row .ag-selection-checkbox input", 2):
        browser.execute_script("arguments[0].click()", box)
    find(browser, "[data-testid=runs-compare-button]")[0].click()
    page_shows(browser, "Comparing 2 Runs", ui.runs["adaptive"].info.run_id, ui.runs["heuristic"].info.run_id)


@pytest.mark.parametrize("width", [1280, pytest.param(390, marks=pytest.mark.slow)])
def test_the_report_is_one_click_from_the_experiment_and_has_no_right_to_the_server(ui, browser, width):
    resize(browser, width, 800)
    browser.get(ui.arms.partition("/runs?")[0])  # As the list of experiments links to it.
    page_shows(browser, "Report", "Models", "Runs")
    assert "workflowType=genai" not in browser.current_url
    assert browser.execute_script("return localStorage['mlflow.assistant.panelOpen_v1']") != "true"
    home = browser.current_window_handle
    wait_for(lambda: browser.find_elements("link text", "Report"), "the link")[0].click()
    [opened] = wait_for(lambda: set(browser.window_handles) - {home}, "a new tab")
    browser.switch_to.window(opened)
    try:
        find(browser, ".worst a")[0].click()
        assert find(browser, "#run[open] .own") and browser.execute_script("return origin") == "null"
    finally:
        browser.close()
        browser.switch_to.window(home)


def test_the_studies_open_by_their_link(ui, browser):
    browser.get(ui.studies)
    page_shows(browser, "made-up")


@pytest.mark.slow
def test_artifacts_of_the_moved_workspace_are_served(ui):
    asked = {"run_id": ui.runs["report"].info.run_id, "path": "report.html", "token": ui.token}
    page = requests.get(f"{ui.server}/get-artifact", asked)
    assert page.content == (ui.workspace / "demo/report.html").read_bytes()


@pytest.mark.slow
def test_without_the_token_nothing_is_read_or_deleted(ui):
    experiment, studies = ui.runs["report"].info.experiment_id, ui.studies.partition("/?")[0]
    calls = [
        ("GET", f"{ui.server}/"),
        ("GET", f"{ui.server}/api/2.0/mlflow/experiments/get?experiment_id={experiment}"),
        ("POST", f"{ui.server}/api/2.0/mlflow/experiments/delete"),
        ("GET", f"{studies}/api/studies"),
        ("DELETE", f"{studies}/api/studies/1"),
    ]
    for method, url in calls:
        for given in ({}, {"params": {"token": "old"}}, {"headers": {"Authorization": "Bearer é"}}):
            answer = requests.request(method, url, json={"experiment_id": experiment}, **given)
            assert answer.status_code == 403 and "Open the link" in answer.text
    assert client_for(ui.server).get_experiment(experiment).lifecycle_stage == "active"
    assert "made-up" in requests.get(f"{studies}/api/studies", {"token": ui.token}).text


@pytest.mark.slow
def test_the_cookie_serves_its_own_pages_and_none_from_another_port(ui):
    session, url = requests.Session(), f"{ui.server}/api/2.0/mlflow/experiments/search"
    session.get(ui.arms)
    for origin, site, status in ((ui.server, "same-origin", 200), ("http://127.0.0.1:1", "same-site", 403)):
        headers = {"Origin": origin, "Sec-Fetch-Site": site}
        assert session.post(url, json={"max_results": 1}, headers=headers).status_code == status


@pytest.mark.slow
def test_policy_loads_as_an_mlflow_model_in_a_fresh_process(ui):
    sweep = Sweep.open(ui.workspace, "demo")
    run = sweep.arm("adaptive").runs[1]
    policy, observations = (
        Policy(run.settings, sweep.runs.snapshot(run.id)),
        np.random.default_rng(0).random((9, 8)),
    )
    seed = ui.runs["adaptive · seed 1"].info
    [logged] = client_for(ui.server).search_logged_models([seed.experiment_id], "name = 'adaptive · seed 1'")
    models = f"runs:/{seed.run_id}/", logged.model_uri
    command = [sys.executable, "-c", LOAD, ui.server, json.dumps(observations.tolist()), *models]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    expected = [policy(observations).tolist(), policy.probabilities(observations).tolist(), False]
    assert [*map(json.loads, lines)] == [expected] * 2


@pytest.mark.slow
def test_port_in_use_is_refused(ui):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        serve(Folder(ui.workspace), port=taken.getsockname()[1])


def test_empty_workspace_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no sweep"):
        serve(Folder(tmp_path))


@pytest.mark.slow
def test_it_listens_only_on_loopback_at_its_guarded_ports_and_stops_cleanly(ui):
    family = [root := psutil.Process(ui.process.pid), *root.children(recursive=True)]
    links = [link for process in family for link in process.net_connections() if link.status == "LISTEN"]
    listening = {f"http://{link.laddr.ip}:{link.laddr.port}" for link in links}
    assert listening == {ui.server, ui.studies.partition("/?")[0]} and "//127.0.0.1:" in ui.server
    assert not [process for process in family if ui.token in " ".join(process.cmdline())]
    ui.process.terminate()
    assert ui.process.wait(timeout=60) == 0
    assert [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
