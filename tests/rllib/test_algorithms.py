"""The classes of `trustlab.rllib`, used as RLlib documents them."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from ray import tune
from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module import RLModule
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from tests.algorithms.ppo.packs import Probe
from tests.sweeps import trained
from trustlab import InputError
from trustlab.plugin import installed
from trustlab.rllib import AdaptiveConfig, HeuristicConfig, PPOConfig, PPOLearner, SDPPOConfig

SMALL = {"rollout": 40, "epochs": 2, "minibatch": 16, "hidden": [20, 20]}
TRUST = {"window": 5, "interval": 30, "history": 64}
PENDULUM = {"max_episode_steps": 25, "corruption": "phased"}


def adaptive(**settings):
    return AdaptiveConfig().training(**settings).debugging(seed=0)


def sd_ppo(**settings):
    config = SDPPOConfig().environment("Pendulum-v1", env_config=PENDULUM).debugging(seed=0)
    return config.training(**SMALL, trust=TRUST, steps=400).training(**settings)


def after(config, iterations=2):
    algo = config.build_algo()
    for _ in range(iterations):
        algo.train()
    return algo


def weights(algo):
    return np.concatenate([each.ravel() for each in algo.get_weights()["default_policy"].values()])


def test_an_iteration_is_a_fixed_number_of_steps_and_reports_returns_and_losses():
    running, algo = ray.is_initialized(), adaptive(steps=480).build_algo()
    results = [algo.train() for _ in range(3)]
    assert [each["num_env_steps_sampled_lifetime"] for each in results] == [160, 320, 480]
    assert [each["done"] for each in results] == [False, False, True]
    episodes = results[0]["env_runners"]
    assert (episodes["num_episodes"], episodes["episode_len_mean"]) == (16, 10)
    assert episodes["episode_return_mean"] == episodes["train_return"]
    assert results[0]["learners"]["default_policy"]["entropy"] == pytest.approx(np.log(2), abs=0.01)
    assert ray.is_initialized() == running
    with pytest.raises(InputError, match="all 480 steps are trained"):
        algo.train()
    longer = adaptive().reporting(min_sample_timesteps_per_iteration=400).build_algo()
    assert longer.train()["num_env_steps_sampled_lifetime"] == 480
    np.testing.assert_array_equal(weights(longer), weights(after(adaptive(), 3)))


@pytest.mark.parametrize(
    ("config", "env", "agent"),
    [
        (HeuristicConfig().training(steps=1600), {"id": "trustlab/Advisor-v0"}, {"preset": "heuristic"}),
        (
            adaptive(steps=1600, advisor_save_bonus=0.3).environment(env_config={"mask": ["tone"]}),
            {"id": "trustlab/Advisor-v0", "mask": ["tone"]},
            {"preset": "adaptive", "advisor_save_bonus": 0.3},
        ),
        (sd_ppo(), {"id": "Pendulum-v1"} | PENDULUM, {"preset": "sd-ppo", "trust": TRUST} | SMALL),
    ],
)
def test_a_seed_has_the_weights_and_the_score_that_it_has_in_a_sweep(config, env, agent, tmp_path):
    spec = {"name": "same", "env": env, "agent": agent, "train": {"steps": config.steps}, "seeds": 3}
    sweep, algo = trained(spec, tmp_path), config.debugging(seed=2).build_algo()
    while not algo.train()["done"]:
        if algo.iteration == 3:
            algo.evaluate()
    (arm,) = sweep.arms
    np.testing.assert_equal(
        algo.snapshot(0).state["policy"], sweep.runs.snapshot(arm.runs[2].id).state["policy"]
    )
    if "composite" in (evaluated := algo.evaluate()):
        assert evaluated["conditions"] == sweep.runs.record(arm.runs[2].id).tests[arm.result_key]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"num_epochs": 2}, {"epochs": 2}),
        ({"minibatch_size": 20}, {"minibatch": 20}),
        ({"lambda_": 0.5}, {"gae_lambda": 0.5}),
        ({"clip_param": 1e-4}, {"clip": 1e-4}),
        ({"entropy_coeff": 0.5}, {"entropy_weight": 0.5}),
        ({"vf_loss_coeff": 0.01}, {"value_weight": 0.02}),
        ({"grad_clip": None}, {"max_grad_norm": 1e9}),
        ({"train_batch_size": 80}, {"rollout": 5}),
        ({"train_batch_size_per_learner": 80}, {"rollout": 5}),
        ({"lr": 0.01}, {"lr": 0.01}),
        ({"gamma": 0.1}, {"gamma": 0.1}),
    ],
)
def test_rllibs_name_for_a_setting_does_what_ours_does(theirs, ours):
    changed = weights(after(adaptive(**theirs)))
    np.testing.assert_array_equal(changed, weights(after(adaptive(**ours))))
    assert (changed != weights(after(adaptive()))).any()
    assert all(adaptive(**theirs)[key] == value for key, value in theirs.items())


def test_the_name_that_was_set_last_decides_even_through_a_dictionary():
    config = adaptive(num_epochs=2).training(epochs=7).env_runners(num_envs_per_env_runner=8)
    assert (config.num_epochs, config.num_envs, config.train_batch_size_per_learner) == (7, 8, 80)
    assert config.algo_class(config.to_dict() | {"num_epochs": 3}).pack.shared.epochs == 3
    assert config.build_algo().pack.shared.epochs == 7


def test_every_key_of_the_agent_section_is_an_argument():
    for key in installed().agents["ppo"].model_fields.keys() - {"kind"}:
        assert SDPPOConfig().training(**{key: "given"})[key] == "given"
    assert SDPPOConfig().training(trust={"interval": 7}).trust["regulator"] == "weight"
    unscaled = sd_ppo(initial_log_std=-1, scale_actions=False)
    assert unscaled.build_algo().get_weights()["default_policy"]["log_std"] == -1


@pytest.mark.parametrize("given", [dict, DefaultModelConfig])
def test_model_config_sets_the_network(given):
    config = adaptive().rl_module(model_config=given(fcnet_hiddens=[7], fcnet_activation="relu"))
    assert repr(config.build_algo().get_module().actor[1]) == "ReLU()"
    assert config.build_algo().get_weights()["default_policy"]["actor.0.weight"].shape == (7, 8)


def test_no_attribute_of_rllibs_config_is_silently_ignored():
    """Whatever it is, a value that means nothing must fail. Only containers for a user's code are free."""
    free = {"learner_config_dict", "log_sys_usage", "num_cpus_for_main_process"}
    free |= {"custom_resources_for_main_process", "algo_class", "_is_frozen", "_prior_exploration_config"}
    for key in vars(AlgorithmConfig()).keys() - free:
        if not key.startswith("callbacks_"):
            with pytest.raises((ValueError, TypeError, AttributeError)):
                config = adaptive()
                setattr(config, key, "nonsense")
                config.build_algo().train()
                pytest.fail(f"{key} was ignored")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.env_runners(num_env_runners=2), '"num_env_runners" = 2: a run samples'),
        (lambda c: c.training(use_kl_loss=True), '"use_kl_loss" = true: leave it at false'),
        (lambda c: c.training(kl_target=0.1), 'no setting "kl_target"'),
        (lambda c: c.training(advisor_bonus=1), 'did you mean "advisor_save_bonus"'),
        (lambda c: c.update_from_dict({"gama": 0.5}), 'did you mean "gamma"'),
        (lambda c: c.training(num_epochs=0), '"num_epochs" in training.. can\'t be 0'),
        (lambda c: c.training(lr=[[0, 1e-3], [9, 1e-4]]), '"lr" in training'),
        (lambda c: c.training(train_batch_size=100), "multiple of the 16 copies"),
        (lambda c: c.training(epochs=1, num_epochs=2), "are one setting"),
        (lambda c: c.framework("tf2"), '"framework" = "tf2"'),
        (lambda c: c.environment(env_config={"masks": []}), 'did you mean "mask"'),
        (lambda c: c.environment("CartPole-v1"), "advisor_save_bonus and"),
        (lambda c: c.rl_module(model_config={"use_attention": True}), '"use_attention" in model_config'),
        (lambda c: c.evaluation(evaluation_config={"lr": 1}), 'evaluation_config has no setting "lr"'),
        (lambda c: c.learners(learner_class=PPOTorchLearner), "subclass trustlab.rllib.PPOLearner"),
    ],
)
def test_what_cant_be_honoured_is_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        change(adaptive()).build_algo()


class OwnEnv(Probe):
    def __init__(self, config):
        super().__init__("one", config["length"])


@pytest.mark.parametrize("env", [OwnEnv, "registered-probe"])
def test_an_environment_is_made_as_rllib_makes_it(env, tmp_path):
    tune.register_env("registered-probe", lambda config: OwnEnv(config))
    config = PPOConfig().environment(env, env_config={"length": 5, "corruption": "inverted"})
    algo = config.training(**SMALL).build_algo()
    episodes = algo.train()["env_runners"]
    assert (episodes["episode_return_mean"], episodes["train_reward"]) == (5, -1)
    changed = config.evaluation(evaluation_duration=3, evaluation_config={"env_config": {"length": 7}})
    other = changed.build_algo()
    other.restore(algo.save(str(tmp_path)))
    assert other.evaluate()["env_runners"] == {"num_episodes": 3} | {
        f"episode_return_{how}": 7 for how in ("mean", "min", "max")
    }


def test_callbacks_fire_and_what_they_log_is_in_the_results(tmp_path):
    calls, sampled = Counter(), []

    def counting(hook):
        return lambda self, **arguments: calls.update([hook])

    class Own(
        type("Counting", (RLlibCallback,), {h: counting(h) for h in vars(RLlibCallback) if h[:3] == "on_"})
    ):
        def on_train_result(self, *, result, metrics_logger, **kwargs):
            result["seen"] = True
            metrics_logger.log_value("told", 3)

    def at_end(*, episode, metrics_logger, **kwargs):
        metrics_logger.log_value("own_return", episode.get_return(), window=100)

    config = sd_ppo().evaluation(evaluation_interval=2, evaluation_duration=1)
    config.callbacks(Own, on_episode_end=at_end, on_sample_end=lambda samples, **_: sampled.append(samples))
    algo = config.build_algo()
    first, second = algo.train(), algo.train()
    assert first["seen"] and second["told"] == 3
    assert "evaluation" not in first and second["evaluation"]["env_runners"]["num_episodes"] == 1
    assert first["env_runners"]["own_return"] == pytest.approx(first["env_runners"]["episode_return_mean"])
    assert [[len(piece) for piece in pieces] for pieces in sampled] == [[25, 15], [10, 25, 5]]
    once = ["algorithm_init", "environment_created", "evaluate_start", "evaluate_end"]
    counts = {"episode_created": 4, "episode_start": 4, "episode_step": 80, "episode_end": 3, "sample_end": 2}
    assert calls == {f"on_{hook}": n for hook, n in (dict.fromkeys(once, 1) | counts).items()}
    np.testing.assert_array_equal(weights(algo), weights(after(sd_ppo())))
    algo.restore(algo.save(str(tmp_path)))
    assert calls["on_checkpoint_loaded"] == 1


@pytest.mark.parametrize("make", [adaptive, sd_ppo])
@pytest.mark.parametrize("way", ["from_checkpoint", "fresh", "live"])
def test_a_restored_algorithm_goes_on_to_the_bit(make, way, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = make().debugging(seed=None)
    algo = after(config, 3)
    algo.save("saved")
    expected = [algo.train() for _ in range(3)][-1], weights(algo)
    if way == "from_checkpoint":
        algo = Algorithm.from_checkpoint(tmp_path / "saved")
    else:
        algo = algo if way == "live" else config.build_algo()
        algo.restore("saved")
    result = [algo.train() for _ in range(3)][-1]
    np.testing.assert_array_equal(weights(algo), expected[1])
    for key in ("env_runners", "learners", "training_iteration"):
        assert result[key] == expected[0][key]


def test_a_checkpoint_takes_new_numbers_but_no_new_network(tmp_path):
    saved = after(adaptive()).save_to_path(tmp_path)
    slow, wide = adaptive(lr=1e-12, critic_lr=1e-12).build_algo(), after(adaptive(hidden=[9]))
    slow.restore_from_path(saved)
    slow.train()
    np.testing.assert_allclose(weights(slow), weights(after(adaptive())), atol=1e-8)
    with pytest.raises(InputError, match=r'the checkpoint has "hidden" = \[64, 64\]'):
        wide.restore_from_path(saved)
    assert wide.train()["training_iteration"] == 3


def test_the_module_acts_on_raw_observations_and_follows_training(tmp_path):
    algo, observations = after(sd_ppo()), np.random.default_rng(0).normal(size=(5, 3))
    module, other = algo.get_module(), sd_ppo().debugging(seed=1).build_algo()
    algo.train()
    other.set_weights(algo.get_weights())
    np.testing.assert_array_equal(weights(other), weights(algo))
    stored = RLModule.from_checkpoint(
        Path(algo.save_to_path(tmp_path), "learner_group/learner/rl_module/default_policy")
    )
    expected = installed().trainer("ppo").policy(algo.pack.runs[0], algo.snapshot(0))(observations)
    for each in (module, other.get_module(), stored):
        actions = each.forward_inference({"obs": torch.tensor(observations)})["actions"]
        np.testing.assert_allclose(actions, expected, atol=1e-6)
    with pytest.raises(InputError, match='no weights "log_std" of shape'):
        algo.set_weights({"default_policy": {"log_std": np.zeros(4)}})


def test_an_overridden_loss_is_what_is_minimised():
    class Scaled(PPOLearner):
        def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
            loss = super().compute_loss_for_module(
                module_id=module_id, config=config, batch=batch, fwd_out=fwd_out
            )
            self.metrics.log_value((module_id, "scale"), config.learner_config_dict["scale"], window=1)
            return loss * config.learner_config_dict["scale"]

    def scaled(scale):
        return adaptive().learners(learner_class=Scaled, learner_config_dict={"scale": scale})

    np.testing.assert_array_equal(weights(after(scaled(0))), weights(adaptive().build_algo()))
    np.testing.assert_array_equal(weights(after(scaled(1))), weights(after(adaptive(update_path="torch"))))
    assert scaled(2).build_algo().train()["learners"]["default_policy"]["scale"] == 2


def test_a_loss_written_from_nothing_needs_no_call_to_ours():
    class Critic(PPOLearner):
        def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
            return (fwd_out["vf_preds"] - batch["value_targets"]).square().mean()

    config = adaptive().learners(learner_class=Critic)
    first, later = (after(config, n).get_weights()["default_policy"] for n in (0, 2))
    assert {name[0] for name in first if (first[name] != later[name]).any()} == {"c"}
    assert config.build_algo().train()["learners"]["default_policy"]["entropy"] > 0.69


def test_a_run_that_diverges_ends_its_trial():
    result = sd_ppo(lr=1e30).build_algo().train()
    assert result["diverged"] and result["done"]


TUNE = """
import sys, numpy as np, ray
from ray import tune
from ray.rllib.algorithms import Algorithm
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining
from ray.tune.search.optuna import OptunaSearch
from trustlab.rllib import AdaptiveConfig, SDPPOConfig

RETURN = "env_runners/episode_return_mean"
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=10**8)

def fit(config, **how):
    results = tune.Tuner(
        config.algo_class,
        param_space=config,
        tune_config=tune.TuneConfig(metric=RETURN, mode="max", reuse_actors=True, **how),
        run_config=tune.RunConfig(
            storage_path=sys.argv[1], checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True)
        ),
    ).fit()
    assert not results.errors, results.errors
    return results

def adaptive(**settings):
    config = AdaptiveConfig().training(steps=6400, **settings).debugging(seed=0)
    return config.reporting(min_sample_timesteps_per_iteration=1600)

scheduler = ASHAScheduler(max_t=3, reduction_factor=2)
results = fit(adaptive(lr=tune.grid_search([3e-3, 1e-9, 1e-10])), scheduler=scheduler)
best = results.get_best_result()
assert best.config["lr"] == 3e-3 and min(each.metrics["training_iteration"] for each in results) < 3
resumed, plain = Algorithm.from_checkpoint(best.checkpoint), adaptive(lr=3e-3).build_algo()
assert resumed.train()["training_iteration"] == 4
while not plain.train()["done"]:
    pass
np.testing.assert_equal(resumed.get_weights(), plain.get_weights())

scheduler = PopulationBasedTraining(
    time_attr="training_iteration", perturbation_interval=1, synch=True, quantile_fraction=0.5,
    hyperparam_mutations={"lr": tune.loguniform(1e-3, 1e-2), "lambda": tune.uniform(0.5, 0.6)},
    resample_probability=1,
)
results = fit(adaptive(lr=tune.grid_search([1e-9, 3e-3])), scheduler=scheduler)
assert scheduler._num_perturbations and all(each.metrics["config"]["lr"] >= 1e-3 for each in results)
assert all(each.metrics["num_env_steps_sampled_lifetime"] == 6400 for each in results)

config = SDPPOConfig().environment("CartPole-v1").training(steps=256, rollout=128)
config.training(trust={"interval": tune.randint(10, 99)}, num_epochs=tune.choice([1, 2]))
for each in fit(config, search_alg=OptunaSearch(seed=0), num_samples=2):
    trust = Algorithm.from_checkpoint(each.checkpoint).pack.shared.trust
    assert (trust.interval, trust.monitor) == (each.config["trust"]["interval"], "dynamics")
"""


@pytest.mark.slow
def test_a_stock_tuner_runs_a_grid_with_asha_pbt_optuna_and_checkpoints(tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    quiet = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    subprocess.run([sys.executable, "-c", TUNE, tmp_path], check=True, env=os.environ | quiet, timeout=900)
