import os
from pathlib import Path


def train(settings, seed):
    saved = Path(os.environ["TRUSTLAB_RUN_DIR"], "saved")
    start = int(saved.read_text()) if saved.exists() else 0
    for step in range(start + 1, 121):
        yield {"steps": step, "return": step + seed}
        if seed == 1 and step == 60:
            saved.write_text("60")
            raise OSError("the power is out")
