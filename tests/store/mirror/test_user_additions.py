"""What people add in MLflow outlasts narrower specs, edits, copies of the workspace and upgrades."""

import lzma
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.mirrored import client_for, history, runs_by_name
from tests.store.mirror.bench import Bench, collect_garbage, ids
from trustlab.store.files import Folder
from trustlab.store.mirror import clean, earlier, mirroring
from trustlab.store.sweep import Sweep

NOTE = "mlflow.note.content"
ADDED = {NOTE: "Look at step 20", "reviewed": "yes", "mlflow.runColor": "#123456"}
HERE = Path(__file__).parent


def annotate(client, run):
    for tag in ADDED.items():
        client.set_tag(run, *tag)


def annotated(client, run):
    found = client.get_run(run)
    return found.info.lifecycle_stage == "active" and found.data.tags.items() >= ADDED.items()


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def artifact(store, run, name):
    import mlflow

    uri = store if isinstance(store, str) else f"sqlite:///{store}/mlflow.db"
    return Path(
        mlflow.artifacts.download_artifacts(run_id=run, artifact_path=name, tracking_uri=uri)
    ).read_bytes()


def test_seeds_that_are_left_out_stay_out_of_the_view_and_come_back(bench):
    bench.train()
    before = ids(bench.check())
    annotate(bench.client, dropped := before["a · seed 2"])
    bench.ask(seeds=2)
    experiment = bench.check()["a"].info.experiment_id
    assert len(bench.client.search_runs([experiment], "tags.level = 'seed'")) == 2
    assert annotated(bench.client, dropped)
    assert artifact(bench.store, dropped, "record.json")
    bench.ask(seeds=3)
    runs = bench.check()
    assert ids(runs) == before and annotated(bench.client, dropped)
    assert "mlflow.parentRunId" not in runs["a"].data.tags


def test_clean_alone_deletes_the_earlier_runs(own):
    own.train()
    dropped = ids(own.check())["a · seed 2"]
    own.ask(seeds=2)
    kept = ids(own.check())
    collect_garbage(own.store)
    assert own.client.get_run(dropped).info.lifecycle_stage == "active"
    assert earlier(own.workspace, own.name) == 2  # The seed, and the arm's summary of three seeds.
    clean(own.workspace, own.name)
    assert {run.info.run_id for run in own.client.search_runs(["1"])} == set(kept.values())


def test_an_arm_that_gains_seeds_keeps_its_notes_and_tags_and_its_seeds_their_ids(bench):
    bench.ask(seeds=2)
    bench.train()
    before = ids(bench.check())
    annotate(bench.client, before["a"])
    bench.ask(seeds=3)
    bench.train(10, seeds=[2])
    assert bench.mirror()["a"].data.metrics == {}
    bench.train(seeds=[2])
    runs = bench.check()
    assert runs["a"].data.metrics["return"] == 1 and runs["a"].data.tags["seeds"] == "[0, 1, 2]"
    assert {name for name in before if ids(runs)[name] != before[name]} == {"a"}
    assert annotated(bench.client, runs["a"].info.run_id) and annotated(bench.client, before["a"])


def test_a_seed_that_is_evaluated_anew_keeps_its_id_and_shows_the_new_result(bench):
    bench.ask(seeds=1)
    bench.train()
    seed = ids(bench.check())["a · seed 0"]
    bench.client.update_run(seed, name="the odd one")
    bench.ask(eval={"episodes": 7}, seeds=1)
    bench.train(metrics={"clean": {"return": -5.0}})
    run = bench.mirror()["the odd one"]
    assert run.info.run_id == seed and run.data.metrics["return"] == -5
    assert run.data.tags["changed.eval.episodes"] == "7"
    assert len(history(bench.client, run, "curve/reward")) == 3


def test_a_run_that_is_trained_again_leaves_the_earlier_one_with_its_own_files(own):
    own.ask(seeds=1)
    own.train()
    first = ids(own.check())["a · seed 0"]
    annotate(own.client, first)
    run = own.sweep.arms[0].runs[0].id
    place, aside = own.sweep.path / "runs" / run, own.sweep.path / "outdated" / f"{run}-0a1b2c3d"
    record = (place / "record.json").read_bytes()
    aside.parent.mkdir()
    place.rename(aside)
    own.train(seeds=[0], started=2e9, metrics={"clean": {"return": 9.0}})
    assert ids(own.check())["a · seed 0"] != first
    assert annotated(own.client, first) and artifact(own.store, first, "record.json") == record
    shutil.rmtree(place)
    aside.rename(place)
    assert ids(own.check())["a · seed 0"] == first


def test_a_run_that_is_trained_again_to_the_same_results_keeps_its_id(own):
    own.ask(seeds=1)
    own.train()
    first = ids(own.check())["a · seed 0"]
    annotate(own.client, first)
    shutil.rmtree(place := own.sweep.path / "runs" / own.sweep.arms[0].runs[0].id)
    own.train(10, seeds=[0], started=2e9)
    assert "return" not in own.mirror()["a · seed 0"].data.metrics
    own.train(seeds=[0], started=2e9)
    assert ids(own.check())["a · seed 0"] == first and annotated(own.client, first)
    assert artifact(own.store, first, "record.json") == (place / "record.json").read_bytes()


def test_a_curve_that_is_written_over_is_never_mixed_with_the_old(own):
    own.ask(seeds=1)
    own.train(20)
    own.mirror()
    own.train()
    run = own.sweep.arms[0].runs[0].id
    snapshot, record = own.sweep.runs.snapshot(run), own.sweep.runs.record(run)
    snapshot.curves["reward"][0] = (10, -1.0)
    own.sweep.runs.save(run, record, snapshot)
    assert history(own.client, own.check()["a · seed 0"], "curve/reward")[0] == (10, -1)


def test_a_failed_run_has_its_curve_and_its_retry_is_never_mixed_with_it(own):
    def fail():
        own.train(20, seeds=[0, 1], error="OSError\nout of memory")
        for run, last in zip(own.sweep.arms[0].runs, (20, -1), strict=False):
            snapshot, record = own.sweep.runs.snapshot(run.id), own.sweep.runs.record(run.id)
            snapshot.curves["reward"][1], record.steps = (20, last), 10  # Its last checkpoint.
            own.sweep.runs.save(run.id, record, snapshot)

    def description():
        return own.client.get_experiment_by_name(own.name).tags[NOTE]

    own.train(seeds=[2])
    fail()
    failed = own.mirror()
    same, other = failed["a · seed 0"], failed["a · seed 1"]
    assert history(own.client, other, "curve/reward") == [(10, 11), (20, -1)]
    assert other.data.tags["cause"] == "out of memory" and "2 runs failed or diverged" in description()
    own.client.set_experiment_tag(same.info.experiment_id, NOTE, f"{description()} Mine.")
    own.train(10, seeds=[0, 1], attempts=2)
    own.mirror()
    own.train(seeds=[0, 1], attempts=2)
    after = ids(own.check())
    assert after["a · seed 0"] == same.info.run_id and after["a · seed 1"] != other.info.run_id
    assert history(own.client, other, "curve/reward") == [(10, 11), (20, -1)]
    assert "failed" not in description() and description().endswith(" Mine.")


def test_each_policy_is_one_model_with_its_score_and_files_until_it_is_cleaned(bench):
    def models():
        found = bench.client.search_logged_models(
            [bench.client.get_experiment_by_name(bench.name).experiment_id]
        )
        return {model.name: model for model in found}

    bench.train()
    seed, first = ids(bench.check())["a · seed 2"], models()["a · seed 2"]
    assert (first.source_run_id, first.status, first.params["seed"]) == (seed, "READY", "2")
    assert [(metric.key, metric.value) for metric in first.metrics] == [("return", 2)]
    held = {file.path for file in bench.client.list_logged_model_artifacts(first.model_id)}
    assert held >= {"MLmodel", "checkpoint.npz", "record.json"}
    for seeds, level in ((2, "earlier"), (3, "seed"), (2, "earlier")):
        bench.ask(seeds=seeds)
        bench.mirror()
        assert (models()["a · seed 2"].model_id, models()["a · seed 2"].tags["level"]) == (
            first.model_id,
            level,
        )
    clean(bench.workspace, bench.name)
    assert sorted(models()) == ["a · seed 0", "a · seed 1"]


def test_a_deleted_run_comes_back_with_its_id_notes_and_artifacts(own):
    own.ask(seeds=1)
    own.train()
    seed = ids(own.check())["a · seed 0"]
    annotate(own.client, seed)
    own.client.delete_run(seed)
    assert ids(own.check())["a · seed 0"] == seed
    assert annotated(own.client, seed) and artifact(own.store, seed, "checkpoint.npz")


def test_a_renamed_experiment_is_still_the_sweeps_and_leads_to_its_report(bench):
    bench.ask(seeds=1)
    bench.train()
    bench.sweep.folder.write("report.html", "<p>")
    report = bench.check()["report"].info
    assert report.run_id in bench.client.get_experiment(report.experiment_id).tags[NOTE]
    bench.client.rename_experiment(report.experiment_id, renamed := f"{bench.name}, for the paper")
    bench.client.set_experiment_tag(report.experiment_id, NOTE, "Mine")
    bench.ask(seeds=2)
    bench.train(seeds=[1])
    with mirroring(bench.workspace, bench.name, pytest.fail):
        pass
    assert "a · seed 1" in runs_by_name(bench.client, renamed)
    assert bench.client.get_experiment_by_name(bench.name) is None
    assert bench.client.get_experiment(report.experiment_id).tags[NOTE] == "Mine"


def test_what_people_log_to_a_run_joins_its_files_and_changes_none(own):
    own.ask(seeds=1)
    own.train()
    seed, results = ids(own.check())["a · seed 0"], files(own.sweep.path / "runs")
    own.client.log_text(seed, "mine", "notes/todo.txt")
    own.client.log_text(seed, "mine", "record.json")
    assert {"notes", "checkpoint.npz"} <= {file.path for file in own.client.list_artifacts(seed)}
    assert artifact(own.store, seed, "notes/todo.txt") == b"mine"
    own.client.delete_run(seed)
    collect_garbage(own.store)
    assert files(own.sweep.path / "runs") == results and not files(own.sweep.path / "mlflow")


def test_a_link_in_a_runs_folder_leads_mlflow_to_no_file_of_the_users(own, tmp_path):
    own.ask(seeds=1)
    own.train()
    seed = own.check()["a · seed 0"].data.tags["run"], ids(own.check())["a · seed 0"]
    (tmp_path / "private.txt").write_text("private")
    (own.sweep.path / "runs" / seed[0] / "link.txt").symlink_to(tmp_path / "private.txt")
    assert "link.txt" not in [file.path for file in own.client.list_artifacts(seed[1])]
    with pytest.raises(Exception, match=r"link\.txt"):
        artifact(own.store, seed[1], "link.txt")


def test_nothing_done_in_a_copy_reaches_the_original(own, tmp_path):
    own.train()
    own.sweep.write_results()
    before = ids(own.check())
    own.client.log_text(before["a · seed 1"], "mine", "todo.txt")
    original, place = files(own.store), shutil.copytree(own.store, tmp_path / "copy é #1")
    client_for(place).delete_run(before["a · seed 1"])
    collect_garbage(place)  # Before trustlab has seen the copy.
    copy = Bench(place, place, own.name)
    copy.ask(seeds=4)
    copy.train(seeds=[3])
    copy.sweep.write_results()
    assert ids(copy.check())["a · seed 0"] == before["a · seed 0"]
    assert files(own.store) == original
    assert artifact(place, before["report"], "results.csv") == (copy.sweep.path / "results.csv").read_bytes()


@pytest.mark.slow
def test_with_a_shared_database_each_copy_has_its_own_experiment_and_artifacts(own, tmp_path, monkeypatch):
    own.ask(seeds=1)
    own.store = f"sqlite:///{tmp_path}/shared.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", own.store)
    own.train()
    before, original = ids(own.check()), files(own.workspace.local)
    assert own.sweep.path / "mlflow" / before["a · seed 0"] / "artifacts/checkpoint.npz" in original
    assert not (own.workspace.local / "mlflow.db").exists()
    copy = Bench(shutil.copytree(own.workspace.local, tmp_path / "copy"), own.store, own.name)
    copy.ask(seeds=2)
    copy.sweep.write_results()
    assert ids(copy.mirror()) == before
    assert files(own.workspace.local) == original and files(copy.sweep.path / "mlflow")


def test_on_a_server_a_moved_workspace_keeps_its_experiment_and_a_copy_leaves_it_alone(served, tmp_path):
    served.ask(seeds=1)
    served.train()
    before = ids(served.check())
    moved = Bench(shutil.move(served.workspace.local, tmp_path / "moved"), served.store, served.name)
    moved.ask(seeds=2)
    moved.train(seeds=[1])
    after = ids(moved.check())
    assert after["a · seed 0"] == before["a · seed 0"]
    copy = Bench(shutil.copytree(tmp_path / "moved", tmp_path / "copy"), served.store, served.name)
    copy.ask(seeds=1)
    assert ids(copy.mirror()) == after


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0071ed8", "54dea1e"])
def test_what_a_release_mirrored_keeps_its_ids_notes_and_models_in_another_place(release, tmp_path, request):
    """Each database is that release's mirror of the sweeps in `format-1`."""
    import mlflow
    import numpy as np

    workspace = shutil.copytree(HERE.parent / "format-1", tmp_path / "workspace")
    (workspace / "mlflow.db").write_bytes(lzma.decompress((HERE / f"released/{release}.db.xz").read_bytes()))
    with closing(sqlite3.connect(workspace / "mlflow.db")) as database, database:
        before = dict(database.execute("SELECT name, run_uuid FROM runs WHERE experiment_id = 1"))
        for run in before.values():
            database.execute("INSERT INTO tags (run_uuid, key, value) VALUES (?, ?, 'Mine')", (run, NOTE))
    with mirroring(Folder(workspace), "control", pytest.fail):
        pass
    client = client_for(workspace)
    runs, seed = runs_by_name(client, "control"), "preset=sd-ppo · seed 0"
    assert ids(runs) == before
    curves = Sweep.open(workspace, "control").runs.curves(runs[seed].data.tags["run"])
    assert curves and all(history(client, runs[seed], f"curve/{key}") == curves[key] for key in curves)
    assert [run.data.tags[NOTE] for run in runs.values()] == ["Mine"] * len(before)
    mlflow.set_tracking_uri(client.tracking_uri)
    request.addfinalizer(lambda: mlflow.set_tracking_uri(None))
    model = mlflow.pyfunc.load_model(f"runs:/{before[seed]}/")
    assert len(model.predict(np.zeros((2, 17)))) == 2
    for run in client.search_runs(["1", "2"]):  # The other sweep hasn't been run since.
        assert client.list_artifacts(run.info.run_id) or run.data.tags["level"] in ("arm", "earlier", "shelf")
        client.delete_run(run.info.run_id)
    stored = files(workspace / "control") | files(workspace / "advisor")
    collect_garbage(workspace)
    assert files(workspace / "control") | files(workspace / "advisor") == stored
