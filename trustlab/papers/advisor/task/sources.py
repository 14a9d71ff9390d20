"""Which source of episodes an `env` section asks for."""

import numpy as np

from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings
from trustlab.papers.advisor.task.records import Records, load_records
from trustlab.papers.advisor.task.simulation import Simulation
from trustlab.streams import stream

Source = Simulation | Records
"""Where questions, answers and advice come from. The two have the same methods."""


def evaluation_source(env: AdvisorSettings) -> Source:
    return Simulation(env) if env.records is None else load_records(env)


def training_source(env: AdvisorSettings) -> Source:
    return Simulation(env) if env.train_on == "simulation" else evaluation_source(env)


def check_sources(env: AdvisorSettings, evaluation: AdvisorEvaluation) -> None:
    """Builds what the runs will need, and raises now any InputError that they would meet."""
    evaluation_source(env).conditions(evaluation)
    training_source(env).training_episodes(np.zeros(2), stream(0, "rehearsal"))
