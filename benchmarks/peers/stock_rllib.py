"""RLlib's own PPO, sampling and learning in one process. Ray's daemons are not charged to it."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from benchmarks.peers import task
from benchmarks.peers.lookup import Lookup
from benchmarks.timing import serve
from trustlab.sweep.cluster.connection import connected

UPDATES = 8


def build():
    from ray.rllib.algorithms.ppo import PPOConfig

    config = PPOConfig().environment(Lookup)
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=task.COPIES)
    config.rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
    config.training(
        train_batch_size_per_learner=task.BATCH,
        minibatch_size=task.MINIBATCH,
        num_epochs=task.EPOCHS,
        lr=task.LR,
        gamma=task.GAMMA,
        lambda_=task.LAMBDA,
        clip_param=task.CLIP,
        entropy_coeff=task.ENTROPY_WEIGHT,
        grad_clip=task.MAX_GRAD_NORM,
        use_kl_loss=False,
    )
    return config.build_algo()


@contextmanager
def ray_on_every_core() -> Iterator[None]:
    """The daemons needn't crowd the one core that is timed."""
    with ExitStack() as running:
        with ExitStack() as starting:
            if sys.platform == "linux":
                starting.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
                os.sched_setaffinity(0, range(os.cpu_count()))
            running.enter_context(connected(verbose=False))
        yield


def main() -> None:
    with (
        ray_on_every_core(),
        tempfile.TemporaryDirectory() as logs,
        patch("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", logs),
    ):
        algorithm, sampled = build(), [0]

        def work() -> int:
            for _ in range(UPDATES):
                result = algorithm.train()
            sampled.append(result["num_env_steps_sampled_lifetime"])
            return sampled[-1] - sampled[-2]

        serve(work)
        algorithm.stop()


if __name__ == "__main__":
    main()
