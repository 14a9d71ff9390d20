"""The figures of `repair-ppo` in docs/results-repair.md, from the sweeps that a workspace holds.

python -m results.repair WORKSPACE
"""

import argparse

import pandas as pd

import trustlab
from results.claims import fieller
from results.markdown import table
from trustlab.stats.intervals import Estimate, mean_interval

CLEAN = ("repair-clean", "ppo-clean")
MILD, SEVERE = ((f"repair-biased-{rate}", f"ppo-biased-{rate}") for rate in (0.3, 0.7))
PAIRS = {
    "repair": [CLEAN, MILD, SEVERE],
    "repair-baselines": [
        (f"repair corruption.rate={rate}", f"{rival} corruption.rate={rate}")
        for rate in (0.3, 0.7)
        for rival in ("regressed", "distributional")
    ],
    "repair-walker": [CLEAN, SEVERE],
    "repair-rare-bonus": [("repair", "ppo")],
}


def shown(estimate: Estimate, form: str = ".0f") -> str:
    if not estimate.n:
        return ""
    return "{} [{}, {}]".format(*(format(value, form) for value in estimate[:3])).replace("-", "−")


def show(results: pd.DataFrame, pairs: list[tuple[str, str]]) -> None:
    """Every arm, then paired differences, on the seeds that all the arms have."""
    scores = results.pivot(index="seed", columns=["metric", "arm"], values="value")
    scores = scores[scores["return"].notna().all(axis=1)]
    returns, rows = scores["return"], []
    for arm in results.arm.unique():
        worst, auroc = (scores.get((metric, arm), []) for metric in ("worst_return", "corruption_auroc"))
        kept = (
            shown(fieller(*returns[[arm, "ppo-clean"]].to_numpy().T), ".0%") if "ppo-clean" in returns else ""
        )
        cells = [shown(mean_interval(returns[arm])), shown(mean_interval(worst))]
        rows.append([arm, *cells, kept * (arm != "ppo-clean"), shown(mean_interval(auroc), ".3f")])
    print(f"n = {len(scores)} of {results.seed.nunique()} seeds\n")
    print(table(["arm", "return", "worst return", "share of ppo-clean", "AUROC"], rows), end="\n\n")
    pairs = [pair for pair in pairs if pair[0] in returns]
    differences = [[f"{a} − {b}", shown(mean_interval(returns[a] - returns[b]))] for a, b in pairs]
    print(table(["paired by seed", "difference"], differences), end="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    workspace = parser.parse_args().workspace
    for name, pairs in PAIRS.items():
        print(f"## {name}")
        try:
            results = trustlab.load(name, workspace=workspace).results
        except trustlab.InputError as error:
            print(error)
            continue
        if not results.empty:
            show(results, pairs)


if __name__ == "__main__":
    main()
