"""Stable-Baselines3's SAC or DQN, on a work."""

import sys

import stable_baselines3

from benchmarks.peers.replay_work import BUFFER, TARGET_EVERY, WARMUP, WORKS
from benchmarks.timing import serve


def main(name: str) -> None:
    work = WORKS[name]
    network = {"net_arch": list(work.hidden)}
    own = {"target_update_interval": TARGET_EVERY} if work.algorithm == "dqn" else {}
    model = getattr(stable_baselines3, work.algorithm.upper())(
        "MlpPolicy",
        work.env,
        batch_size=work.minibatch,
        buffer_size=BUFFER,
        learning_starts=WARMUP,
        train_freq=work.update_every,
        policy_kwargs=network,
        device="cpu",
        seed=0,
        **own,
    )

    def step() -> int:
        before = model.num_timesteps
        model.learn(max(30, work.steps // 32), reset_num_timesteps=False)
        return model.num_timesteps - before

    model.learn(WARMUP)
    serve(step)


if __name__ == "__main__":
    main(*sys.argv[1:])
