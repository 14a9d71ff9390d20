"""The report as one HTML file, which loads nothing and holds the files that it offers."""

import base64
import hashlib
import io
import json
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from trustlab import places
from trustlab.plugin.figures import Chart, Dots, Section, Table
from trustlab.plugin.run import Arm, Run
from trustlab.report import summary, tables
from trustlab.report.sections import account
from trustlab.report.sections.curves import main_curves, smoothing
from trustlab.report.view import SweepView, smoothed
from trustlab.stats.intervals import FloatArray
from trustlab.store.mirror.names import dotted_settings
from trustlab.wording import duration, spoken

MOST_BYTES = 4_000_000
"""Of the PDFs and text files in a page. The largest are only named."""
_TYPES = {"pdf": "application/pdf", "csv": "text/csv", "md": "text/markdown", "tex": "text/x-tex"}

MOST_RUNS = 5000
MOST_NAMED = 4
MOST_POINTS, ALL_POINTS = 240, 400_000
"""Of one curve, and of all."""
LONGEST_LOG, ALL_LOGS = 20_000, 3_000_000
"""In characters. Half is shared evenly, and half goes to the worst runs."""
LEVELS = 999
"""A curve's values are whole numbers up to this, between its least and its greatest."""


def html(view: SweepView, sections: Sequence[Section], files: Mapping[str, bytes]) -> str:
    """`files` holds the figures and tables, by their paths in the sweep's folder."""
    folder, sweep, runs = places.bundled("dashboards"), view.sweep, Runs(view)
    templates = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "kind": lambda block: type(block).__name__,
        "parts": tables.split_columns,
        "base64": _base64,
    }
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}

    def picture(chart: Chart, end: str) -> dict[str, Any]:
        png = files[f"figures/{chart.name}{end}.png"]
        image = Image.open(io.BytesIO(png))
        dots = runs.dots(chart, json.loads(image.info["dots"]))
        return {"address": f"data:image/png;base64,{_base64(png)}", "size": image.size, "dots": dots}

    script = (folder / "report.js").read_text(encoding="utf-8")
    return templates.get_template("report.html.jinja").render(
        name=sweep.name,
        description=account.masked_spec(sweep).get("description") or "",
        status=account.status(sweep),
        warnings=account.warnings(sweep),
        sections=sections,
        picture=picture,
        addresses=_addresses(files),
        runs=runs,
        script=script,
        script_digest=_base64(hashlib.sha256(script.encode()).digest()),
    )


def _addresses(files: Mapping[str, bytes]) -> dict[str, str]:
    found, room = {}, MOST_BYTES
    for name, content in sorted(files.items(), key=lambda file: len(file[1])):
        if (kind := _TYPES.get(name.rpartition(".")[2])) and (room := room - len(content)) >= 0:
            found[name] = f"data:{kind};base64,{_base64(content)}"
    return found


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


class Seed(NamedTuple):
    arm: Arm
    run: Run
    outcome: str
    score: float
    link: str

    @property
    def result(self) -> str:
        if self.outcome != "done":
            return account.STATES.get(self.outcome, self.outcome)
        return _number(self.score) if math.isfinite(self.score) else "no score"


class Runs:
    """Each run's curves, log and settings, which open on a click. The more runs, the less of each."""

    def __init__(self, view: SweepView) -> None:
        self._view, self._sweep = view, view.sweep
        own = [sorted(self._seeds(*each), key=self._worst_first) for each in enumerate(self._sweep.arms)]
        compared = {arm.name for arm in self._view.arms}
        # Arms take turns, so that each has its worst seeds here however many runs there are.
        turns = [
            (seed.outcome not in summary.LOST, seed.arm.name not in compared, turn, seed)
            for group in own
            for turn, seed in enumerate(group)
        ]
        self._kept = [each[-1] for each in sorted(turns, key=lambda each: each[:3])[:MOST_RUNS]]
        self.left_out = len(turns) - len(self._kept)
        self._of: dict[str, dict[int, Seed]] = {}
        for seed in self._kept:
            self._of.setdefault(seed.arm.name, {})[seed.run.seed] = seed

    def worst(self) -> list[Seed]:
        """The worst seed of each arm, the very worst first. Tasks take turns: their scores make no order."""
        turns: list[tuple[int, Seed]] = []
        for group in summary.by_task(self._view.arms).values():
            found = (self._seed(arm.name) for arm in group)
            ended = [each for each in found if each and each.outcome != "training"]
            turns += enumerate(sorted(ended, key=self._worst_first))
        turns.sort(key=lambda each: (math.isfinite(each[1].score), each[0]))
        return [seed for _, seed in turns[:MOST_NAMED]]

    def link(self, table: Table, row: Sequence[str]) -> str | None:
        """Where a row that begins with an arm leads: to the seed that it names, or else to the worst."""
        if table.header[0] != "Arm":
            return None
        named = list(table.header[1:2]) == ["Seed"] and row[1].isdecimal()
        seed = self._seed(row[0], int(row[1]) if named else None)
        return seed.link if seed else None

    def dots(self, chart: Chart, places: list[Any]) -> list[tuple[str, float, float]]:
        """The link of each dot that is a run, with its place. `places` are as the chart's PNG gives them."""
        on_tasks = {(arm.task, arm.method): arm.name for arm in self._view.arms if arm.task}
        found = []
        for number, line, seed, x, y in places:
            panel = chart.panels[number]
            assert isinstance(panel, Dots)
            label = panel.rows[line].label
            if run := self._seed(on_tasks.get((panel.title, label), label), seed):
                found.append((run.link, x, y))
        return found

    def details(self) -> dict[str, Any]:
        """What report.js reads. Settings that all arms share, and steps that curves share, are given once."""
        arms = [arm for arm in self._sweep.arms if arm.name in self._of]
        names = main_curves(self._view, self._view.arms) or main_curves(self._view, arms)
        if any(self._view.metric in self._view.curves(arm) for arm in arms):
            names = list(dict.fromkeys([self._view.metric, *names]))
        most = min(max(ALL_POINTS // (len(self._kept) * len(names) or 1), 20), MOST_POINTS)
        steps: dict[tuple[float, ...], int] = {}
        runs = {
            seed.link: self._run(seed, log) | {"curves": [self._curve(seed, n, most, steps) for n in names]}
            for seed, log in zip(self._kept, self._logs(), strict=True)
        }
        each = [dotted_settings(arm) for arm in arms]
        shared = {key: v for key, v in (each or [{}])[0].items() if all(o.get(key, ...) == v for o in each)}
        return {
            "curves": [spoken(name) for name in names],
            "smoothing": smoothing(self._view.asked.smooth),
            "levels": LEVELS,
            "steps": list(steps),
            "settings": _settings(shared),
            "arms": [
                {
                    "name": arm.name,
                    "settings": _settings({key: v for key, v in its.items() if key not in shared}),
                    "runs": [seed.link for seed in self._of[arm.name].values()],
                }
                for arm, its in zip(arms, each, strict=True)
            ],
            "runs": runs,
        }

    def _seeds(self, place: int, arm: Arm) -> list[Seed]:
        scores, outcomes = self._sweep.scores(arm), ((run, self._sweep.outcome(arm, run)) for run in arm.runs)
        return [
            Seed(arm, run, outcome, scores.get(run.seed, math.nan), f"#run-{place}-{run.seed}")
            for run, outcome in outcomes
            if outcome != "pending"
        ]

    def _worst_first(self, seed: Seed) -> tuple[bool, bool, bool, float]:
        scored, sign = math.isfinite(seed.score), 1 if self._sweep.manifest.higher_is_better else -1
        return seed.outcome == "training", seed.outcome == "done", scored, sign * seed.score if scored else 0

    def _seed(self, arm: str, seed: int | None = None) -> Seed | None:
        own = self._of.get(arm, {})
        return next(iter(own.values()), None) if seed is None else own.get(seed)

    def _logs(self) -> list[str]:
        """The end of each, in the order of `_kept`."""

        def read(seed: Seed) -> tuple[str, bool]:
            log = self._sweep.runs.log(seed.run.id)
            text = account.printable("\n".join(log.last_lines(LONGEST_LOG)))
            return text[-LONGEST_LOG - 1 :], log.length > 100_000

        found, spare, even = [], ALL_LOGS // 2, ALL_LOGS // 2 // (len(self._kept) or 1)
        with ThreadPoolExecutor(1 if self._sweep.folder.local else 16) as pool:
            for seed, (text, cut) in zip(self._kept, pool.map(read, self._kept), strict=True):
                size = min(len(text), LONGEST_LOG, even + spare)
                spare -= max(size - even, 0)
                if cut or size < len(text):
                    end = text[len(text) - size :]
                    text = f"[The start is in runs/{seed.run.id}/log.txt]\n{end.partition(chr(10))[2] or end}"
                found.append(text)
        return found

    def _run(self, seed: Seed, log: str) -> dict[str, Any]:
        record = self._sweep.record(seed.run)
        assert record
        tested = self._sweep.metrics(seed.arm, seed.run)
        facts = {
            spoken(metric) + f" ({condition})" * (len(tested) > 1): _number(value)
            for condition, values in tested.items()
            for metric, value in values.items()
            if len(tested) == 1 or metric == self._view.metric
        }
        facts = dict(list(facts.items())[:12]) | {
            "steps": account.steps(seed.arm, [record]),
            "CPU time": duration(record.cpu_seconds) * bool(record.cpu_seconds),
            "attempts": str(record.attempts) * (record.attempts > 1),
            "folder": f"runs/{seed.run.id}",
        }
        error = account.printable(record.error or "").strip() * (seed.outcome == "failed")
        cause = error.rpartition("\n")[2][:1000]
        return {
            "seed": seed.run.seed,
            "result": seed.result,
            "done": seed.outcome == "done",
            "notes": [each for each in (cause, *map(account.printable, record.notes[:5])) if each],
            "facts": [fact for fact in facts.items() if fact[1]],
            "log": log or error[-2000:],
        }

    def _curve(self, seed: Seed, name: str, most: int, steps: dict[tuple[float, ...], int]) -> Any:
        """Its place in `steps`, its least and greatest values, and its levels: None where it has no value."""
        if (points := self._view.curves(seed.arm).get(name, {}).get(seed.run.seed)) is None:
            return None
        x, y = _thinned(smoothed(points, self._view.asked.smooth), most)
        if not (finite := np.isfinite(y)).any():
            return None
        low, high = y[finite].min(), y[finite].max()
        levels = np.rint((np.where(finite, y, low) - low) / (high - low or 1) * LEVELS).astype(int)
        place = steps.setdefault(tuple(x.astype(int).tolist()), len(steps))
        return place, float(f"{low:.9g}"), float(f"{high:.9g}"), np.ma.array(levels, mask=~finite).tolist()


def _thinned(points: FloatArray, most: int) -> tuple[FloatArray, FloatArray]:
    """Each stretch keeps its least and its greatest value, so that no spike is lost, and the end stays."""
    x, y = points[:, 0], np.where(np.abs(points[:, 1]) < 1e150, points[:, 1], np.nan)
    if len(x) <= most:
        return x, y
    edges = np.linspace(0, len(x) - 1, most // 2).astype(int)
    first, last = edges[:-1], edges[1:] - 1
    low, high = np.fmin.reduceat(y[:-1], first), np.fmax.reduceat(y[:-1], first)
    ends = np.where(y[first] <= y[last], [low, high], [high, low])
    return np.append(x[np.column_stack([first, last])], x[-1]), np.append(ends.T, y[-1])


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:z.5g}"


def _settings(settings: dict[str, Any]) -> list[tuple[str, str]]:
    def text(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return [(key, account.printable(text(value))[:1000]) for key, value in settings.items() if key != "arm"]
