"""rejax's SAC or DQN, on a work. It has one run: under `jax.vmap`, SAC was over ten times slower a step.

It is made to draw with replacement, as the others do, which is far faster than its own way. Its DQN updates
after each step of its copies, so it has ten.
"""

import sys

import jax
from rejax import DQN, SAC
from rejax.buffers import ReplayBuffer

from benchmarks.peers.replay_work import BUFFER, TARGET_EVERY, WARMUP, WORKS
from benchmarks.timing import serve


def with_replacement(buffer, size, key):
    rows = jax.random.randint(key, (size,), 0, buffer.num_entries)
    return jax.tree.map(lambda column: column[rows], buffer.data)


def main(name: str) -> None:
    ReplayBuffer.sample, work = with_replacement, WORKS[name]
    shared = {"env": work.env, "num_envs": work.update_every, "batch_size": work.minibatch}
    shared |= {"buffer_size": BUFFER, "fill_buffer": WARMUP, "agent_kwargs": {"activation": "relu"}}
    if work.algorithm == "sac":
        algorithm = SAC.create(hidden_layer_sizes=work.hidden, **shared)
    else:
        algorithm = DQN.create(ddqn=False, polyak=0.0, target_update_freq=TARGET_EVERY, **shared)
        algorithm = algorithm.replace(agent=algorithm.agent.clone(hidden_layer_sizes=work.hidden))

    def advance(state):
        rounds = work.steps // work.update_every
        return jax.lax.fori_loop(0, rounds, lambda _, state: algorithm.train_iteration(state), state)

    state, compiled = algorithm.init_state(jax.random.PRNGKey(0)), jax.jit(advance)

    def step() -> int:
        nonlocal state
        before = int(state.global_step)
        state = jax.block_until_ready(compiled(state))
        return int(state.global_step) - before

    while state.global_step <= WARMUP:
        step()
    serve(step)


if __name__ == "__main__":
    main(sys.argv[1])
