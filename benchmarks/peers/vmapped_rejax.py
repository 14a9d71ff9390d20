"""rejax's PPO under `jax.vmap`, given a number of runs, and `advisor` or a classic-control task.

It needs minibatches of one size, so on the advisor task an epoch is two of 80 where ours is 64, 64 and 32:
the same samples, and a third fewer Adam steps.
"""

import sys

import jax
import jax.numpy as jnp
from gymnax.environments import spaces
from rejax import PPO

from benchmarks.peers import task
from benchmarks.timing import serve


class Lookup:
    """The peers' task with gymnax's interface. It draws no random numbers after the first reset."""

    default_params = None

    def observation_space(self, params):
        return spaces.Box(0, 1, (task.FEATURES,))

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset(self, key, params):
        row = jax.random.randint(key, (), 0, task.ROWS)
        return jnp.asarray(task.OBSERVATIONS)[row], (row, 0)

    def step(self, key, state, action, params):
        reward = jnp.float32(action == jnp.asarray(task.RIGHT_ACTIONS)[state[0]])
        row, age = (state[0] + 1) % task.ROWS, (state[1] + 1) % task.ROLLOUT
        return jnp.asarray(task.OBSERVATIONS)[row], (row, age), reward, age == 0, {}


def on_advisor() -> PPO:
    return PPO.create(
        env=Lookup(),
        agent_kwargs={"activation": "tanh"},
        num_envs=task.COPIES,
        num_steps=task.ROLLOUT,
        num_epochs=task.EPOCHS,
        num_minibatches=2,
        learning_rate=task.LR,
        gamma=task.GAMMA,
        ent_coef=task.ENTROPY_WEIGHT,
        max_grad_norm=task.MAX_GRAD_NORM,
    )


def on_control(name: str) -> PPO:
    return PPO.create(
        env=name,
        agent_kwargs={"activation": "tanh"},
        num_envs=task.CONTROL_COPIES,
        num_steps=task.CONTROL_ROLLOUT,
        num_epochs=task.EPOCHS,
        num_minibatches=task.CONTROL_BATCH // task.CONTROL_MINIBATCH,
        learning_rate=task.CONTROL_LR,
        ent_coef=task.ENTROPY_WEIGHT,
        max_grad_norm=task.MAX_GRAD_NORM,
    )


def main(runs: int, name: str) -> None:
    ppo, updates = (on_advisor(), 1024 // runs) if name == "advisor" else (on_control(name), 128 // runs)

    def advance(state):
        return jax.lax.fori_loop(0, updates, lambda _, state: ppo.train_iteration(state), state)

    keys = jax.random.split(jax.random.PRNGKey(0), runs)
    state = jax.jit(jax.vmap(ppo.init_state))(keys) if runs > 1 else jax.jit(ppo.init_state)(keys[0])
    compiled = jax.jit(jax.vmap(advance) if runs > 1 else advance).lower(state).compile()

    def work() -> int:
        nonlocal state
        before = int(state.global_step.sum())
        state = jax.block_until_ready(compiled(state))
        return int(state.global_step.sum()) - before

    serve(work)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
