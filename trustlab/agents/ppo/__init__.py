"""PPO for a pack of runs. Ray and torch are imported only when training starts."""

from collections.abc import Sequence

from trustlab.agents.tasks import final_returns, is_advisor
from trustlab.agents.trainer import Engine, Trainer
from trustlab.spec.base import Evaluation
from trustlab.spec.gym import GymEvaluation
from trustlab.spec.run import Run
from trustlab.state import Metrics, Snapshot


def start(runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Trainer:
    from trustlab.agents.ppo.trainer import PackTrainer

    return PackTrainer(runs, snapshots, engine)


def evaluate(run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
    """A run that diverged is tested as it was before the update that broke it."""
    from trustlab.agents.policy import Policy

    if is_advisor(run):
        from trustlab.envs.advisor.evaluation import evaluate as evaluate_on_advisor

        return evaluate_on_advisor(Policy(run.settings, snapshot), run, evaluation)

    clean = final_returns(snapshot.curves)
    if snapshot.state["trust"] is not None:
        from trustlab.mtr.loop import metrics

        clean |= metrics(snapshot.state["trust"])
    if isinstance(evaluation, GymEvaluation) and evaluation.variants:
        from trustlab.envs.gym.evaluation import evaluate_variants

        return {"clean": clean} | evaluate_variants(Policy(run.settings, snapshot), run, evaluation)
    return {"clean": clean}
