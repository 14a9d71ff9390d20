"""Reads format 1's states, and the fused kernel's, whose weights and Adam's moments are flat vectors too."""

from typing import TYPE_CHECKING, Any

from trustlab.plugin import Spaces, State

if TYPE_CHECKING:
    from trustlab.algorithms.base import Algorithm


def spaces_of(state: State) -> Spaces:
    if "spaces" in state:
        return Spaces.from_state(state["spaces"])
    first = state["policy"]["spaces"]
    if first["low"] is None:
        return Spaces.plain(first["features"], [first["actions"]])
    return Spaces.plain(first["features"], (), first["low"], first["high"])


def piece(stored: State) -> State:
    """Of replay, whose rows began with their observations."""
    if "observations" in stored:
        return stored
    rows, width = stored["rows"], stored["next"].shape[-1]
    return stored | {"observations": rows[..., :width], "rows": rows[..., width:]}


def policy_of(state: State) -> State:
    """An algorithm with replay kept its networks with its optimisers."""
    return state.get("policy") or {"networks": state["learner"]["networks"], "observations": None}


def policy(stored: State, algorithm: "Algorithm") -> State:
    """With its `networks` by name."""
    from trustlab.engine.state import Checkpointer, unflattened

    if "actor" in stored:
        return {"networks": stored | {"log_std": {"value": stored["log_std"]}}}
    if "parameters" not in stored:
        return stored
    for weights, values in unflattened([*algorithm.networks().values()], stored["parameters"]).items():
        weights.data.copy_(values)
    return Checkpointer(algorithm).get_policy()


def restore_adams(state: State, algorithm: "Algorithm") -> tuple[Any, ...]:
    """Gives the algorithm's clock, whose first count is set at its next step."""
    from trustlab.engine.state import unflattened

    stored: Any = state.get("optimizers", {"0": state})
    for at, adam in enumerate(algorithm._adams):
        networks, own = [getattr(each, "module", each) for each in adam.networks], stored[str(at)]
        for ours, theirs in (("exp_avg", "first_moment"), ("exp_avg_sq", "second_moment")):
            for weights, values in unflattened(networks, own[theirs]).items():
                adam.state[weights][ours].copy_(values)
                adam.state[weights]["step"].fill_(own["steps"])
    return 0, state.get("steps_before", 0), state.get("updates", state.get("steps", 0))
