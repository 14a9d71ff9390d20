"""An evolution strategy on a linear policy, for any task with one discrete action."""

import numpy as np

from trustlab.plugin import AgentSettings, Positive, Snapshot, Trainer, Training, task_of
from trustlab.streams import stream

POPULATION, ROLLOUT = 8, 20


class EvolutionSettings(AgentSettings):
    kind: str = "evolution"
    lr: Positive = 0.1
    """The step size."""
    sigma: Positive = 0.3
    """The standard deviation of a mutation."""

    largest_pack = 64

    def shape(self):
        return ()  # Runs may share a pack whatever their numbers.


def act(weights, observations):
    return (observations[..., None] * weights).sum(-2).argmax(-1)


class Generations(Training):
    """`weights` are `[runs, features, actions]`. No sum crosses the runs axis."""

    def __init__(self, runs, snapshots):
        self.runs, self.env = runs, task_of(runs[0].settings).batch(runs, POPULATION)
        self.weights = np.zeros((len(runs), *self.env.observation_space.shape, self.env.action_space.n))
        self.rewards = [[] for _ in runs]
        for index, snapshot in enumerate(snapshots or ()):
            self.steps, self.weights[index] = snapshot.steps, snapshot.state["weights"]
            self.rewards[index] = list(snapshot.curves["reward"])
            self.env.set_state(index, snapshot.state["env"])

    def advance(self, until):
        shape = POPULATION, *self.weights.shape[1:]
        noise = np.array([stream(run.seed, "mutations", self.steps).normal(size=shape) for run in self.runs])
        sigma = np.array([run.settings.agent.sigma for run in self.runs])
        mutants = self.weights[:, None] + sigma[:, None, None, None] * noise
        fitness = sum(self.env.step(act(mutants, self.env.observe())).rewards for _ in range(ROLLOUT))
        self.steps += POPULATION * ROLLOUT
        for index, run in enumerate(self.runs):
            ranks = fitness[index].argsort().argsort() / (POPULATION - 1) - 0.5
            self.weights[index] += run.settings.agent.lr * (ranks[:, None, None] * noise[index]).sum(0)
            self.rewards[index].append((self.steps, fitness[index].mean() / ROLLOUT))

    def snapshot(self, index):
        state = {"weights": self.weights[index].copy(), "env": self.env.get_state(index)}
        return Snapshot(self.steps, state, {"reward": list(self.rewards[index])})

    def close(self):
        self.env.close()


class Evolution(Trainer):
    settings = EvolutionSettings
    has_policy = True

    def start(self, runs, snapshots, engine):
        return Generations(runs, snapshots)

    def policy(self, run, snapshot):
        return lambda observations: act(snapshot.state["weights"], observations)
