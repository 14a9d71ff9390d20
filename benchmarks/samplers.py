"""How good each sampler's winner truly is after 48 and 200 runs, on ARLBench's tuning tables.

    python -m benchmarks.samplers TABLES RESULTS.jsonl [--smac PYTHON] [--only NAME] [--repeats N]

TABLES has a folder for each task, with settings.csv (`point`, then the hyperparameters) and scores.csv.gz
(`point`, `seed`, then the return at ten lengths of training). PYTHON has `smac` installed. Each search is
added to RESULTS as it ends, so the benchmark resumes. It prints the table of docs/guides/studies.md.
"""

import argparse
import json
import subprocess
import time
from collections import Counter
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import psutil
from scipy import linalg, optimize, stats
from sklearn.ensemble import ExtraTreesRegressor
from threadpoolctl import threadpool_limits

from trustlab.spec.search import Search
from trustlab.streams import stream
from trustlab.sweep.study.points import Goal, Leaderboard
from trustlab.sweep.study.sampling import Proposer, quiet

BUDGETS, SEEDS, BATCH = (48, 200), 4, 8
BASELINE = "random"


class Landscape:
    """A table made continuous by a forest, over the settings that apply to all of its points.

    A run is a real seed's curve, from a point that shares its leaf in one of the trees. So the forest's
    prediction is exactly a run's expected final score. A run without a score has the table's worst.
    """

    def __init__(self, folder: Path) -> None:
        self.name = folder.name
        table = pd.read_csv(folder / "settings.csv", index_col="point").dropna(axis=1).rank(method="dense")
        table = (table - 1) / (table.max() - 1)
        self.ranges = {
            f"agent.{key}": sorted(set(column)) if column.nunique() < 5 else {"low": 0, "high": 1}
            for key, column in sorted(table.items())
        }
        scores = pd.read_csv(folder / "scores.csv.gz", index_col=["point", "seed"]).sort_index().to_numpy()
        self.curves = np.nan_to_num(scores, nan=np.nanmin(scores)).reshape(len(table), -1, scores.shape[1])
        x = table[sorted(table)].to_numpy()
        self.forest = ExtraTreesRegressor(random_state=0).fit(x, self.curves[..., -1].mean(1))
        self.leaves = self.forest.apply(x).T
        self.median, self.best = np.quantile(
            self.forest.predict(self.draw(stream(0, "scale"), 2000)), [0.5, 1]
        )

    def draw(self, random, count):
        each = self.ranges.values()
        return np.array(
            [random.choice(r, count) if isinstance(r, list) else random.random(count) for r in each]
        ).T

    def row(self, settings):
        return [settings[key] for key in self.ranges]

    def run(self, settings, luck):
        """`luck` is three numbers from 0 to 1, which pick the tree, the point and its seed."""
        tree = int(luck[0] * len(self.leaves))
        [leaf] = self.forest.estimators_[tree].tree_.apply(np.float32([self.row(settings)]))
        points = np.flatnonzero(self.leaves[tree] == leaf)
        return self.curves[points[int(luck[1] * len(points))], int(luck[2] * self.curves.shape[1])]

    def regret(self, settings):
        """0 at the best of 2,000 random settings, and 1 at their median."""
        return (self.best - self.forest.predict([self.row(settings)])[0]) / (self.best - self.median)


class Ours:
    """A study's own sampler and halving. In a repeat, all contenders have one first batch and one luck."""

    def __init__(self, land, repeat, runs, sampler="tpe", last=1, **keys):
        """A run is scored by the `last` values of its curve."""
        self.land, self.repeat, self.last, self.curves = land, repeat, last, {}
        self.random, self.luck = stream(repeat, land.name), luck(land, repeat)
        search = Search(**land.ranges, sampler=sampler, sampler_seed=repeat, runs=runs, **keys)
        goals = [Goal("return", "return", None, True)]
        self.board = Leaderboard(search, goals, tuple(range(SEEDS)), self.area)
        self.proposer = Proposer(self.board, sampler, lambda settings: True)

    def area(self, point, rung):
        return self.curves[point.number, rung].mean()

    def drawn(self, size):
        return [dict(zip(self.land.ranges, row, strict=True)) for row in self.land.draw(self.random, BATCH)][
            :size
        ]

    def propose(self, size):
        return self.drawn(size) if self.board.search.sampler == "random" else self.proposer.propose(size)

    def train(self, point, index):
        seeds, fraction = self.board.rungs[index]
        curves = np.array([self.land.run(point.settings, self.luck[point.number, seed]) for seed in seeds])
        curves = self.curves[point.number, index] = curves[:, : round(fraction * curves.shape[1])]
        return curves[:, -self.last :].mean(1)[None, None]

    def search(self):
        board, runs = self.board, self.board.search.runs
        while size := min(BATCH, board.room(runs - board.spent, 0)):
            board.enter(self.propose(size) if board.points else self.drawn(size))
            for index in range(len(board.rungs)):
                if index:
                    board.keep(board.room(runs - board.spent, index))
                if board.running:
                    board.judge([self.train(point, index) for point in board.running])
        assert board.spent <= runs + 1e-6
        return self.winner()

    def winner(self):
        return self.board.ranked()[0].settings


class NoiseAware(Ours):
    """A Gaussian process whose noise falls with a point's seeds. It picks the winner by its own mean."""

    theta = None

    def kernel(self, theta, a, b):
        return np.exp(theta[0] - (a[:, None] - b) ** 2 @ np.exp(-2 * theta[2:]) / 2)

    def fit(self):
        """The points, their standardised scores, and their covariance at the likeliest hyperparameters."""
        points = self.board.points
        x = np.array([self.land.row(point.settings) for point in points])
        y = np.array([point.scores[-1][0] for point in points])
        y, share = (y - y.mean()) / (y.std() or 1), np.array([1 / point.values[-1].size for point in points])
        prior, squares = np.log([0.7, 0.3, *[1] * x.shape[1]]), (x[:, None] - x) ** 2

        def loss(theta):
            signal = np.exp(theta[0] - squares @ np.exp(-2 * theta[2:]) / 2)
            noise = np.exp(theta[1]) * share + 1e-6
            factor = linalg.cho_factor(signal + np.diag(noise))
            inverse = linalg.cho_solve(factor, np.eye(len(y)))
            slope = (inverse - np.outer(inverse @ y, inverse @ y)) / 2
            lengths = np.tensordot(slope * signal, squares) * np.exp(-2 * theta[2:])
            value = y @ inverse @ y / 2 + np.log(np.diag(factor[0])).sum() + ((theta - prior) ** 2).sum() / 2
            return value, np.r_[(slope * signal).sum(), np.diag(slope) @ noise, lengths] + theta - prior

        start, bounds = prior if self.theta is None else self.theta, [(-6, 4)] * len(prior)
        self.theta = optimize.minimize(loss, start, jac=True, bounds=bounds, tol=1e-3).x
        return x, y, self.kernel(self.theta, x, x) + np.diag(np.exp(self.theta[1]) * share + 1e-6)

    def propose(self, size):
        """By expected improvement, among random settings and some near the best. Each counts as tried."""
        x, y, covariance = self.fit()
        weights = np.linalg.solve(covariance, y)
        fitted = self.kernel(self.theta, x, x) @ weights
        offers = self.land.draw(self.random, 500)
        near = x[self.random.choice(np.argsort(-fitted)[:5], 250)]
        offers[:250] = np.where(self.random.random(near.shape) < 0.3, offers[:250], near)
        cross = self.kernel(self.theta, offers, x)
        gain = cross @ weights - fitted.max()
        factors, batch = linalg.solve_triangular(np.linalg.cholesky(covariance), cross.T, lower=True), []
        for _ in range(size):
            sd = np.sqrt(np.maximum(np.exp(self.theta[0]) - (factors**2).sum(0), 1e-12))
            at = np.argmax(gain * stats.norm.cdf(gain / sd) + sd * stats.norm.pdf(gain / sd))
            batch.append(dict(zip(self.land.ranges, offers[at], strict=True)))
            shared = self.kernel(self.theta, offers[[at]], offers) - factors[:, at] @ factors
            factors = np.vstack([factors, shared / np.sqrt(sd[at] ** 2 + np.exp(self.theta[1]) / SEEDS)])
        return batch

    def winner(self):
        x, y, covariance = self.fit()
        fitted = self.kernel(self.theta, x, x) @ np.linalg.solve(covariance, y)
        return self.board.points[np.argmax(fitted)].settings


class NoiseAwareProposals(NoiseAware):
    winner = Ours.winner


class OptunasGP(Ours):
    """`GPSampler` as it comes, in place of TPE."""

    def propose(self, size):
        space = self.proposer.space
        with quiet():
            sampler = optuna.samplers.GPSampler(seed=self.repeat, n_startup_trials=BATCH)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.add_trials(space.trial(p.settings, value=p.scores[-1][0]) for p in self.board.points)
            return [space.settings(study.ask(space.distributions).params) for _ in range(size)]


@cache
def luck(land, repeat):
    """By point and seed."""
    return stream(repeat, f"luck on {land.name}").random((2 * max(BUDGETS), SEEDS, 3))


def ours(land, repeat, runs, kind=Ours, **keys):
    return kind(land, repeat, runs, **keys).search()


@cache
def smac_process(python):
    command = [python, Path(__file__).parent / "peers" / "smac_search.py"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


def smac(land, repeat, runs, python):
    """Its facade for hyperparameters, with its own racing over up to four seeds."""
    child, seen = smac_process(python), Counter()
    asked = {"ranges": land.ranges, "runs": runs, "seeds": SEEDS, "repeat": repeat}
    print(json.dumps(asked), file=child.stdin)
    while "run" in (message := json.loads(child.stdout.readline())):
        seen[key := str(message["run"])] += 1
        print(
            land.run(message["run"], luck(land, repeat)[list(seen).index(key), seen[key] - 1])[-1],
            file=child.stdin,
        )
    return message["winner"]


RANDOM = partial(ours, sampler="random")
CONTENDERS = {
    "random": (RANDOM, 20),
    "tpe": (ours, 20),
    "gp": (partial(ours, kind=NoiseAware), 20),
    "gp, winner by its seeds": (partial(ours, kind=NoiseAwareProposals), 20),
    "GPSampler": (partial(ours, kind=OptunasGP), 1),
    "SMAC": (smac, 1),
    "random, last 3 of the curve": (partial(RANDOM, last=3), 20),
    "random, whole curve": (partial(RANDOM, last=10), 20),
    "random, halving by steps": (partial(RANDOM, pruning={"by": "steps", "rungs": [0.2, 0.5]}), 20),
    "gp, last 3 of the curve": (partial(ours, kind=NoiseAware, last=3), 20),
}
"""Each with its repeats. Those that can afford only one make the longer search on every third table."""


def show(results: Path) -> None:
    found = pd.read_json(results, lines=True).set_index(["contender", "runs", "table", "repeat"]).sort_index()
    header = [f"Searches | Regret after {runs} runs | Against `{BASELINE}`" for runs in BUDGETS]
    print("| Contender |", " | ".join(header), "|\n" + "|---" * (1 + 3 * len(BUDGETS)) + "|")
    for name in (name for name in CONTENDERS if name in found.index):
        cells = []
        for runs in BUDGETS:
            if (name, runs) not in found.index:
                cells += [""] * 3
                continue
            own, base = (found.regret[each][runs] for each in (name, BASELINE))
            once = len(own.index.unique("repeat")) == 1
            base = (base.groupby("table").transform("mean") if once else base)[own.index]
            gaps = (own - base) / base.mean()
            cells += [str(len(own)), f"{own.mean():.3f} ± {error(own - base if once else own):.3f}"]
            cells.append(f"{gaps.mean():+.0%} ± {error(gaps):.0%}" * (name != BASELINE))
        print(f"| {name} |", " | ".join(cells), "|")
    print(f"{found.seconds.sum() / 60:.0f} CPU-minutes in all.")


def error(values):
    """Of the mean on these tables. With one search a table, their differences count as noise too."""
    within = values.groupby("table").var().mean()
    return np.sqrt((values.var() if np.isnan(within) else within) / len(values))


def cpu_seconds() -> float:
    return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--smac", metavar="PYTHON")
    parser.add_argument("--only", choices=CONTENDERS, action="append")
    parser.add_argument("--repeats", type=int)
    given = parser.parse_args()
    lands = [Landscape(path.parent) for path in sorted(given.tables.glob("*/settings.csv"))]
    given.results.touch()
    done = {tuple(json.loads(line).values())[:4] for line in given.results.read_text().splitlines()}
    for name in given.only or [name for name in CONTENDERS if name != "SMAC" or given.smac]:
        contender, repeats = CONTENDERS[name]
        for runs, repeat in product(BUDGETS, range(given.repeats or repeats)):
            for land in lands[:: 3 if repeats == 1 and runs == max(BUDGETS) else 1]:
                row = {"contender": name, "runs": runs, "table": land.name, "repeat": repeat}
                if tuple(row.values()) not in done:
                    began = cpu_seconds()
                    row["regret"] = land.regret(
                        contender(land, repeat, runs, *[given.smac] * (name == "SMAC"))
                    )
                    with given.results.open("a") as file:
                        print(json.dumps(row | {"seconds": cpu_seconds() - began}), file=file)
    show(given.results)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
