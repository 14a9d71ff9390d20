"""`trustlab video`: a stored policy at work."""

import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import numpy as np

from trustlab.digests import digest
from trustlab.errors import InputError
from trustlab.extras import require
from trustlab.plugin import task_of, trainer_of
from trustlab.plugin.run import Arm
from trustlab.report.summary import ranked
from trustlab.store.results import studies
from trustlab.store.sweep import Sweep
from trustlab.sweep.outputs import rebuild
from trustlab.wording import counted

INDEX = "videos.json"
MAX_FRAMES = 3000


def record_video(sweep: Sweep, arm_name: str | None, seed: int | None, episode: int) -> tuple[str, str]:
    """Adds a video to the sweep's folder, its report and MLflow. Gives its address and its caption."""
    require("video", "A video")
    if episode < 0:
        raise InputError("episodes are numbered from 0")
    arm = sweep.arm(arm_name) if arm_name else _best(sweep)
    if not (trainer := trainer_of(arm.settings)).has_policy:
        raise InputError(f'the runs of "{arm.name}" store no policy to film')
    scores = {each: score for each, score in sweep.scores(arm).items() if math.isfinite(score)}
    order = sorted(scores, key=scores.__getitem__, reverse=sweep.manifest.higher_is_better)
    median = order[len(order) // 2] if order else None
    run, snapshot = sweep.trained(arm, median if seed is None else seed)
    frames, rate = task_of(run.settings).film(trainer.policy(run, snapshot), run, episode)
    stem = re.sub(r"[^A-Za-z0-9.=]+", "-", arm.name)[:60].strip("-.")
    name = f"videos/{stem}-{digest(arm.name)[:4]}-{run.seed}-{episode}.mp4"
    content, count = _encode(islice(frames, MAX_FRAMES), rate)
    sweep.folder.write(name, content)

    caption = f"{arm.name}, seed {run.seed}, episode {episode}{', cut short' * (count == MAX_FRAMES)}."
    if run.seed in scores:
        place = "the median" if run.seed == median else f"number {order.index(run.seed) + 1}"
        caption += f" By {sweep.manifest.metric} ({scores[run.seed]:.4g})"
        caption += f" it is {place} of {counted(len(order), 'seed')}."
    others = [each for each in (sweep.read(INDEX) or {}).get("videos", []) if each["file"] != name]
    sweep.write(INDEX, {"videos": [*others, {"file": name, "caption": caption}]})
    rebuild(sweep)
    return f"{sweep.folder}/{name}", caption


def _best(sweep: Sweep) -> Arm:
    arms = [arm for arm in studies.comparable_arms(sweep) if trainer_of(arm.settings).has_policy]
    return next(iter(ranked(sweep, arms)), sweep.arms[0])


def _encode(frames: Iterator[np.ndarray], rate: float) -> tuple[bytes, int]:
    """H.264, which every browser plays, and the number of frames."""
    import imageio_ffmpeg

    first = next(frames)
    with tempfile.TemporaryDirectory() as folder:
        path, size = Path(folder, "video.mp4"), (first.shape[1], first.shape[0])
        writer = imageio_ffmpeg.write_frames(
            str(path), size, fps=rate, macro_block_size=2, ffmpeg_log_level="error"
        )
        with closing(writer):
            writer.send(None)
            count = 0
            for frame in chain([first], frames):
                writer.send(np.ascontiguousarray(frame, np.uint8))
                count += 1
        return path.read_bytes(), count
