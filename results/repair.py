"""The tables of `repair-ppo`, and of trust on SAC's replay."""

from collections.abc import Callable
from functools import partial

import numpy as np

from results.claims import mean, ratio
from results.markdown import shown, table
from results.summary import Summary
from trustlab.stats.intervals import FloatArray


def _percent(values: FloatArray, pick: Callable[[FloatArray], float] = np.mean) -> str:
    finite = values[np.isfinite(values)]
    return f"{100 * pick(finite):.3g}%" if len(finite) else ""


def clean() -> str:
    s, rows = Summary("repair-clean"), []
    for task in dict.fromkeys(arm.split()[0] for arm in s.arms):
        ours, plain = f"{task} preset=repair-ppo", f"{task} preset=ppo"
        lead, changed = s.lead(ours, plain, "return"), s(ours, "rewards_changed")
        returns = [shown(mean(values)) for values in (s(plain, "return"), s(ours, "return"), lead)]
        shares = _percent(changed), _percent(changed, np.max), _percent(s(ours, "bonuses_kept"), np.min)
        rows.append([task, *returns, f"{(changed == 0).sum()} of {len(changed)}", *shares])
    header = ["Task", "PPO", "`repair-ppo`", "Difference", "Runs with no change", "Rewards changed"]
    return table([*header, "In the worst run", "Bonuses kept, in the worst run"], rows)


def against(sweep: str, columns: dict[str, str]) -> str:
    """Each arm's return beside PPO's on the same task's clean rewards, then further columns."""
    s, rows = Summary(sweep), []
    for arm in s.arms:
        returns, other = s(arm, "return"), s(_clean_ppo(arm), "return")
        compared = [shown(mean(returns - other)), shown(ratio(returns, other))]
        further = [shown(mean(s(arm, column))) for column in columns.values()]
        n = str(mean(returns).estimate.n)
        rows.append(
            [
                f"`{arm}`",
                n,
                shown(mean(returns)),
                *(each * (arm != _clean_ppo(arm)) for each in compared),
                *further,
            ]
        )
    return table(["Arm", "n", "Return", "Less clean PPO's", "Over clean PPO's", *columns], rows)


def sac() -> str:
    s, rows = Summary("trust-sac"), []
    corruptions = [arm.split()[1] for arm in s.arms]
    rivals = ("sac", "shuffled", "oracle")
    for arm in sorted(s.arms, key=lambda arm: corruptions.index(arm.split()[1])):
        agent, rewards = arm.split()
        wanted = {"sac": agent != "sac", "shuffled": agent == "sd-sac", "oracle": agent == "repair-sac"}
        leads = [shown(mean(s.lead(arm, f"{rival} {rewards}", "return"))) * wanted[rival] for rival in rivals]
        # The AUROC is of trust before any shuffle, so it says nothing of that control's weights.
        auroc = shown(mean(s(arm, "corruption_auroc"))) * (agent != "shuffled")
        cells = shown(mean(s(arm, "return"))), *leads, auroc
        rows.append(
            [f"`{rewards.partition('=')[2]}`", f"`{agent}`", *cells, _percent(s(arm, "rewards_changed"))]
        )
    compared = [f"Less `{rival}`" for rival in rivals]
    return table(["Corruption", "Agent", "Return", *compared, "AUROC", "Rewards changed"], rows)


def fair() -> str:
    rows = []
    for task in ("goal", "bonus"):
        s = Summary(f"repair-fair-{task}")
        ours = next(arm for arm in s.arms if arm.startswith("repair"))
        for arm in s.arms:
            returns, lead = s(arm, "return"), shown(mean(s.lead(ours, arm, "return"))) * (arm != ours)
            cells = shown(mean(returns)), f"{np.median(returns):.4g}", lead, _percent(s(arm, "bonuses_kept"))
            rows.append([task, f"`{arm}`", str(len(returns)), *cells])
    return table(["Task", "Winner", "n", "Return", "Median", "`repair` less it", "Bonuses kept"], rows)


def _clean_ppo(arm: str) -> str:
    return " ".join([*arm.split()[:-1], "ppo-clean"])


TABLES: dict[str, Callable[[], str]] = {
    "repair-clean": clean,
    "repair-biased": partial(against, "repair-biased", {"AUROC": "corruption_auroc"}),
    "repair-legs": partial(
        against, "repair-legs", {"Episode, steps": "episode_length", "Speed, m/s": "speed"}
    ),
    "repair-fair": fair,
    "trust-sac": sac,
}
