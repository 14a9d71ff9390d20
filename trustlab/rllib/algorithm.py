"""A packed algorithm as RLlib's `Algorithm`: results, callbacks, evaluation, weights and checkpoints."""

import logging
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, Self, cast

import numpy as np
from gymnasium.spaces import flatdim
from ray.rllib.algorithms import Algorithm
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env import EnvContext
from ray.rllib.utils import force_list
from ray.rllib.utils.checkpoints import Checkpointable
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.tune import PlacementGroupFactory
from ray.tune.utils import merge_dicts
from threadpoolctl import threadpool_limits

from trustlab.engine.policy import Policy
from trustlab.errors import InputError
from trustlab.plugin import BatchedEnv, Run, Snapshot, State, task_of, trainer_of
from trustlab.plugin.state import scored_conditions
from trustlab.rllib.config import PackConfig
from trustlab.rllib.episodes import HOOKS, EpisodeTracker, summary
from trustlab.rllib.module import module_of
from trustlab.rllib.training_loop import TrainingLoop, evaluation_returns
from trustlab.wording import shown

MODULE_FOLDER = f"learner_group/learner/rl_module/{DEFAULT_MODULE_ID}"
"""Where RLlib's checkpoints keep the module, for `RLModule.from_checkpoint`."""
_STRUCTURE = """kind hidden activation network state_dependent_std num_envs buffer normalize_rewards
    scale_actions scale_pixels shared_trunk recurrent recurrent_size""".split()  # noqa: SIM905
"""The settings in which a checkpoint must agree with the configuration that restores it."""


class PackAlgorithm(TrainingLoop, Algorithm):
    """Runs in this process: RLlib's groups of runners and learners would start Ray.

    A program builds a pack of one run. Of a sweep's larger pack, these methods show the first run.
    """

    config: PackConfig
    metrics: MetricsLogger
    config_class: ClassVar[type[PackConfig]] = PackConfig

    def _policy_snapshot(self) -> Snapshot:
        """The first run, in which only the policy is needed."""
        return self._diverged.get(0) or Snapshot(self.steps, self._policy(0))

    def _policy_module(self) -> TorchRLModule:
        return module_of(Policy(self.pack.given, self._policy_snapshot()))

    @classmethod
    def get_default_config(cls) -> PackConfig:
        return cls.config_class(cls)

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        config = cls.get_default_config().update_from_dict(config)
        config.check_names()
        bundle = {"CPU": config.num_cpus_for_main_process, "GPU": config.num_gpus_per_learner}
        return PlacementGroupFactory([bundle | config.custom_resources_for_main_process])

    def setup(self, config: Any) -> None:
        if not self.config.runs:
            logging.getLogger("ray.rllib").setLevel(self.config.log_level or logging.NOTSET)
        self._set_up_metrics()
        self.callbacks = [make() for make in force_list(self.config.callbacks_class)]
        self._module: TorchRLModule | None = None
        self._start(self.config.resolved())
        self._callback("on_algorithm_init", algorithm=self, metrics_logger=self.metrics)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Lets Tune reuse this process for another trial."""
        self.close()
        self.config = self.get_default_config().update_from_dict(new_config)
        self.config.validate()
        self.config.freeze()
        self.metrics = MetricsLogger(root=True, stats_cls_lookup=self.config.stats_cls_lookup)
        self.setup(self.config)
        return True

    def _start(self, pack: PackConfig) -> None:
        self._tracker: EpisodeTracker | None = None
        self._keeps_replay = not self.config.runs
        if self.config.runs:
            self.begin(pack)
            return
        with threadpool_limits(1):  # As in a sweep, whose first weights these must be.
            self.begin(pack)
        context = EnvContext(self.config.env_config, worker_index=0)
        self._callback("on_environment_created", **self._runner_arguments(), env_context=context)

    def _episodes(self) -> EpisodeTracker:
        if self._tracker is None:
            window, wanted = (
                self.config.metrics_num_episodes_for_smoothing,
                any(map(self._has_callback, HOOKS)),
            )
            self._tracker = EpisodeTracker(
                self.runner.env, window, self._episode_callback if wanted else None
            )
            self.runner.env = cast(BatchedEnv, self._tracker)
        return self._tracker

    def _has_callback(self, hook: str) -> bool:
        own = (getattr(type(each), hook) is not getattr(RLlibCallback, hook) for each in self.callbacks)
        return bool(self.config[f"callbacks_{hook}"]) or any(own)

    def _callback(self, hook: str, **arguments: Any) -> None:
        make_callback(hook, self.callbacks, getattr(self.config, f"callbacks_{hook}"), kwargs=arguments)

    def _episode_callback(self, hook: str, **arguments: Any) -> None:
        self._callback(hook, **self._runner_arguments(), rl_module=self._module, **arguments)

    def _runner_arguments(self) -> dict[str, Any]:
        return {"env_runner": self.runner, "metrics_logger": self.runner.metrics, "env": self.runner.env}

    @property
    def env_runner(self) -> Any:
        return self.runner

    def training_step(self) -> None:
        """One update."""
        tracker = self._episodes()
        self.advance(self.steps + 1, pause=False)
        tracker.end_sample()

    def step(self) -> dict[str, Any]:
        """One update, or as many as reach `min_sample_timesteps_per_iteration`."""
        if self.steps >= self._end:
            raise InputError(
                f"all {self._end:,} steps are trained; for more, restore a checkpoint into an algorithm "
                "with a larger training(steps=...)"
            )
        if any(map(self._has_callback, HOOKS)):
            self.get_module()
        first, self._curves.tally = self.steps, {}
        goal = min(first + max(1, self.config.min_sample_timesteps_per_iteration or 0), self._end)
        for _ in range(first, goal, self.pack.batch):
            self.training_step()
        self._refresh_module()
        results = self._results(self.steps - first)
        if (every := self.config.evaluation_interval) and (self.iteration + 1) % every == 0:
            results["evaluation"] = self.evaluate()
        for key, part in ("env_runners", self.runner), ("learners", self.learner):
            self.metrics.aggregate([part.metrics.reduce()], key=key)
        return merge_dicts(self.metrics.compile(), results)

    def _results(self, steps: int) -> dict[str, Any]:
        means = {name: total / count for name, (total, count) in (self._curves.tally or {}).items() if count}
        counts = {"num_env_steps_sampled": steps, "num_env_steps_sampled_lifetime": self.steps}
        rewards = {name: means.pop(name) for name in ("train_return", "train_reward") if name in means}
        if "value_loss" in means and "approx_kl" in means:
            means |= {"vf_loss": 2 * means["value_loss"], "mean_kl_loss": means["approx_kl"]}
        diverged = len(self._diverged) == len(self.pack.runs)
        return {
            "env_runners": self._episodes().results() | counts | rewards,
            "learners": {DEFAULT_MODULE_ID: means},
            "num_env_steps_sampled_lifetime": self.steps,
            "diverged": diverged,
            "done": diverged or self.steps >= self._end,
        }

    def evaluate(self, parallel_train_future: Any = None) -> dict[str, Any]:
        """Plays `evaluation_duration` clean, deterministic episodes, which leaves training as it was.

        Beside RLlib's keys are the conditions that a sweep would test, and the headline metric over them.
        """
        self._callback("on_evaluate_start", algorithm=self, metrics_logger=self.metrics)
        env, evaluation = (self.config if self.config.runs else self.pack).evaluation_sections()
        runs = [
            Run(run.settings.model_copy(update={"env": env}), run.seed, evaluation=evaluation)
            for run in self.pack.runs
        ]
        task, given = task_of(runs[0].settings), Run(self.pack.given, runs[0].seed)
        policy = trainer_of(given.settings).policy(given, self._policy_snapshot())
        with closing(task.evaluator(runs, self.config.evaluation_duration)) as evaluator:
            returns = evaluation_returns(
                evaluator, self._greedy, self.agents.reset_memory, self.steps // self.pack.batch
            )[0]
            info = {name: float(values[0]) for name, values in getattr(evaluator, "info", {}).items()}
        tested = task.evaluate(policy, runs[0], evaluation, list(returns))
        scores = [tested[name][env.headline] for name in scored_conditions(tested)]
        results = {
            "env_runners": summary("episode_return", returns) | {"num_episodes": len(returns)} | info,
            "conditions": tested,
            env.headline: fmean(scores),
        }
        self._callback(
            "on_evaluate_end", algorithm=self, metrics_logger=self.metrics, evaluation_metrics=results
        )
        return results

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> TorchRLModule | None:
        """Gives the policy for raw observations `[n, features]`. It follows training, which ignores it.

        Args:
            module_id: Any but `default_policy` gives None.
        """
        if module_id != DEFAULT_MODULE_ID:
            return None
        if self._module is None:
            self._module = self._policy_module()
        return self._module

    def _refresh_module(self) -> None:
        if self._module is not None:
            self._module.load_state_dict(self._policy_module().state_dict())

    def get_weights(self, policies: Collection[str] | None = None) -> dict[str, dict[str, np.ndarray]]:
        """Gives `{"default_policy": {name: array}}`, with the statistics of observations.

        Args:
            policies: The modules to give, or None for the only one.
        """
        if policies is not None and DEFAULT_MODULE_ID not in policies:
            return {}
        state = self._policy_module().state_dict()
        return {DEFAULT_MODULE_ID: {name: tensor.numpy().copy() for name, tensor in state.items()}}

    def set_weights(self, weights: dict[str, dict[str, Any]]) -> None:
        """Changes the weights that training goes on from.

        Args:
            weights: What `get_weights` gives, or a part of it.
        """
        now = self.get_weights()[DEFAULT_MODULE_ID]
        for module_id in weights.keys() - {DEFAULT_MODULE_ID}:
            raise InputError(f'there is no module "{module_id}": give {{"{DEFAULT_MODULE_ID}": weights}}')
        given = {name: np.asarray(array) for name, array in weights.get(DEFAULT_MODULE_ID, {}).items()}
        for name, array in given.items():
            if name not in now or array.shape != now[name].shape:
                raise InputError(f'this module has no weights "{name}" of shape {array.shape}')
        self.agents.set_weights(now | given)
        if normalizer := self.runner.normalizer:
            normalizer.set_state(0, now | given | {"count": normalizer.count})
        self._refresh_module()

    def get_state(self, *args: Any, **kwargs: Any) -> State:
        """All of it: a run has no parts that could be restored alone."""
        return {
            "snapshots": [self.snapshot(run) for run in range(len(self.pack.runs))],
            "seed": self.pack.runs[0].seed,
            "structure": self._structure(),
            "episodes": self._episodes().get_episodes(),
            "metrics_logger": self.metrics.get_state(),
            "training_iteration": self.iteration,
        }

    def set_state(self, state: State) -> None:
        """Goes on from `state` with this algorithm's own settings, as population-based training needs."""
        for key, ours in self._structure().items():
            if (theirs := state["structure"].get(key, ours)) != ours:
                raise InputError(f'the checkpoint has "{key}" = {shown(theirs)}, not {shown(ours)}: set that')
        self.close()
        self._start(self.config.resolved(state["seed"]))
        exact = self.resume(state["snapshots"])
        self._episodes().set_episodes(state["episodes"], exact)
        self.metrics.set_state(state["metrics_logger"])
        self._iteration = state["training_iteration"]
        self._refresh_module()

    def _structure(self) -> dict[str, Any]:
        agent = self.pack.shared.model_dump(mode="json")
        settings = {key: agent[key] for key in _STRUCTURE if key in agent}
        settings["normalize_observations"], env = bool(self.runner.normalizer), self.runner.env
        settings["convolutions"] = [*map(list, self.pack.shared.convolutions_for(self.runner.spaces))]
        settings["optimizer"] = self.pack.shared.optimizer.get("name", "Adam")
        sizes = {"observations": flatdim(env.observation_space), "actions": int(flatdim(env.action_space))}
        both = settings | sizes | {"env": self.pack.runs[0].settings.env.id}
        return {key: value for key, value in both.items() if ":code_" not in str(value)}

    def get_checkpointable_components(self) -> list[Any]:
        return []

    def save_to_path(self, path: Any = None, *, filesystem: Any = None, **kwargs: Any) -> str:
        path = path and _located(path, filesystem)
        saved = Checkpointable.save_to_path(self, path, filesystem=filesystem, **kwargs)
        module = self._policy_module()
        module.save_to_path(f"{path or saved}/{MODULE_FOLDER}", filesystem=filesystem)
        return saved

    def restore_from_path(self, path: Any, *, filesystem: Any = None, **kwargs: Any) -> None:
        if kwargs.get("component") is not None:
            raise InputError('"component" is not supported: restore it all, or use set_weights')
        Checkpointable.restore_from_path(self, _located(path, filesystem), filesystem=filesystem, **kwargs)

    @classmethod
    def from_checkpoint(cls, path: Any, filesystem: Any = None, **kwargs: Any) -> Self:
        path = _located(path, filesystem) if isinstance(path, str | Path) else path
        return cast(Self, super().from_checkpoint(path, filesystem, **kwargs))

    def add_module(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError(f'{type(self).__name__} has one module, so no "add_module" or "remove_module"')

    remove_module = add_module

    def cleanup(self) -> None:
        self.close()

    def _setup_logdir(self) -> None:
        """Outside Tune nothing is written there, and the default is a new folder in the home directory."""
        if self._storage:
            super()._setup_logdir()


def _located(path: str | Path, filesystem: Any) -> str:
    """RLlib takes no relative path."""
    return str(path if filesystem or "://" in str(path) else Path(path).resolve())
