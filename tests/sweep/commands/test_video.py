"""`trustlab video`."""

import statistics
from pathlib import Path

import imageio_ffmpeg
import pytest

from tests.mirrored import client_for, runs_by_name
from tests.sweeps import ADVISOR, trained
from trustlab.errors import InputError
from trustlab.sweep.commands.video import record_video

POLES = {"name": "poles", "env": "CartPole-v1", "agent": {"rollout": 64}, "train": {"steps": 64}, "seeds": 5}
SMALL = ADVISOR | {"agent": {"preset": "adaptive"}, "train": {"steps": 160}, "seeds": 2}


@pytest.mark.slow
def test_a_video_is_of_the_median_seed_and_is_in_the_report_and_mlflow(tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    sweep = trained(POLES, tmp_path)
    scores = sweep.scores(sweep.arms[0])
    path, caption = record_video(sweep, None, None, 0)
    seed = int(caption.partition("seed ")[2][0])
    assert (
        scores[seed] == statistics.median(scores.values()) != max(scores.values())
        and "the median of 5" in caption
    )
    reader = imageio_ffmpeg.read_frames(path)
    assert next(reader)["size"] == (600, 400) and len(set(reader)) > 5
    assert "<video" in (sweep.path / "report.html").read_text()
    report = runs_by_name(client := client_for(tmp_path), "poles")["report"].info.run_id
    assert [each.path for each in client.list_artifacts(report, "videos")] == [f"videos/{Path(path).name}"]


def test_what_has_no_policy_or_no_pictures_is_refused(tmp_path):
    sweep = trained(SMALL | {"arms": {"learnt": {}, "fixed": {"agent.preset": "random"}}}, tmp_path)
    for arm, message in (("fixed", "store no policy"), (None, "no pictures")):
        with pytest.raises(InputError, match=message):
            record_video(sweep, arm, None, 0)
