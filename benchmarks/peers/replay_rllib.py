"""RLlib's own SAC or DQN on a work, in one process. Ray's daemons are not charged to it."""

import sys
import tempfile
from unittest.mock import patch

from benchmarks.peers.replay_work import BUFFER, TARGET_EVERY, WARMUP, WORKS, Work
from benchmarks.peers.stock_rllib import ray_on_every_core
from benchmarks.timing import serve


def build(work: Work):
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.algorithms.sac import SACConfig

    if work.algorithm == "sac":
        config = SACConfig()
    else:
        config = DQNConfig().training(double_q=False, dueling=False, target_network_update_freq=TARGET_EVERY)
    config.environment(work.env).env_runners(num_env_runners=0, rollout_fragment_length=work.update_every)
    layers = {"fcnet_hiddens": list(work.hidden), "fcnet_activation": "relu", "head_fcnet_hiddens": []}
    config.rl_module(model_config=layers)
    config.training(
        train_batch_size_per_learner=work.minibatch,
        num_steps_sampled_before_learning_starts=WARMUP,
        replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": BUFFER},
    )
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=15 * work.update_every)
    return config.build_algo()


def main(name: str) -> None:
    with (
        ray_on_every_core(),
        tempfile.TemporaryDirectory() as logs,
        patch("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", logs),
    ):
        algorithm, sampled = build(WORKS[name]), [0]

        def step() -> int:
            sampled.append(algorithm.train()["num_env_steps_sampled_lifetime"])
            return sampled[-1] - sampled[-2]

        while sampled[-1] < WARMUP:
            step()
        serve(step)
        algorithm.stop()


if __name__ == "__main__":
    main(sys.argv[1])
