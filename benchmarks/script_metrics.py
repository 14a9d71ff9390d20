"""What it costs to follow a script that logs very many points, by the real command. For Linux.

python -m benchmarks.script_metrics [--points N] [WAY ...]
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.timing import figure, table
from trustlab.api import open_stored

_PRINT = ("", "print(f'step={step} return={value:.3f}')", "")
_CSV = ("log = open('log.csv', 'w'); log.write('step,return\\n')", "log.write(f'{step},{value}\\n')", "")
WAYS = {
    "printed": _PRINT,
    "csv": _CSV,
    "both": tuple(map("; ".join, (filter(None, each) for each in zip(_PRINT, _CSV, strict=True)))),
    "tensorboard": (
        "from tensorboardX import SummaryWriter; writer = SummaryWriter(max_queue=10_000)",
        "writer.add_scalar('return', value, step)",
        "writer.close()",
    ),
    "wandb": ("import wandb; wandb.init()", "wandb.log({'return': value}, step=step)", "wandb.finish()"),
}
"""What a script does first, for each point, and last."""


def follow(way: str, points: int, folder: Path) -> tuple[float, float]:
    """The worker's CPU-seconds since the script began, and the peak MB of trustlab's largest process."""
    begin, log, end = WAYS[way]
    loop = f"for step in range(1, {points + 1}):\n    value = step / 7\n    {log}"
    (folder / "logs.py").write_text(f"import time\n{begin}\ntime.sleep(1)\n{loop}\n{end}\n")
    spec = {"name": "logs", "agent": {"command": [sys.executable, "logs.py"]}, "seeds": 1}
    (folder / "logs.yaml").write_text(json.dumps(spec))
    command, worker, seconds, peak = [sys.executable, "-m", "trustlab", "run", "logs.yaml"], None, [], 0.0
    with (folder / "output").open("w") as output:
        variables = os.environ | {"TRUSTLAB_CPUS": "1"}
        driver = psutil.Popen(command, cwd=folder, stdout=output, stderr=output, env=variables)
        while driver.poll() is None:
            theirs = set()
            for each in (driver, *driver.children(recursive=True)):
                with suppress(psutil.Error, OSError, TypeError):  # It has ended meanwhile.
                    if each.cmdline()[1:2] == ["logs.py"] and each.ppid() != driver.pid:  # Not the check.
                        worker = worker or each.parent()
                        theirs |= {each, *each.children(recursive=True)}
                    if each not in theirs:
                        status = Path(f"/proc/{each.pid}/status").read_text()
                        peak = max(peak, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6)
                    if each == worker:
                        seconds.append(sum(each.cpu_times()[:2]))
            time.sleep(0.25)
    if driver.returncode:
        raise SystemExit((folder / "output").read_text())
    sweep = open_stored("logs", folder / "runs")
    [score], expected = sweep.scores(sweep.arms[0]).values(), (points - (points // 10 - 1) / 2) / 7
    if abs(score / expected - 1) > 1e-6:
        raise SystemExit(f"{way}: the score is {score}, and should be {expected}")
    return seconds[-1] - seconds[0], peak


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.script_metrics", description=__doc__)
    parser.add_argument("ways", nargs="*", help=f"any of {', '.join(WAYS)}; all of them if left out")
    parser.add_argument("--points", type=int, default=1_000_000, help="a multiple of 40, from 440")
    given = parser.parse_args()
    if unknown := set(given.ways) - set(WAYS):
        parser.error(f'unknown way "{min(unknown)}"; choose from {", ".join(WAYS)}')
    sizes = given.points // 4, given.points

    def row(way: str) -> list[str]:
        costs = []
        for points in sizes:
            with tempfile.TemporaryDirectory() as folder:
                costs.append(follow(way, points, Path(folder)))
        return [way, *(figure(seconds) for seconds, _ in costs), figure(costs[-1][1])]

    header = ["The script", *(f"CPU-s for {points:,} points" for points in sizes), "Peak MB"]
    table(header, map(row, given.ways or WAYS))


if __name__ == "__main__":
    main()
