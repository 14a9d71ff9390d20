"""SMAC's search for benchmarks/samplers.py, in a Python that has `smac==2.4.1`.

Each line that it reads is a search to make. It prints each run that it wants, and reads that run's score.
"""

import json
import sys
import tempfile
from pathlib import Path

from ConfigSpace import ConfigurationSpace
from smac import HyperparameterOptimizationFacade as Facade
from smac import Scenario
from smac.runhistory import TrialValue


def search(ranges, runs, seeds, repeat, folder):
    space = ConfigurationSpace(
        {key: each if isinstance(each, list) else (0.0, 1.0) for key, each in ranges.items()}, seed=repeat
    )
    scenario = Scenario(space, output_directory=Path(folder), n_trials=runs, seed=repeat)
    smac = Facade(
        scenario,
        lambda config, seed: None,
        intensifier=Facade.get_intensifier(scenario, max_config_calls=seeds),
        logging_level=False,
    )
    for _ in range(runs):
        trial = smac.ask()
        print(json.dumps({"run": dict(trial.config)}, default=float), flush=True)
        smac.tell(trial, TrialValue(cost=-float(input())), save=False)
    print(json.dumps({"winner": dict(smac.intensifier.get_incumbent())}, default=float), flush=True)


if __name__ == "__main__":
    while line := sys.stdin.readline():
        with tempfile.TemporaryDirectory() as folder:
            search(**json.loads(line), folder=folder)
