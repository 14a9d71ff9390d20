"""Which source of episodes an `env` section asks for."""

from trustlab.envs.advisor.episodes import Source
from trustlab.envs.advisor.simulation import Simulation
from trustlab.spec.advisor import AdvisorSettings


def evaluation_source(env: AdvisorSettings) -> Source:
    return Simulation(env)


def training_source(env: AdvisorSettings) -> Source:
    return Simulation(env)
